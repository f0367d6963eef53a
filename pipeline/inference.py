"""From a model and images to captions, with the pipeline's extractors and search."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .common.device import choose_device, disable_tf32, select_device
from .common.progress import track_progress
from .extractors.common.batching import PREFETCH_CHUNK_SIZE, extract_features
from .extractors.common.restore import restore_extractor
from .features.shards import cast_to_storage_dtype
from .generation.ensemble import Candidate, Ensemble
from .generation.options import SearchOptions
from .images.inputs import ImageSource, convert_to_source, is_image_collection, load_source
from .models.hub import locate_model
from .models.inputs import SequentialBatchSource


class Captioner:
    """A trained model with its extractors. `dualcap.Captioner` wraps and documents it."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        device: str | torch.device | None = None,
        options: SearchOptions | None = None,
    ) -> None:
        """Load the model that `locate_model` finds. `options` are the defaults of `__call__`."""
        self._options = options or SearchOptions()
        # Weight initialization consumes random numbers.
        with (
            select_device(device),
            torch.random.fork_rng(),
            _preserve_environment(),
            disable_tf32(),
        ):
            self._device = choose_device()
            model_directory = locate_model(model)
            self._ensemble = Ensemble.from_directory(model_directory, self._device)
            self._extractors = {
                stream: restore_extractor(model_directory, stream, feature_config)
                for stream, feature_config in self._ensemble.feature_configs.items()
            }

    def __call__(
        self,
        images: Any,
        beam_size: int | None = None,
        num_captions: int | None = None,
        max_words: int | None = None,
        return_log_probs: bool = False,
    ) -> Any:
        """Return the result of one image, or a list of results for an iterable of images.

        A result is a caption; with `num_captions`, a list of captions; with `return_log_probs`, a
        list of candidates.
        """
        options = self._options.override(beam_size, num_captions, max_words)
        is_collection = is_image_collection(images)
        results: list[Any] = self.generate_candidates(
            images if is_collection else [images], options
        )
        if not return_log_probs:
            results = [[candidate["caption"] for candidate in result] for result in results]
            if options.num_captions is None:
                results = [captions[0] for captions in results]
        return results if is_collection else results[0]

    def generate_candidates(
        self, images: Iterable[object], options: SearchOptions
    ) -> list[list[Candidate]]:
        """Return each image's `options.num_captions` captions, with their log-probabilities."""
        sources = list(map(convert_to_source, images))
        candidates = []
        with disable_tf32():
            for start in track_progress(range(0, len(sources), PREFETCH_CHUNK_SIZE), "captioning"):
                chunk = sources[start : start + PREFETCH_CHUNK_SIZE]
                candidates += self._caption_chunk(chunk, options)
        return candidates

    def _caption_chunk(
        self, sources: list[ImageSource], options: SearchOptions
    ) -> list[list[Candidate]]:
        features_by_stream = {
            stream: [
                cast_to_storage_dtype(features)
                for features in extract_features(extractor, sources, load_source)
            ]
            for stream, extractor in self._extractors.items()
        }
        # Sampling is seeded by the image id, which is the file name.
        image_ids = [source.name if isinstance(source, Path) else "" for source in sources]
        batch_source = SequentialBatchSource(features_by_stream, self._device)
        ensemble = Ensemble(self._ensemble.members, options.apply_to_params(self._ensemble.search))
        num_captions = options.num_captions or 1
        return ensemble.generate_candidates(batch_source, image_ids, num_captions, "searching")


@contextmanager
def _preserve_environment() -> Iterator[None]:
    """Undo the block's changes to `os.environ`: importing open_clip or torchvision makes some."""
    original = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original.items() - os.environ.items())
