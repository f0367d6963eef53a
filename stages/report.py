"""The report stage."""

import hashlib
from itertools import chain

import pandas as pd
import torch

from pipeline.common.errors import DualcapError
from pipeline.common.files import hash_values, read_json
from pipeline.common.progress import log
from pipeline.datasets.catalog import describe_exclusions
from pipeline.generation.ensemble import Ensemble
from pipeline.images.readers import load_image
from pipeline.models.inputs import FeatureLoader
from pipeline.report.gallery import build_galleries, save_thumbnail, select_images
from pipeline.report.page import CommitReference, render_commit_script, render_page
from pipeline.report.summary import describe_ensemble, describe_splits

from .common import paths
from .common.command import run_command
from .common.git_state import get_head_commit, get_revision_name, list_modified_sources
from .common.scratch import get_scratch_directory
from .common.stage import run_stage
from .source import create_image_reader

COMMIT_SCRIPTS = paths.REPORT_IMAGES / "commits"
"""Outside the outs, whose bytes must not depend on the commit."""


def _write_thumbnails(images: pd.DataFrame) -> dict[str, str]:
    """Write the images' thumbnails, and return their URLs relative to the report, by image id.

    They are named by file hash, so a report that DVC restores from another branch finds its own.
    The URLs do not depend on whether the images are on this machine.
    """
    image_reader = create_image_reader()
    if not image_reader:
        return {}
    thumbnail_paths = {
        row.Index: paths.REPORT_IMAGES / f"{row.sha256}.jpg" for row in images.itertuples()
    }
    workspace = get_scratch_directory().parent  # a queued experiment's own directory is temporary
    try:
        for row in images.itertuples():
            image = load_image(image_reader, row.file, row.sha256)
            save_thumbnail(image, workspace / thumbnail_paths[row.Index])
    except (OSError, DualcapError) as error:
        log(f"The report will have no images: {error}")
    return {image_id: f"../{path.as_posix()}" for image_id, path in thumbnail_paths.items()}


def _describe_commit() -> str:
    """Describe the checkout that this stage runs in. The results are committed later, if at all."""
    commit = get_head_commit()
    if not commit:
        return "Generated without a git commit."
    description = f"Generated at {commit}"
    if revision_name := get_revision_name():
        description += f" ({revision_name})"
    if modified_paths := list_modified_sources():
        description += f", with uncommitted changes to {', '.join(modified_paths)}"
    return f"{description}."


def _write_commit_script(run_key: str) -> CommitReference:
    """Write the commit to a file named by `run_key`, so that a restored report finds its own."""
    script_path = COMMIT_SCRIPTS / f"{run_key}.js"
    local_path = get_scratch_directory().parent / script_path
    local_path.parent.mkdir(parents=True, exist_ok=True)
    local_path.write_text(render_commit_script(_describe_commit()), encoding="utf-8")
    metrics_bytes = paths.get_metrics_path("test").read_bytes()
    locked_md5 = hashlib.md5(metrics_bytes, usedforsecurity=False).hexdigest()
    search_command = f"git log --all --reverse --oneline -S {locked_md5[:12]} -- dvc.lock"
    return CommitReference(f"../{script_path.as_posix()}", search_command)


def main() -> None:
    """Write a page of scores, curves, captions and attention maps.

    Example: python -m stages.report
    """
    with run_stage("report") as stage:
        seeds = stage.get_value("seeds")
        device = torch.device("cpu")
        system_names = {phase: paths.format_system_name(phase, *seeds) for phase in paths.PHASES}
        ensembles = {
            phase: Ensemble.from_directory(paths.CAPTIONERS / name, device)
            for phase, name in system_names.items()
        }
        scores = pd.read_parquet(paths.get_scores_path("test")).set_index("image_id")
        score_tables = {
            phase: scores[scores["system"] == name] for phase, name in system_names.items()
        }

        selection = select_images(score_tables["scst"]["CIDEr"])
        image_ids = list(chain.from_iterable(selection.values()))
        images = pd.read_parquet(paths.IMAGES).set_index("image_id").loc[image_ids]
        feature_loader = FeatureLoader(paths.FEATURES, image_ids, device)
        image_urls = _write_thumbnails(images)
        galleries = build_galleries(
            selection, score_tables, ensembles, feature_loader, images, image_urls
        )

        captions = pd.read_parquet(paths.CAPTIONS, columns=["image_id", "split"])
        header = {"Data": describe_splits(captions)}
        header |= describe_ensemble(ensembles["scst"], system_names["scst"].removeprefix("scst-"))
        if exclusions := describe_exclusions(pd.read_parquet(paths.EXCLUSIONS)):
            header["Excluded images"] = " ".join([*exclusions, f"See {paths.EXCLUSIONS}."])
        metrics = {
            "Test": read_json(paths.get_metrics_path("test")),
            "Validation": read_json(paths.get_metrics_path("val")),
        }
        training_records = [member.training for member in ensembles["scst"].members]
        commit = _write_commit_script(hash_values(header, metrics, training_records))
        page = render_page(metrics, ensembles, galleries, header, commit)
        stage.get_output_path(paths.REPORT).write_text(page, encoding="utf-8")
        log(f"Open {paths.REPORT} in a browser.")


if __name__ == "__main__":
    run_command(main)
