"""The pinned weights of OpenAI's CLIP ViT-B/32. This module does not import torch."""

from pathlib import Path

from ..common.checks import CheckResult
from ..common.errors import DualcapError

REPOSITORY = "timm/vit_base_patch32_clip_224.openai"
REVISION = "a6f597a30f7b82c51704746581f9a4e41421e878"
FILENAME = "open_clip_model.safetensors"


def download_weights() -> Path:
    """Return the weights in the Hugging Face cache, after downloading them if needed."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import httpx

    try:
        return Path(hf_hub_download(REPOSITORY, FILENAME, revision=REVISION))
    except (OSError, httpx.HTTPError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise DualcapError(
            f"Could not download CLIP's weights ({reason}). Try again, or run `hf download "
            f"{REPOSITORY} {FILENAME} --revision {REVISION}` on another machine, and copy its "
            "Hugging Face cache"
        ) from None


def check_weights() -> CheckResult:
    """Check that the weights are cached or can be downloaded, by downloading them."""
    try:
        download_weights()
    except DualcapError as error:
        return CheckResult("clip", "fail", str(error))
    return CheckResult("clip", "ok", f"{REPOSITORY} is cached")
