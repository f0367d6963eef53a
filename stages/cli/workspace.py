"""`dualcap init`: create a workspace."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from pipeline.common.errors import DualcapError
from pipeline.common.schema import UNUSED
from pipeline.datasets.captions.flickr import find_split_lists
from pipeline.datasets.captions.splits import assign_caption_files
from pipeline.datasets.custom import load_custom_dataset
from pipeline.datasets.params import ColumnParams
from pipeline.extractors.importers.importer import open_feature_files

from ..common import paths
from .broken_links import exclude_broken_links
from .data_tracking import copy_and_track_data, plan_data_copy
from .params_file import write_params
from .presets import build_import_params, read_preset, resolve_params
from .pretrained import copy_pretrained_model
from .roots import CODE_ROOT

TEMPLATE_DIRECTORIES = ("pipeline", "stages", "presets")
TEMPLATE_FILES = (
    "dvc.yaml",
    "params.yaml",
    ".dvcignore",
    ".gitignore",
    ".dvc/config",
    ".dvc/.gitignore",
)


def build_download_params(
    images: Path | None, sources: list[Path], columns: ColumnParams
) -> tuple[dict[str, Any], list[str]]:
    """Return the `download` params for a user's data, and its captions.

    The paths are absolute, because DVC runs queued experiments in other directories.
    """
    sources = [path.resolve() if path.is_dir() else _resolve_parent(path) for path in sources]
    images = images and images.resolve()
    split_lists = (
        assign_caption_files(sources) if len(sources) > 1 else find_split_lists(sources[0])
    )
    if images and not split_lists:
        split_lists = find_split_lists(images)
    captions = split_lists["train"] if len(sources) > 1 else sources[0]
    # Loaded before the workspace exists, so that an invalid file leaves none behind.
    table, _ = load_custom_dataset(captions, columns, images, split_lists)
    if split_lists:
        split_origin = "the lists"
    else:
        split_origin = "the data" if table["split"].notna().any() else "hashes"
    image_count = table["image_id"].nunique()
    print(f"{len(table)} captions for {image_count} images; splits from {split_origin}.")
    download = {
        "source": "folder",
        "images": str(images or UNUSED),
        "captions": str(captions),
        "columns": columns.model_dump(),
    } | {f"{split}_list": str(path) for split, path in split_lists.items()}
    return download, table["caption"].tolist()


def build_data_params(download: dict[str, Any], files: dict[str, Path]) -> dict[str, Any]:
    """Return the params for the user's dataset, if any, and for importing `files` (by stream)."""
    for stream, file in files.items():
        open_feature_files(file, stream)  # raises if the layout is unsupported
    absolute_files = {stream: str(_resolve_parent(file)) for stream, file in files.items()}
    return build_import_params(download, absolute_files)


def create_workspace(
    directory: Path, preset: str, data_params: dict[str, Any], track_data: bool = False
) -> None:
    """Create a git and DVC repository in `directory`, with a copy of the code and the params."""
    values = resolve_params(read_preset(preset), data_params)
    _check_target_directory(directory, values)
    if not shutil.which("git"):
        raise DualcapError("A workspace needs git, which is not on the PATH.")
    copy_plan = plan_data_copy(values["download"], directory) if track_data else None
    _copy_template(directory)
    if copy_plan:
        values["download"] |= copy_plan.params
    exclude_broken_links(directory, values["download"])
    write_params(directory / paths.PARAMS, values)
    copy_pretrained_model(directory, values)
    print(f"Created {directory}, with the {preset} preset.")
    is_repository = _run_git(directory, "init", "--initial-branch", "main")
    if copy_plan:
        copy_and_track_data(copy_plan, directory)
    elif values["download"]["source"] == "folder":
        print(
            "The images and captions stay where they are, so all branches share them. To version "
            "them with each branch, run init with --track-data."
        )
    if is_repository and _run_git(directory, "add", "--all"):
        _run_git(directory, "commit", "--message", "Start a dualcap workspace")
    print("Run `dvc repro` in it.")


def _check_target_directory(directory: Path, values: dict[str, Any]) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise DualcapError(f"{directory} exists and is not an empty directory. Choose another.")
    input_paths = [values["download"]["images"], values["download"]["captions"]]
    input_paths += [values[stream]["file"] for stream in paths.FEATURES]
    for input_path in input_paths:
        if directory.resolve().is_relative_to(Path(input_path).resolve()):
            raise DualcapError(
                f"{directory} is inside the input directory {input_path}. Choose a path outside it."
            )


def _copy_template(directory: Path) -> None:
    files = [Path(name) for name in TEMPLATE_FILES]
    for name in TEMPLATE_DIRECTORIES:
        sources = filter(Path.is_file, (CODE_ROOT / name).rglob("*"))
        files += [source.relative_to(CODE_ROOT) for source in sources]
    for file in files:
        if "__pycache__" not in file.parts:
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
            # Without permissions: an installed package may be read-only.
            shutil.copyfile(CODE_ROOT / file, directory / file)


def _resolve_parent(path: Path) -> Path:
    """Return the absolute path of a file, which keeps its name if it is a symbolic link."""
    return path.parent.resolve() / path.name


def _run_git(directory: Path, *arguments: str) -> bool:
    """Return whether git succeeded, and print its error otherwise."""
    git = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True)
    if git.returncode:
        print(f"`git {arguments[0]}` failed. Experiments need a commit:\n{git.stderr.strip()}")
    return git.returncode == 0
