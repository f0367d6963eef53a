"""Load batches of stored features onto a device, as a model's input streams."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import torch

from ..common.device import copy_to_device
from ..features.reader import FeatureBatch, FeatureSet, has_features, pad_features
from ..features.shards import ImageFeatures
from .layers import Stream, Streams


class BatchSource(Protocol):
    def load_batch(self, image_ids: Sequence[str]) -> Streams:
        """Return the images' features: for each stream, [batch, tokens, feature width]."""


class FeatureLoader:
    """The `BatchSource` that reads one feature set for each stream in use."""

    def __init__(
        self, directories: Mapping[str, Path], image_ids: Sequence[str], device: torch.device
    ) -> None:
        """Open the feature set in each stream's directory. Each must contain all `image_ids`."""
        self._feature_sets = {
            name: FeatureSet(path) for name, path in directories.items() if has_features(path)
        }
        for feature_set in self._feature_sets.values():
            feature_set.verify_images(image_ids)
        self.feature_configs = {
            name: feature_set.feature_config for name, feature_set in self._feature_sets.items()
        }
        self.device = device
        self._executor = ThreadPoolExecutor(1)
        self._pending: dict[tuple[str, ...], Future[dict[str, FeatureBatch]]] = {}

    @property
    def image_ids(self) -> list[str]:
        """All the images of the first feature set."""
        return next(iter(self._feature_sets.values())).image_ids

    def prefetch(self, image_ids: Sequence[str]) -> None:
        """Read a batch in a background thread, for a later `load_batch` with the same ids."""
        self._pending[tuple(image_ids)] = self._executor.submit(self._read_batch, image_ids)

    def load_batch(self, image_ids: Sequence[str]) -> Streams:
        future = self._pending.pop(tuple(image_ids), None)
        batches = future.result() if future else self._read_batch(image_ids)
        return convert_to_streams(batches, self.device)

    def _read_batch(self, image_ids: Sequence[str]) -> dict[str, FeatureBatch]:
        pin_memory = self.device.type == "cuda"
        return {
            name: feature_set.load_batch(image_ids, pin_memory)
            for name, feature_set in self._feature_sets.items()
        }


class SequentialBatchSource:
    """A `BatchSource` that returns each stream's features in order, so ids need not be unique."""

    def __init__(
        self, features_by_stream: Mapping[str, Sequence[ImageFeatures]], device: torch.device
    ) -> None:
        self._iterators = {stream: iter(items) for stream, items in features_by_stream.items()}
        self._device = device

    def load_batch(self, image_ids: Sequence[str]) -> Streams:
        batches = {
            stream: pad_features([next(iterator) for _ in image_ids])
            for stream, iterator in self._iterators.items()
        }
        return convert_to_streams(batches, self._device)


def convert_to_streams(batches: Mapping[str, FeatureBatch], device: torch.device) -> Streams:
    """Copy each stream's batch to `device`, and convert its features to fp32 there."""
    return {
        name: Stream(
            copy_to_device(features, device).float(),
            copy_to_device(valid_mask, device),
            None if boxes is None else copy_to_device(boxes, device),
        )
        for name, (features, valid_mask, boxes) in batches.items()
    }
