"""No command deletes a user's file or drops an edit."""

import shutil
import signal
import subprocess

import pytest

from pipeline.common.errors import DualcapError
from stages import check
from stages.check import check_workspace
from stages.cli.presets import apply_preset
from stages.dropped_seeds import remove_dropped_seeds
from tests.support.in_process import InProcessWorkspace


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return InProcessWorkspace(tmp_path_factory.mktemp("template") / "new").init("--preset", "tiny")


@pytest.fixture
def workspace(template, tmp_path, monkeypatch):
    workspace = template.copy_to(tmp_path / "copy")
    monkeypatch.chdir(workspace.directory)
    return workspace


def create_file(path, text="custom"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.slow
def test_input_in_an_out_is_refused_before_dvc_deletes_it(workspace):
    assert workspace.run_repro("download") == ["inputs", "download"]
    features = create_file(workspace.directory / "data/download/features.tsv")
    workspace.set_param("regions.extractor", "import")
    workspace.set_param("regions.file", "data/download/features.tsv")
    for command in ("dualcap doctor", "dvc repro", "python -m stages.vocab"):
        output = workspace.run(*command.split(), fails=True)
        assert "regions.file: data/download/features.tsv lies in data/download" in output
        assert features.read_text() == "custom"


@pytest.mark.parametrize(
    ("value", "out"),
    [
        ("data/vocab/weights.pth", "data/vocab"),
        ("data/models/seed-7/xe/model.safetensors", "data/models/seed-*/xe"),
        ("../copy/data/test2014/weights.pth", "data/test2014"),
        ("../link/weights.pth", "data/predictions"),
        ("data/download/external/weights.pth", "data/download"),
    ],
)
def test_every_path_into_an_out_is_detected(workspace, tmp_path, value, out):
    (tmp_path / "link").symlink_to(workspace.directory / "data/predictions")
    (workspace.directory / "data/download").mkdir(parents=True)
    (workspace.directory / "data/download/external").symlink_to(tmp_path)
    workspace.set_param("grids.local_weights", value)
    with pytest.raises(DualcapError) as error:
        check_workspace()
    assert f"grids.local_weights: {value} lies in {out}," in str(error.value)


def test_input_next_to_an_out_is_accepted_and_coco_inside_one_is_refused(workspace, monkeypatch):
    for value in (
        "data/downloads/weights.pth",
        "data/models/custom.pth",
        "data/catalog/custom.pth",
    ):
        workspace.set_param("grids.local_weights", value)
        assert check_workspace().grids.local_weights == value
    monkeypatch.setenv("DUALCAP_COCO", str(workspace.directory / "data/download/coco"))
    with pytest.raises(DualcapError, match=r"DUALCAP_COCO: .* lies in data/download"):
        check_workspace()


@pytest.mark.slow
def test_data_linked_to_another_disk_is_refused_before_any_work(workspace, tmp_path):
    (tmp_path / "scratch").mkdir()
    (workspace.directory / "data").symlink_to(tmp_path / "scratch")
    output = workspace.run("dvc", "repro", "catalog", fails=True)
    assert "data is a symbolic link" in output and "move the whole workspace" in output
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("content", ["", "schema: '2.0'\nstages:\n  download:\n    cm"])
def test_truncated_lockfile_is_reported_with_the_remedy(workspace, content):
    (workspace.directory / "dvc.lock").write_text(content)
    remedy = "git checkout HEAD -- dvc.lock"
    assert remedy in workspace.run_dualcap("doctor", fails=True).output
    with pytest.raises(DualcapError, match=remedy):
        check.main()  # `make repro` runs this


def test_preset_does_not_modify_another_projects_params(tmp_path, monkeypatch):
    (tmp_path / ".dvc").mkdir()
    params = create_file(tmp_path / "params.yaml", "model: {depth: 3}\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DualcapError, match="belongs to another project"):
        apply_preset("small")
    assert params.read_text() == "model: {depth: 3}\n"


def test_preset_backs_up_each_uncommitted_version(workspace, capsys):
    apply_preset("small")
    assert not list(workspace.directory.glob("*.bak"))
    versions = set()
    for epochs in (77, 78):
        workspace.set_param("xe.max_epochs", epochs)
        versions.add((workspace.directory / "params.yaml").read_bytes())
        apply_preset("tiny")
    backups = list(workspace.directory.glob("params.yaml.*.bak"))
    assert {backup.read_bytes() for backup in backups} == versions
    output = capsys.readouterr().out
    assert all(backup.name in output for backup in backups)
    assert ".bak" not in workspace.run("git", "status", "--porcelain")


@pytest.mark.slow
def test_only_a_restorable_dropped_seed_is_deleted(workspace):
    (workspace.directory / "dvc.yaml").write_text(
        """stages:
  train_xe:
    foreach: [1, 2, 3, 4]
    do:
      cmd: mkdir -p data/models/seed-${item}/xe && echo ${item} > data/models/seed-${item}/xe/model
      outs: ["data/models/seed-${item}/xe"]
"""
    )
    workspace.run_repro()
    models = workspace.directory / "data/models"
    create_file(models / "seed-3/notes.txt")
    for cached in workspace.directory.glob(".dvc/cache/files/md5/*/*"):
        if cached.samefile(models / "seed-4/xe/model"):
            cached.unlink()
    shutil.copytree(models / "seed-1", models / "seed-100")
    remove_dropped_seeds([1])
    assert [path.name for path in models.iterdir()] == ["seed-1"]
    moved = {
        "/".join(path.parts[len(models.parts) + 1 :]): path.read_text()
        for path in workspace.directory.glob("data/dropped_models/**/*")
        if path.is_file()
    }
    assert moved == {
        "seed-3/notes.txt": "custom",
        "seed-3/xe/model": "3\n",
        "seed-4/xe/model": "4\n",
        "seed-100/xe/model": "1\n",
    }
    workspace.run("dvc", "checkout", "train_xe@2")
    assert (models / "seed-2/xe/model").read_text() == "2\n"


def interrupt_ablation(workspace, signal_number):
    """Run `ablate`, whose DVC signals the process group just after it has stashed the edits."""
    source = workspace.directory / "stages/cli/guarded_dvc.py"
    original = source.read_text()
    assert "yield revision" in original
    injected = f"__import__('os').killpg(0, {int(signal_number)}); yield revision"
    source.write_text(original.replace("yield revision", injected))
    workspace.commit()
    workspace.set_param("xe.max_epochs", 77)
    subprocess.run(
        ["dualcap", "ablate", "dcct", "--row=base-grids"],
        env=workspace.env,
        start_new_session=True,
        capture_output=True,  # returns when DVC too has closed the pipes
        # Tests that were started in the background ignore SIGINT, and their children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def assert_edits_restored(workspace):
    assert check_workspace().xe.max_epochs == 77
    assert workspace.run("git", "stash", "list") == ""
    assert workspace.run("git", "branch", "--show-current") == "main\n"
    assert workspace.run("git", "diff", "--numstat") == "1\t1\tparams.yaml\n"


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupted_ablation_restores_the_edits(workspace, signal_number):
    interrupt_ablation(workspace, signal_number)
    assert_edits_restored(workspace)
    assert not list(workspace.directory.glob(".work/train_xe*"))


@pytest.mark.slow
def test_after_a_killed_ablation_nothing_runs_until_the_edits_are_restored(workspace):
    interrupt_ablation(workspace, signal.SIGKILL)
    remedy = "git checkout --force main && git stash pop --index"
    for command in ("dualcap doctor", "dualcap ablate dcct", "dvc repro"):
        assert remedy in workspace.run(*command.split(), fails=True)
    workspace.run("sh", "-c", remedy)
    assert_edits_restored(workspace)
