"""Save and load training checkpoints: model, optimizer, EMA weights and `TrainState`."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor, nn

from ..common.errors import DualcapError
from ..common.files import atomic_write

VALIDATION_METRIC = "val_CIDEr"

Components = Mapping[str, nn.Module | torch.optim.Optimizer]
"""The objects whose state dicts a checkpoint stores, by key."""


@dataclass
class TrainState:
    epoch: int
    """The current epoch. Epoch 0 has no steps: it validates the initial weights."""
    step: int = 0
    """The number of completed steps in the current epoch."""
    metric_sum: float | Tensor = 0.0
    """The sum of the objective's metric over those steps."""
    history: list[dict[str, float]] = field(default_factory=list)
    """One record per completed epoch: its number, training metric and validation CIDEr."""
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    """The state dict of the epoch in `best_record`."""
    platforms: list[dict[str, str]] = field(default_factory=list)
    """Each combination of device and library versions that ran part of the training."""

    @property
    def best_record(self) -> dict[str, float]:
        """The record of the first epoch with the highest validation CIDEr.

        CIDEr cannot rank the epochs before it first changes, so only the last of those competes.
        """
        first_score = self.history[0][VALIDATION_METRIC]
        initial_ties = takewhile(lambda row: row[VALIDATION_METRIC] == first_score, self.history)
        candidates = self.history[len(list(initial_ties)) - 1 :]
        return max(candidates, key=lambda row: row[VALIDATION_METRIC])


def save_checkpoint(path: Path, state: TrainState, components: Components) -> None:
    """Write `state` and the state dicts of `components` to `path` atomically."""
    checkpoint = {name: component.state_dict() for name, component in components.items()}
    checkpoint["train_state"] = vars(state) | {"metric_sum": float(state.metric_sum)}
    with atomic_write(path) as file:
        torch.save(checkpoint, file)


def load_checkpoint(
    path: Path, components: Components, max_epochs: int
) -> tuple[TrainState | None, Path]:
    """Restore `components`. Return the state (None without a checkpoint) and the path to save to.

    A checkpoint that is past `max_epochs` is preserved, and this run uses another path.
    """
    if not path.exists():
        return None, path
    _verify_checksums(path)
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    state = TrainState(**checkpoint["train_state"])
    if (state.epoch, state.step) > (max_epochs + 1, 0):
        return load_checkpoint(path.with_stem(f"{path.stem}-shorter"), components, max_epochs)
    for name, component in components.items():
        component.load_state_dict(checkpoint[name])
    return state, path


def _verify_checksums(path: Path) -> None:
    """Check the CRC of each zip member, which `torch.load` does not."""
    try:
        with zipfile.ZipFile(path) as archive:
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(f"CRC mismatch in {corrupt_member}")
    except zipfile.BadZipFile as error:
        raise DualcapError(
            f"The checkpoint {path} is damaged ({error}). Delete it to restart training."
        ) from None
