"""Find a Java runtime that a scorer supports, and run the scorer with a timeout."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

from ..common.cache import get_cache_directory
from ..common.checks import CheckResult
from ..common.errors import DualcapError
from .metrics.base import ScoringContext

MIN_JAVA_VERSION = 8
STARTUP_TIMEOUT_SECONDS = 300
TIMEOUT_SECONDS_PER_CAPTION = 0.25
# In a locale with a decimal comma, METEOR fails to parse its own parameters.
JVM_OPTIONS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


class CaptionPair(NamedTuple):
    """A caption and its references, each as tokens joined by spaces."""

    caption: str
    references: tuple[str, ...]


class JavaRuntime(NamedTuple):
    path: Path
    version: int


@dataclass(frozen=True)
class JavaScorer:
    """The Java program of a metric. Empty `versions` means `MIN_JAVA_VERSION` or later."""

    metric_name: str
    versions: tuple[int, ...] = ()

    def find_java(self) -> JavaRuntime:
        """Return the first supported runtime, or raise DualcapError with the rejected ones."""
        rejections = []
        for path in dict.fromkeys(_list_java_paths()):
            version = _read_java_version(path)
            if version >= MIN_JAVA_VERSION and (version in self.versions or not self.versions):
                return JavaRuntime(path, version)
            rejections.append(f"{path} is {f'Java {version}' if version else 'not a working Java'}")
        requirement = f"Java {' or '.join(map(str, self.versions))}".strip()
        raise DualcapError(
            f"{self.metric_name.upper()} needs {requirement}, and "
            f"{'; '.join(rejections) or 'there is none'}. Install it with `conda create -p "
            f"{get_cache_directory() / 'java'} -c conda-forge openjdk=8 maven`, or set "
            f"DUALCAP_JAVA to a `java` executable, or remove {self.metric_name} from the metrics"
        )

    def check_java(self) -> CheckResult:
        """Report the runtime that the scorer will use, or why there is none."""
        try:
            java = self.find_java()
        except DualcapError as error:
            return CheckResult("java", "fail", str(error))
        message = f"{self.metric_name.upper()} runs on Java {java.version}: {java.path}"
        return CheckResult("java", "ok", message)

    def run_java(
        self, arguments: Sequence[object], directory: Path, stdin_text: str, caption_count: int
    ) -> str:
        """Run Java in `directory`, and return its stdout. `caption_count` sets the timeout."""
        command = [self.find_java().path, *JVM_OPTIONS, f"-Djava.io.tmpdir={directory}", *arguments]
        timeout = STARTUP_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_CAPTION * caption_count
        pipe = subprocess.PIPE
        with psutil.Popen(
            list(map(str, command)), cwd=directory, stdin=pipe, stdout=pipe, stderr=pipe
        ) as process:
            try:
                stdout, stderr = process.communicate(stdin_text.encode(), timeout=timeout)
                failure = f"failed with status {process.returncode}" if process.returncode else None
            except subprocess.TimeoutExpired as error:
                stdout = error.stdout or b""
                stderr = error.stderr or b""
                failure = f"timed out after {timeout:.0f} s"
            finally:
                _kill_process_tree(process)
        if failure:
            lines = (stderr or stdout).decode(errors="replace").splitlines()
            messages = [line for line in lines if not line.startswith("\tat ")]  # no stack frames
            raise DualcapError(
                f"{self.metric_name.upper()} {failure}. Java output:\n" + "\n".join(messages[-12:])
            )
        return stdout.decode(errors="replace")


def join_caption_pairs(context: ScoringContext) -> list[CaptionPair]:
    """Return the tokenized captions and references in the scorers' input format."""
    return [
        CaptionPair(" ".join(caption), tuple(map(" ".join, references)))
        for caption, references in zip(
            context.caption_tokens, context.reference_tokens, strict=True
        )
    ]


def find_pycocoevalcap_file(relative_path: str) -> Path:
    """Return the path of a file in the pycocoevalcap package, without importing it."""
    spec = find_spec("pycocoevalcap")
    assert spec and spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)), relative_path)


def _kill_process_tree(root: psutil.Process) -> None:
    """Kill `root` and its descendants, because `java` can be a wrapper script."""
    with suppress(psutil.NoSuchProcess):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _list_java_paths() -> Iterator[Path]:
    if override := os.environ.get("DUALCAP_JAVA"):
        yield Path(shutil.which(override) or override).absolute()
        return
    paths = [get_cache_directory() / "java/bin/java"]
    if java_home := os.environ.get("JAVA_HOME"):
        paths.append(Path(java_home, "bin/java"))
    if executable := shutil.which("java"):
        paths.append(Path(executable))
    paths += sorted(Path("/usr/lib/jvm").glob("*/bin/java"))
    paths += sorted(Path("/Library/Java/JavaVirtualMachines").glob("*/Contents/Home/bin/java"))
    yield from (path.resolve() for path in paths if path.is_file())


def _read_java_version(path: Path) -> int:
    """Return the major version of the executable `path`, or 0 if it does not run."""
    try:
        result = subprocess.run([path, "-version"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(r'version "(?:1\.)?(\d+)', result.stderr)
    return int(match[1]) if match else 0
