"""Read TensorBoard runs with TensorBoard's own reader."""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def read_scalars(run_directory):
    """Return the (step, value) pairs by tag. No repeated step is discarded."""
    accumulator = EventAccumulator(str(run_directory), purge_orphaned_data=False).Reload()
    return {
        tag: [(event.step, event.value) for event in accumulator.Scalars(tag)]
        for tag in accumulator.Tags()["scalars"]
    }


def read_steps(run_directory, tag):
    return [step for step, _ in read_scalars(run_directory)[tag]]
