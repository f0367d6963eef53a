"""A split's captions as token ids, grouped by image."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .vocabulary import EOS, PAD

IntArray = NDArray[np.int64]
CaptionsByImage = dict[str, list[list[int]]]


def expand_ranges(starts: IntArray, stops: IntArray) -> tuple[IntArray, IntArray]:
    """Concatenate the ranges `starts[i]:stops[i]`. Return each value's `i`, and the values."""
    lengths = stops - starts
    range_indices = np.repeat(np.arange(len(lengths)), lengths)
    values = np.arange(len(range_indices)) + (stops - np.cumsum(lengths))[range_indices]
    return range_indices, values


def group_by_image(image_ids: Iterable[str], captions: Iterable[list[int]]) -> CaptionsByImage:
    """Group `captions` by the matching `image_ids`, in order of first occurrence."""
    groups = defaultdict(list)
    for image_id, caption in zip(image_ids, captions, strict=True):
        groups[image_id].append(caption)
    return dict(groups)


@dataclass(frozen=True)
class Corpus:
    """A ragged array [images, captions, tokens], stored as flat values and offsets."""

    image_ids: list[str]
    caption_offsets: IntArray  # [images + 1], into the captions
    token_offsets: IntArray  # [captions + 1], into `token_ids`
    token_ids: IntArray

    @classmethod
    def from_dict(cls, captions: CaptionsByImage) -> Self:
        """Create a corpus from token ids by image id."""
        return cls._from_table(_build_table(captions))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the Parquet file that `save` wrote."""
        return cls._from_table(pq.read_table(path))

    @staticmethod
    def save(captions: CaptionsByImage, path: Path) -> None:
        """Write token ids by image id to a Parquet file."""
        pq.write_table(_build_table(captions), path)

    @classmethod
    def _from_table(cls, table: pa.Table) -> Self:
        images = table["captions"].combine_chunks()
        return cls(
            image_ids=table["image_id"].to_pylist(),
            caption_offsets=np.asarray(images.offsets, np.int64),
            token_offsets=np.asarray(images.values.offsets, np.int64),
            token_ids=np.asarray(images.values.values, np.int64),
        )

    def get_caption_indices(self, image_index: int) -> IntArray:
        """Return the indices of one image's captions."""
        return np.arange(self.caption_offsets[image_index], self.caption_offsets[image_index + 1])

    def append_end_token(self) -> Self:
        """Return a copy with EOS appended to every caption."""
        return replace(
            self,
            token_offsets=self.token_offsets + np.arange(len(self.token_offsets)),
            token_ids=np.insert(self.token_ids, self.token_offsets[1:], EOS),
        )

    def pad_captions(self, groups: list[IntArray]) -> IntArray:
        """Gather groups of caption indices as [groups, max captions, max tokens], with PAD."""
        sizes = np.array([len(group) for group in groups])
        caption_indices = np.concatenate(groups)
        rows, columns = expand_ranges(np.zeros_like(sizes), sizes)
        starts = self.token_offsets[caption_indices]
        owners, token_indices = expand_ranges(starts, self.token_offsets[caption_indices + 1])
        positions = token_indices - starts[owners]
        padded = np.full((len(groups), sizes.max(), positions.max() + 1), PAD)
        padded[rows[owners], columns[owners], positions] = self.token_ids[token_indices]
        return padded


def _build_table(captions: CaptionsByImage) -> pa.Table:
    token_ids = pa.array(list(captions.values()), pa.list_(pa.list_(pa.int32())))
    return pa.table({"image_id": list(captions), "captions": token_ids})
