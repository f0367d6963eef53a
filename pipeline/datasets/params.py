"""Schemas of the `download` and `catalog` sections of params.yaml."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ..common.schema import UNUSED, BaseParams


class DemoParams(BaseParams):
    seed: int = Field(default=0, ge=0)
    """Random seed of the generated images and captions."""
    train_images: int = Field(default=320, ge=2)
    """Number of training images to generate."""
    val_images: int = Field(default=40, ge=2)
    """Number of validation images to generate."""
    test_images: int = Field(default=40, ge=2)
    """Number of test images to generate."""


class CocoParams(BaseParams):
    photos: bool = True
    """Download the 20 GB of images. Set to false if all features are imported."""
    seed: int = Field(default=0, ge=0)
    """Random seed that selects the subsets of the Karpathy splits."""
    train_images: int | None = Field(default=None, ge=2)
    """Size of the training subset, or null for all 113,287 images."""
    val_images: int | None = Field(default=None, ge=2)
    """Size of the validation subset, or null for all 5,000 images."""
    test_images: int | None = Field(default=None, ge=2)
    """Size of the test subset, or null for all 5,000 images."""

    @property
    def limits(self) -> dict[str, int | None]:
        """The maximum image count of each split."""
        return {"train": self.train_images, "val": self.val_images, "test": self.test_images}


class ColumnParams(BaseParams):
    image: str | None = None
    """Name of the column of image file names or ids, or null to detect it."""
    caption: str | None = None
    """Name of the caption column, or null to detect it."""
    split: str | None = None
    """Name of the split column, or null to detect it."""


class DownloadParams(BaseParams):
    source: Literal["demo", "coco", "folder"] = "demo"
    """`demo` generates images of shapes; `coco` downloads COCO 2014; `folder` reads your data."""
    demo: DemoParams = DemoParams()
    """Settings of the `demo` source."""
    coco: CocoParams = CocoParams()
    """Settings of the `coco` source."""
    images: str = UNUSED
    """For `folder`: the image directory. Queued experiments need absolute or DVC-tracked paths."""
    captions: str = UNUSED
    """For `folder`: the caption file, or a directory of metadata files or per-image text files."""
    columns: ColumnParams = ColumnParams()
    """For `folder`: the caption file's column names, if they are not detected."""
    train_list: str = UNUSED
    """For `folder`: the training images, as one name per line or as a caption file.

    Requires `val_list`, `test_list` or both.
    """
    val_list: str = UNUSED
    """For `folder`: the validation images, as one name per line or as a caption file."""
    test_list: str = UNUSED
    """For `folder`: the test images, as one name per line or as a caption file."""
    skip_unreadable: bool = False
    """Skip missing and unreadable images, and list them in data/download/skipped.json."""

    @property
    def has_images(self) -> bool:
        """Whether the source has image files, and not only ids for imported features."""
        if self.source == "folder":
            return self.images != UNUSED
        return self.source == "demo" or self.coco.photos

    @property
    def split_lists(self) -> dict[str, str]:
        """The path of each split list that is set."""
        paths = {"train": self.train_list, "val": self.val_list, "test": self.test_list}
        return {split: path for split, path in paths.items() if path != UNUSED}

    @model_validator(mode="after")
    def _validate_paths(self) -> Self:
        if self.source == "folder" and self.captions == UNUSED:
            raise ValueError("source `folder` needs download.images and download.captions")
        has_paths = self.split_lists or {self.images, self.captions} != {UNUSED}
        if self.source != "folder" and has_paths:
            raise ValueError(
                f"source `{self.source}` would ignore the paths given: set download.source to "
                f"`folder`, or the paths to {UNUSED}"
            )
        if self.split_lists and (len(self.split_lists) == 1 or "train" not in self.split_lists):
            raise ValueError("set train_list with val_list, test_list or both, or none of them")
        return self


class CatalogParams(BaseParams):
    val_share: float = Field(default=0.1, gt=0, lt=1)
    """Fraction of the images assigned to val, by content hash, if the source has no val split."""
    test_share: float = Field(default=0.1, gt=0, lt=1)
    """Fraction of the images assigned to test, by content hash, if the source has no test split."""

    @model_validator(mode="after")
    def _validate_fraction_sum(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise ValueError(
                f"val_share ({self.val_share}) and test_share ({self.test_share}) leave no images "
                "to train on: their sum must be less than 1"
            )
        return self
