"""Downloading third-party checkpoints, and reading them without executing code from them."""

import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from huggingface_hub import errors, hf_hub_download
from huggingface_hub.utils import httpx
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...common.errors import DualcapError, format_list
from ...common.files import CORRUPT_FILE_HINT, hash_file, read_json, write_json
from .base import Extractor
from .hub_revisions import HUB_REVISIONS
from .pickles import read_pickled_state_dict, unwrap_state_dict

StateDict = dict[str, Tensor]
SAFETENSORS_FILENAME = "model.safetensors"
SAFE_WEIGHT_SUFFIXES = (".safetensors", ".npz")
"""The formats that load without unpickling."""
ORIGIN_FILENAME = "origin.json"
"""Maps the SHA-256 of a converted checkpoint to that of the original."""
LFS_POINTER_PREFIX = b"version https://git-lfs"
ZIP_MAGIC = b"PK"
LAYER_INDEX_PATTERN = re.compile(r"\.\d+\.")
# The Xet client raises RuntimeError, which huggingface_hub propagates.
HUB_ERRORS = (OSError, ValueError, RuntimeError, httpx.HTTPError, errors.EntryNotFoundError)


class CheckpointExtractor(Extractor):
    """An extractor whose `local_weights` is one state dict. Its copy needs no unpickling."""

    @classmethod
    def copy_weights(cls, path: Path, directory: Path) -> None:
        if path.suffix in SAFE_WEIGHT_SUFFIXES:
            shutil.copyfile(path, (directory / SAFETENSORS_FILENAME).with_suffix(path.suffix))
        else:
            convert_to_safetensors(path, directory)

    @classmethod
    def find_copied_weights(cls, directory: Path) -> Path:
        for suffix in SAFE_WEIGHT_SUFFIXES:
            path = (directory / SAFETENSORS_FILENAME).with_suffix(suffix)
            if path.is_file():
                return path
        raise DualcapError(f"{directory / SAFETENSORS_FILENAME} is missing. {CORRUPT_FILE_HINT}")


def download_from_hub(repository: str, filename: str, stream: str) -> Path:
    """Return the path of a file of the Hugging Face hub, downloading it unless it is cached."""
    try:
        return Path(hf_hub_download(repository, filename, revision=HUB_REVISIONS.get(repository)))
    except HUB_ERRORS as error:
        raise DualcapError(
            f"Could not download {filename} from {repository} on the Hugging Face hub: {error}\n"
            f"Try again, or get the file elsewhere and set {stream}.local_weights."
        ) from None


def reject_lfs_pointer(path: Path) -> None:
    """Raise DualcapError if `path` is a Git LFS pointer file."""
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER_PREFIX)) == LFS_POINTER_PREFIX:
            raise DualcapError(
                f"{path} is a Git LFS pointer of {path.stat().st_size} bytes, not the file that it "
                "refers to. Run `git lfs pull` in its repository, or download the file itself."
            )


def _reject_torchscript(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise DualcapError(
                f"{path} is a TorchScript program, as OpenAI's CLIP files are, and loading it "
                "would run its code. Use the same weights as tensors: open_clip_model.safetensors "
                "from the Hugging Face hub, in timm/resnet50x4_clip.openai for RN50x4. "
                "With the default grids.local_weights, that file is downloaded."
            )


def read_state_dict(path: Path) -> StateDict:
    """Read a safetensors file, a torch file or a pickle of detectron2's model zoo as fp32."""
    try:
        reject_lfs_pointer(path)
        with path.open("rb") as file:
            if path.suffix == ".safetensors":
                state = load_file(path)
            elif file.peek(len(ZIP_MAGIC)).startswith(ZIP_MAGIC):
                _reject_torchscript(path)
                checkpoint = torch.load(file, map_location="cpu", weights_only=True)
                state = unwrap_state_dict(checkpoint)
            else:
                state = read_pickled_state_dict(file)
        if not state:
            raise ValueError("it contains no tensors")
        return {key.removeprefix("module."): torch.as_tensor(state[key]).float() for key in state}
    except (DualcapError, MemoryError):  # these do not indicate a damaged file
        raise
    except Exception as error:  # unpickling arbitrary bytes can raise any exception
        cause = str(error).partition("WeightsUnpickler error:")[2] or str(error)
        first_sentence = cause.strip().partition(". ")[0]
        raise DualcapError(
            f"{path} is not a checkpoint of plain tensors, or is damaged. Replace it: "
            f"{first_sentence[:200]}"
        ) from None


def convert_to_safetensors(path: Path, directory: Path) -> None:
    """Write a pickled checkpoint's tensors to `directory`, with the SHA-256 of the original."""
    state = {
        key: tensor.clone(memory_format=torch.contiguous_format)
        for key, tensor in read_state_dict(path).items()
    }
    converted_path = directory / SAFETENSORS_FILENAME
    save_file(state, converted_path)
    write_json(directory / ORIGIN_FILENAME, {hash_file(converted_path): hash_weights(path)})


def hash_weights(path: Path) -> str:
    """Return a checkpoint's SHA-256, or the original's if it is an unmodified converted copy."""
    sha256 = hash_file(path)
    origin_path = path.with_name(ORIGIN_FILENAME)
    if path.name == SAFETENSORS_FILENAME and origin_path.exists():
        return read_json(origin_path).get(sha256, sha256)
    return sha256


def check_state_dict_keys(
    state: StateDict, expected_shapes: Mapping[str, Sequence[int]], path: Path, model_name: str
) -> None:
    """Raise DualcapError unless `state` has each of `expected_shapes`, so that none stays random.

    Extra keys, such as those of an unused head, are ignored. Extra blocks of the model's own layers
    are an error: a ResNet-101 checkpoint contains every key of a ResNet-50.
    """
    key_patterns = {LAYER_INDEX_PATTERN.sub(".N.", key) for key in expected_shapes}
    mismatches = [f"missing: {key}" for key in expected_shapes if key not in state]
    mismatches += [
        f"from a deeper network: {key}"
        for key in state
        if key not in expected_shapes and LAYER_INDEX_PATTERN.sub(".N.", key) in key_patterns
    ]
    mismatches += [
        f"{key} is {list(state[key].shape)}, not {list(shape)}"
        for key, shape in expected_shapes.items()
        if key in state and list(state[key].shape) != list(shape)
    ]
    if mismatches:
        raise DualcapError(
            f"{path} is not a checkpoint of {model_name}:{format_list(mismatches, 10)}"
        )
