"""Images by id, for the metrics and rewards that read pixels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd
from PIL import Image

from ..common.errors import DualcapError
from .readers import ImageReader, load_image


@dataclass(frozen=True)
class ImageSet:
    reader: ImageReader
    files: Mapping[str, str]
    """The argument of `reader`, by image id."""
    hashes: Mapping[str, str]
    """The SHA-256 of each file, by image id."""

    @classmethod
    def from_table(cls, table: pd.DataFrame, reader: ImageReader) -> Self:
        """Create the set from a table with the columns image_id, file and sha256."""
        files = dict(zip(table["image_id"], table["file"], strict=True))
        hashes = dict(zip(table["image_id"], table["sha256"], strict=True))
        return cls(reader, files, hashes)

    def load_image(self, image_id: str) -> Image.Image:
        """Return the upright RGB image. Raise DualcapError if it is unreadable or has changed."""
        file = self.files[image_id]
        try:
            return load_image(self.reader, file, self.hashes[image_id])
        except OSError as error:
            raise DualcapError(f"Cannot read the image {file}: {error}") from None
