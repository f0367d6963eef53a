"""Save and load model directories and ensemble directories. See docs/formats.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save

from ..common.errors import DualcapError
from ..common.files import CORRUPT_FILE_HINT, hash_file, read_manifest, write_json
from ..features.config import FeatureConfigs, check_same_features, parse_feature_configs
from ..text.vocabulary import VOCABULARY_FILENAME, Vocabulary
from .caption_model import CaptionModel
from .inputs import FeatureLoader
from .params import ModelParams

FORMAT_VERSION = 1
MANIFEST_FILENAME = "model.json"
WEIGHTS_FILENAME = "model.safetensors"
ENSEMBLE_MANIFEST_FILENAME = "captioner.json"
CHECKSUM_KEYS = {WEIGHTS_FILENAME: "weights_sha256", VOCABULARY_FILENAME: "vocabulary_sha256"}
"""By filename, the manifest's key for that file's SHA-256."""


@dataclass
class SavedModel:
    """The contents of a model directory."""

    model: CaptionModel
    vocabulary: Vocabulary
    feature_configs: FeatureConfigs
    """How each stream's training features were extracted."""
    training: list[dict[str, Any]]
    """One record per completed training phase."""

    @classmethod
    def from_config(
        cls, params: ModelParams, vocabulary: Vocabulary, feature_configs: FeatureConfigs
    ) -> Self:
        """Create an untrained model."""
        model = CaptionModel(params, feature_configs, len(vocabulary))
        return cls(model, vocabulary, feature_configs, training=[])

    @classmethod
    def load(cls, directory: Path, feature_loader: FeatureLoader) -> Self:
        """Load a model onto the loader's device, and check that their features match."""
        saved = cls.from_directory(directory, feature_loader.device)
        check_same_features(directory, saved.feature_configs, feature_loader.feature_configs)
        return saved

    @classmethod
    def from_directory(cls, directory: Path, device: torch.device) -> Self:
        """Verify the checksums in `directory`, and load its model onto `device`."""
        manifest = read_manifest(directory / MANIFEST_FILENAME, FORMAT_VERSION)
        for filename, key in CHECKSUM_KEYS.items():
            path = directory / filename
            if not path.is_file() or (key in manifest and hash_file(path) != manifest[key]):
                raise DualcapError(f"{path} is missing or damaged. {CORRUPT_FILE_HINT}")
        try:
            params = ModelParams.from_manifest(manifest["model"], directory)
            vocabulary = Vocabulary.load(directory, manifest.get("tokenizer"))
            saved = cls.from_config(params, vocabulary, parse_feature_configs(manifest["features"]))
            saved.model.load_state_dict(load_file(directory / WEIGHTS_FILENAME))
            saved.training = manifest["training"]
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise DualcapError(
                f"{directory} is incompatible with this code. If it uses a custom encoder or "
                f"fusion, load it in the workspace that trained it.\n{str(error)[:500]}"
            ) from None
        saved.model.to(device)
        return saved

    def save(self, directory: Path) -> None:
        """Write the weights, the vocabulary and the manifest into the existing `directory`."""
        (directory / WEIGHTS_FILENAME).write_bytes(save(self.model.state_dict()))
        self.vocabulary.save(directory)
        manifest = {
            "format": FORMAT_VERSION,
            "model": self.model.params.dump_active(),
            "tokenizer": self.vocabulary.tokenizer,
            **{key: hash_file(directory / filename) for filename, key in CHECKSUM_KEYS.items()},
            "features": {name: config.to_dict() for name, config in self.feature_configs.items()},
            "training": self.training,
        }
        write_json(directory / MANIFEST_FILENAME, manifest)


def check_same_vocabulary(directory: Path, saved: SavedModel, expected: Vocabulary) -> None:
    """Raise DualcapError unless the model from `directory` has the token ids of `expected`."""
    if saved.vocabulary.words != expected.words:
        raise DualcapError(
            f"{directory} was trained with another vocabulary. Run `dvc repro` to retrain it."
        )


def load_ensemble_members(directories: Sequence[Path], device: torch.device) -> list[SavedModel]:
    """Load models, and check that they have the same features and the same vocabulary."""
    members = [SavedModel.from_directory(directory, device) for directory in directories]
    for directory, member in zip(directories, members, strict=True):
        check_same_features(directory, member.feature_configs, members[0].feature_configs)
        if member.vocabulary.words != members[0].vocabulary.words:
            raise DualcapError(
                f"{directory} and {directories[0]} have different vocabularies, so their token "
                "probabilities cannot be averaged. Train them on the same data: `dvc repro`."
            )
    return members


def load_ensemble(directory: Path, device: torch.device) -> tuple[list[SavedModel], dict[str, Any]]:
    """Load the members and the search params of an ensemble directory or a model directory.

    A model directory gives one member, and the search params that it was validated with.
    """
    if (directory / MANIFEST_FILENAME).is_file():
        saved = SavedModel.from_directory(directory, device)
        return [saved], saved.training[-1]["validation"]
    if not (directory / ENSEMBLE_MANIFEST_FILENAME).is_file():
        raise DualcapError(
            f"{directory} is not a model directory: it has no {ENSEMBLE_MANIFEST_FILENAME} or "
            f"{MANIFEST_FILENAME}. `dvc repro` writes them in data/captioners."
        )
    manifest = read_manifest(directory / ENSEMBLE_MANIFEST_FILENAME, FORMAT_VERSION)
    return load_ensemble_members(list_member_directories(directory), device), manifest["search"]


def list_member_directories(directory: Path) -> list[Path]:
    """Return the model directories of an ensemble directory, or a model directory itself."""
    if (directory / MANIFEST_FILENAME).is_file():
        return [directory]
    manifest = read_manifest(directory / ENSEMBLE_MANIFEST_FILENAME, FORMAT_VERSION)
    return [directory / Path(name).name for name in manifest["members"]]


def write_ensemble_manifest(
    directory: Path, member_names: list[str], search_params: dict[str, Any]
) -> None:
    """Write the manifest of an ensemble whose members are subdirectories of `directory`."""
    manifest = {"format": FORMAT_VERSION, "members": member_names, "search": search_params}
    write_json(directory / ENSEMBLE_MANIFEST_FILENAME, manifest)
