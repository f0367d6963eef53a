"""The command that fills a dataset's results table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from filelock import FileLock

from pipeline.common.errors import DualcapError
from pipeline.common.files import read_json, write_json
from pipeline.common.progress import log

from .rows import score_row, train_row
from .workspace import InputPaths


@dataclass(frozen=True)
class ResultsTable:
    rows: dict[str, Any]
    captions_file_name: str
    results_path: Path

    def run_rows(
        self,
        data: Annotated[
            Path, typer.Argument(exists=True, help="Holds images/ and the captions file.")
        ],
        work: Annotated[Path, typer.Argument(help="For the workspaces and each row's captions.")],
        names: Annotated[list[str] | None, typer.Argument(help="Rows; by default all.")] = None,
        out: Annotated[
            Path | None, typer.Option(help="The file to update, in place of the project's.")
        ] = None,
        only: Annotated[
            Literal["train", "score"] | None,
            typer.Option(help="For two machines: `train` writes WORK/ROW.run.json for `score`."),
        ] = None,
        grid_weights: Annotated[
            Path | None, typer.Option(exists=True, help="Sets grids.local_weights.")
        ] = None,
    ) -> None:
        """Train and score rows of the results table. Run it again to resume.

        Example: python -m benchmarks.flickr8k ~/flickr8k ~/flickr8k-runs small small-scst
        """
        for name in names or []:
            if name not in self.rows:
                raise DualcapError(f"Unknown row {name!r}. Choose from: {', '.join(self.rows)}.")
        data = data.resolve()
        work = work.resolve()
        work.mkdir(parents=True, exist_ok=True)
        weights = grid_weights.resolve() if grid_weights else None
        inputs = InputPaths(data / "images", data / self.captions_file_name, weights)
        for name in names or self.rows:
            log(f"Row {name}")
            record_path = work / f"{name}.run.json"
            if only != "score":
                write_json(record_path, train_row(self.rows[name], inputs, work))
            if only != "train":
                result = score_row(read_json(record_path), inputs.captions, work / f"{name}.json")
                with FileLock(work / "results.lock"):  # other rows can be running concurrently
                    self._write_result(name, result, out or self.results_path)

    def _write_result(self, name: str, result: dict[str, Any], path: Path) -> None:
        results = (read_json(path) if path.exists() else {}) | {name: result}
        write_json(path, {row: results[row] for row in self.rows if row in results})
