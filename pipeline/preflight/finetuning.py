"""Checks that the params match the model to fine-tune, which run before extraction."""

from collections.abc import Iterator
from pathlib import Path

from ..common.errors import DualcapError
from ..common.files import read_json
from ..common.schema import UNUSED
from ..config import PipelineParams
from ..extractors.common.restore import find_param_mismatches
from ..features.config import parse_feature_configs
from ..models.params import ModelParams
from ..text.tokenizers import TOKENIZERS, join_tokens
from ..text.vocabulary import VOCABULARY_FILENAME, Vocabulary


def find_finetuning_errors(base_directory: Path, params: PipelineParams) -> Iterator[str]:
    """Yield each param that differs from the model in `base_directory`, and then the remedy."""
    errors = list(_find_mismatches(base_directory, params))
    yield from errors
    if errors:
        yield (
            f"To train from scratch, set finetune.model to {UNUSED}. `dualcap preset siglip2` "
            "does that, with a suitable schedule; then make your changes again"
        )


def _find_mismatches(base_directory: Path, params: PipelineParams) -> Iterator[str]:
    try:
        manifest = read_json(base_directory / "model.json")
        base_model = ModelParams.from_manifest(manifest["model"], base_directory)
        feature_configs = parse_feature_configs(manifest["features"])
        tokenizer = manifest.get("tokenizer")
        if tokenizer is None and (base_directory / VOCABULARY_FILENAME).exists():
            tokenizer = _infer_tokenizer(Vocabulary.load(base_directory).words)
    except (DualcapError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        yield f"finetune.model: {base_directory} is not a model that this code can read: {error}"
        return
    if tokenizer not in (None, params.tokenizer):
        yield f"tokenizer: must be {tokenizer}, as in finetune.model"
    for name, stream in params.streams.items():
        yield from find_param_mismatches(stream, feature_configs.get(name), "finetune.model")
    actual = params.model.model_dump(mode="json")
    for key, expected in base_model.dump_active().items():
        if key != "dropout" and actual[key] != expected:
            yield f"model.{key}: must be {expected}, as in finetune.model"


def _infer_tokenizer(words: list[str]) -> str | None:
    """Return the tokenizer that a vocabulary implies, or None if either could have produced it."""
    if any(TOKENIZERS["unicode"](word) != [word] for word in words):  # 's, 3.5, a Chinese word
        return "ptb"
    is_unspaced = [" " not in join_tokens([word, word], "unicode") for word in words]
    if sum(is_unspaced) > len(words) / 2:  # single characters, as in Chinese
        return "unicode"
    has_clitic = any("'" in word and len(TOKENIZERS["ptb"](word)) > 1 for word in words)  # dog's
    return "unicode" if has_clitic else None
