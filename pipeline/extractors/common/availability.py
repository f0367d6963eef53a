"""Preflight checks that weights exist, on disk or on the Hugging Face hub, without loading them."""

from collections.abc import Sequence
from pathlib import Path

from ...common.checks import CheckResult
from .hub_revisions import HUB_REVISIONS
from .params import StreamParams

HUB_TIMEOUT_SECONDS = 10


def check_local_weights(
    params: StreamParams, required_filenames: Sequence[str] = (), allow_directory: bool = False
) -> CheckResult:
    """Check that `local_weights` is a file, or else a directory that has `required_filenames`."""
    path = params.local_weights
    if required_filenames:
        errors = [f"has no {name}" for name in required_filenames if not Path(path, name).is_file()]
    elif allow_directory:
        errors = [] if path and Path(path).exists() else ["does not exist"]
    else:
        errors = [] if Path(path).is_file() else ["is not a file"]
    if errors:
        message = f"{params.stream}.local_weights: {path!r} {' and '.join(errors)}"
        return CheckResult(params.stream, "fail", message)
    return CheckResult(params.stream, "ok", f"the weights are {path}")


def check_hub_file(stream: str, param: str, repository: str, *filenames: str) -> CheckResult:
    """Check that the hub or its local cache has one of `filenames` in `repository`.

    `param` is the key of the stream's section that a failure names.
    """
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import httpx

    hint = f"Check the name, or get the weights elsewhere and set {stream}.local_weights"
    revision = HUB_REVISIONS.get(repository)
    try:
        for filename in filenames:
            if isinstance(try_to_load_from_cache(repository, filename, revision=revision), str):
                return CheckResult(stream, "ok", f"{repository} is cached")
        for filename in filenames:
            url = hf_hub_url(repository, filename, revision=revision)
            try:
                byte_count = get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS).size or 0
            except errors.RemoteEntryNotFoundError:
                continue
            message = f"{repository} will be downloaded: {byte_count / 1e6:.0f} MB"
            return CheckResult(stream, "ok", message)
        cause = f"{repository} on the Hugging Face hub has no {filenames[0]}"
    except errors.GatedRepoError:
        cause = f"{repository} is gated: accept its terms on the hub, and run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = f"the Hugging Face hub has no model {repository!r}"
    except (OSError, httpx.HTTPError) as error:
        # Not a failure: the features may be in DVC's cache, or the outage may be temporary.
        reason = str(error).strip().partition("\n")[0]
        message = f"could not query the hub for {repository} ({reason}). {hint}"
        return CheckResult(stream, "note", message)
    return CheckResult(stream, "fail", f"{stream}.{param}: {cause}. {hint}")
