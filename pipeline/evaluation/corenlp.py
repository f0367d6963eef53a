"""Download Stanford CoreNLP 3.6.0, the parser that SPICE needs and pycocoevalcap omits."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from ..common.cache import get_cache_directory
from ..common.checks import CheckResult
from ..common.errors import DualcapError
from ..common.files import hash_file
from ..common.progress import log
from .java import JavaScorer

ARTIFACT = "edu.stanford.nlp:stanford-corenlp:3.6.0"
JARS = {  # Maven coordinates and SHA-256, by file name
    "stanford-corenlp-3.6.0.jar": (
        ARTIFACT,
        "d341d5863276f55782c5ef73212222d6b3b48e02ae1951ab6de7618d28b12742",
    ),
    "stanford-corenlp-3.6.0-models.jar": (
        f"{ARTIFACT}:jar:models",
        "d285157bd7887ee3018094b5dbae092e49088b023361ccdb550ee1daf9b2c9bd",
    ),
}
OVERRIDE_HINT = f"set DUALCAP_CORENLP to a directory with {' and '.join(JARS)}"


def check_corenlp() -> CheckResult:
    """Report whether the jars are installed or can be downloaded."""
    try:
        state = "will be fetched by Maven: 385 MB" if _find_maven_if_needed() else "is installed"
    except DualcapError as error:
        return CheckResult("java", "fail", str(error))
    return CheckResult("java", "ok", f"CoreNLP {state}, in {_get_jar_directory()}")


def ensure_corenlp_jars(scorer: JavaScorer) -> list[Path]:
    """Return the jars' paths. Download missing ones with Maven, on the Java of `scorer`.

    Jars in DUALCAP_CORENLP are not checksummed: Stanford's zip can package them differently.
    """
    directory = _get_jar_directory()
    if maven := _find_maven_if_needed():
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            for name in JARS:
                if not (directory / name).is_file():
                    _download_jar(maven, scorer.find_java().path, directory / name)
    return [directory / name for name in JARS]


def _get_jar_directory() -> Path:
    directory = os.environ.get("DUALCAP_CORENLP") or get_cache_directory() / "corenlp"
    return Path(directory).expanduser().absolute()


def _find_maven_if_needed() -> str | None:
    """Return the path of `mvn`, or None if no jar is missing."""
    directory = _get_jar_directory()
    missing_names = [name for name in JARS if not (directory / name).is_file()]
    if not missing_names:
        return None
    if os.environ.get("DUALCAP_CORENLP"):
        raise DualcapError(f"DUALCAP_CORENLP: {directory} has no {' and no '.join(missing_names)}")
    if maven := shutil.which("mvn") or shutil.which("mvn", path=get_cache_directory() / "java/bin"):
        return maven
    raise DualcapError(
        f"SPICE needs {ARTIFACT} and its models, and there is no `mvn` to download them. Install "
        f"Maven, or {OVERRIDE_HINT}"
    )


def _download_jar(maven: str, java_path: Path, destination: Path) -> None:
    coordinates, expected_sha256 = JARS[destination.name]
    log(f"Downloading {coordinates} with Maven into {destination.parent}.")
    search_path = os.pathsep.join([os.environ.get("PATH", ""), str(java_path.parent)])
    with TemporaryDirectory(dir=destination.parent) as directory:
        goal = ["dependency:copy", f"-Dartifact={coordinates}", f"-DoutputDirectory={directory}"]
        result = subprocess.run(
            [maven, "--quiet", "--batch-mode", *goal],
            cwd=directory,
            env=os.environ | {"PATH": search_path},
            capture_output=True,
            text=True,
        )
        if result.returncode:
            output = (result.stdout + result.stderr).strip()[:800]
            raise DualcapError(
                f"Maven could not download {coordinates}. Retry, or {OVERRIDE_HINT}. "
                f"Maven output:\n{output}"
            )
        jar = Path(directory, destination.name)
        actual_sha256 = hash_file(jar)
        if actual_sha256 != expected_sha256:
            raise DualcapError(
                f"Checksum mismatch for {jar.name} from Maven: expected SHA-256 {expected_sha256}, "
                f"got {actual_sha256}. Retry, or {OVERRIDE_HINT}."
            )
        jar.replace(destination)
