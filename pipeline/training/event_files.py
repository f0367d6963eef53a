"""Append to a TensorBoard run, without repeating a step that it already has.

`SummaryWriter(purge_step=...)` leaves repeated steps in the files for each reader to discard, and
assumes that all tags share one step axis.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

FILENAME_PREFIX = "events.out.tfevents."


class EventWriter:
    """Writes one event file in `directory`. Events are buffered until `flush`."""

    def __init__(self, directory: Path, resume: bool) -> None:
        """With `resume`, continue the run in `directory`. Otherwise, replace it."""
        self._path = directory / f"{FILENAME_PREFIX}{time.time_ns()}"
        self._events: list[Event] = []
        self._last_step_by_tag: dict[str, int] = {}
        for path in sorted(directory.glob(f"{FILENAME_PREFIX}*")):
            if resume:
                for event in LegacyEventFileLoader(str(path)).Load():
                    self._last_step_by_tag |= {
                        value.tag: event.step for value in event.summary.value
                    }
            else:
                path.write_bytes(b"")  # TensorBoard's Python loader stalls on a deleted file
        if not resume:  # a running TensorBoard then discards the steps that it has loaded
            session_log = SessionLog(status=SessionLog.START)
            self._events.append(Event(wall_time=time.time(), session_log=session_log))

    def add_scalars(self, scalars: Mapping[str, float], step: int, wall_time: float) -> None:
        """Add the value of each tag in `scalars`."""
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._add_values(values, step, wall_time)

    def add_text(self, tag: str, markdown: str) -> None:
        self._add_values(text_pb(tag, markdown).value, 0, time.time())

    def flush(self) -> None:
        """Append the buffered events to the file. It is created again if it was deleted."""
        if not self._events:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            if file.tell() == 0:
                self._events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
            record_writer = RecordWriter(file)
            for event in self._events:
                record_writer.write(event.SerializeToString())
        self._events.clear()

    def _add_values(self, values: list[Summary.Value], step: int, wall_time: float) -> None:
        new_values = [value for value in values if step > self._last_step_by_tag.get(value.tag, -1)]
        if new_values:
            summary = Summary(value=new_values)
            self._events.append(Event(wall_time=wall_time, step=step, summary=summary))
