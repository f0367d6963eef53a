"""Data that DVC tracks with each branch, and the warning for untracked data."""

import shutil

import pandas as pd
import pytest

from pipeline.common.errors import DualcapError
from pipeline.common.schema import UNUSED
from pipeline.datasets.demo import generate_demo_dataset
from pipeline.datasets.params import DemoParams
from stages.cli.data_tracking import PATH_PARAMS, plan_data_copy
from tests.support.workspaces import Workspace

WARNING = "differs from what this branch committed"
CATALOG_TARGETS = ("data_version", "catalog")


def create_workspace(directory, *options):
    """Return a workspace with a committed catalog, and one caption file for each split."""
    params = DemoParams(train_images=4, val_images=2, test_images=2)
    arguments = ["--preset", "tiny", "--images", directory / "images", *options]
    for split, rows in generate_demo_dataset(params, directory / "images").groupby("split"):
        rows[["file", "caption"]].to_csv(directory / f"{split}.csv", index=False)
        arguments += ["--captions", directory / f"{split}.csv"]
    workspace = Workspace(directory / "workspace").init(*arguments)
    workspace.run_repro(*CATALOG_TARGETS)
    assert WARNING not in workspace.log
    workspace.commit()
    return workspace


def read_captions(workspace):
    return pd.read_parquet(workspace.directory / "data/catalog/captions.parquet")


@pytest.mark.slow
def test_changed_untracked_data_triggers_a_warning_despite_the_run_cache(tmp_path):
    workspace = create_workspace(tmp_path)
    workspace.run("git", "switch", "--create", "edited")
    with (tmp_path / "train.csv").open("a") as file:
        file.write("train-0000.png,Another caption.\n")
    workspace.run_repro(*CATALOG_TARGETS)
    workspace.commit()
    workspace.run("git", "switch", "main")
    workspace.run("dvc", "checkout", "download", "catalog")
    assert workspace.run_repro(*CATALOG_TARGETS) == ["data_version"]
    assert WARNING in workspace.log
    assert f":\n  {tmp_path / 'train.csv'}\n`git switch`" in workspace.log
    assert "--track-data" in workspace.log


@pytest.mark.slow
def test_tracked_data_is_available_in_queued_experiments_and_clones(tmp_path):
    workspace = create_workspace(tmp_path, "--track-data")
    originals = [*(tmp_path / "images").iterdir(), *tmp_path.glob("*.csv")]
    assert all(path.stat().st_nlink == 1 and path.stat().st_mode & 0o200 for path in originals)
    for path in originals:
        path.unlink()
    assert workspace.run("git", "ls-files", "data").split() == ["data/raw.dvc"]

    queue = ["dvc", "exp", "run", "--queue", "--name", "queued", "catalog"]
    workspace.run(*queue, "-S", "download.skip_unreadable=true", "-S", "catalog.val_share=0.2")
    assert "Images: 4 train, 2 val, 2 test" in workspace.run("dvc", "exp", "run", "--run-all")

    workspace.run("dvc", "remote", "add", "--default", "team", tmp_path / "remote")
    workspace.commit()
    workspace.run("dvc", "push", "--with-deps", "catalog")
    workspace.run("git", "clone", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc", "pull", "--with-deps", "catalog")
    assert "download" in clone.run_repro("--force", "catalog")
    pd.testing.assert_frame_equal(read_captions(clone), read_captions(workspace))


def plan_copy(directory, **relative_paths):
    for name in ("a/data/1.jpg", "a/data/meta/c.csv", "a/data/.hidden", "b/data/1.txt", "c.csv"):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)
    (directory / "a/data/broken.jpg").symlink_to("absent.jpg")
    download = {key: str(directory / path) for key, path in relative_paths.items()}
    return plan_data_copy(dict.fromkeys(PATH_PARAMS, UNUSED) | download, directory / "workspace")


@pytest.mark.parametrize(
    ("captions", "expected_param", "expected_extra_files"),
    [
        ("a/data", "data", []),
        ("a/data/meta/c.csv", "data/meta/c.csv", []),
        ("c.csv", "c.csv", ["c.csv"]),
        ("b/data", "_captions/data", ["_captions/data/1.txt"]),
    ],
)
def test_each_file_is_copied_once(tmp_path, captions, expected_param, expected_extra_files):
    plan = plan_copy(tmp_path, images="a/data", captions=captions)
    assert plan.params == {"images": "data/raw/data", "captions": f"data/raw/{expected_param}"}
    targets = [target.relative_to("data/raw").as_posix() for _, target in plan.files]
    assert sorted(targets) == sorted(["data/1.jpg", "data/meta/c.csv", *expected_extra_files])


def test_copy_exceeding_free_space_is_rejected(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(DualcapError, match="omit --track-data"):
        plan_copy(tmp_path, images="a/data", captions="c.csv")
