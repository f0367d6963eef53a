"""The public `Captioner`: the library's, with a default model and static types."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, Unpack, overload

import torch
from numpy.typing import NDArray
from PIL import Image

from .code_root import import_library_module
from .default_model import find_default_model

if TYPE_CHECKING:  # type checkers include typing_extensions, whose TypeVar takes a default
    import typing_extensions

    ResultT = typing_extensions.TypeVar("ResultT", default=str)
else:
    ResultT = TypeVar("ResultT")

ImageInput = str | os.PathLike[str] | Image.Image | NDArray[Any] | bytes | bytearray | memoryview
ModelInput = str | os.PathLike[str] | None
DeviceInput = str | torch.device | None

_inference = import_library_module("inference")
_options = import_library_module("generation.options")


class Candidate(TypedDict):
    caption: str
    log_prob: float


class SearchOptions(TypedDict, total=False):
    beam_size: int | None
    max_words: int | None


class Captioner(Generic[ResultT]):
    """A trained model that captions images as the `predict` stage does."""

    @overload
    def __init__(
        self: "Captioner[str]",
        folder: ModelInput = None,
        *,
        device: DeviceInput = None,
        num_captions: None = None,
        **options: Unpack[SearchOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: "Captioner[list[str]]",
        folder: ModelInput = None,
        *,
        device: DeviceInput = None,
        num_captions: int,
        **options: Unpack[SearchOptions],
    ) -> None: ...
    def __init__(
        self,
        folder: ModelInput = None,
        *,
        device: DeviceInput = None,
        num_captions: int | None = None,
        beam_size: int | None = None,
        max_words: int | None = None,
    ) -> None:
        """Load `folder`: a model directory, `pretrained`, or OWNER/NAME on the Hugging Face hub.

        The default is the current workspace's best model on validation, or else `pretrained`.
        `device` is `cpu`, `cuda` or `cuda:N`, and overrides DUALCAP_DEVICE. The other arguments
        are the defaults of each call.
        """
        options = _options.SearchOptions.parse(beam_size, num_captions, max_words)
        model = find_default_model() if folder is None else folder
        self._captioner = _inference.Captioner(model, device, options)

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        photos: ImageInput,
        *,
        num_captions: None = None,
        return_log_probs: Literal[False] = False,
        **options: Unpack[SearchOptions],
    ) -> ResultT: ...
    @overload
    def __call__(
        self,
        photos: Iterable[ImageInput],
        *,
        num_captions: None = None,
        return_log_probs: Literal[False] = False,
        **options: Unpack[SearchOptions],
    ) -> list[ResultT]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        photos: ImageInput,
        *,
        num_captions: int,
        return_log_probs: Literal[False] = False,
        **options: Unpack[SearchOptions],
    ) -> list[str]: ...
    @overload
    def __call__(
        self,
        photos: Iterable[ImageInput],
        *,
        num_captions: int,
        return_log_probs: Literal[False] = False,
        **options: Unpack[SearchOptions],
    ) -> list[list[str]]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        photos: ImageInput,
        *,
        num_captions: int | None = None,
        return_log_probs: Literal[True],
        **options: Unpack[SearchOptions],
    ) -> list[Candidate]: ...
    @overload
    def __call__(
        self,
        photos: Iterable[ImageInput],
        *,
        num_captions: int | None = None,
        return_log_probs: Literal[True],
        **options: Unpack[SearchOptions],
    ) -> list[list[Candidate]]: ...
    def __call__(
        self,
        photos: ImageInput | Iterable[ImageInput],
        *,
        num_captions: int | None = None,
        return_log_probs: bool = False,
        beam_size: int | None = None,
        max_words: int | None = None,
    ) -> object:
        """Return the caption of an image, or a list of results for an iterable of images.

        An image is a path, a Pillow image, a uint8 array [height, width, channels] in RGB order,
        or the bytes of an image file. With `num_captions`, its result is a list of captions. With
        `return_log_probs`, it is a list of `{"caption", "log_prob"}`. `beam_size` and `max_words`
        override the model's search params.
        """
        return self._captioner(photos, beam_size, num_captions, max_words, return_log_probs)
