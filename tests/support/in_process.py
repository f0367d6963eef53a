"""Run stages and `dualcap` commands in the test's process, without DVC or interpreter startup.

    workspace = InProcessWorkspace(tmp_path / "workspace").init("--preset", "tiny")
    workspace.set_param("xe.max_epochs", 1)
    log = workspace.run_stages(until="vocab")      # inputs, download, ..., vocab
    log = workspace.run_stages("train_xe")         # once for each seed; "train_xe@2" for one seed
    assert "no such param" in workspace.run_stages("train_xe", fails=True)
    scores = json.loads(workspace.run_dualcap("score", "a.json", "b.json", "--json").stdout)

The `tiny_workspace` fixture is a private copy of a workspace in which every stage has run.

The code that runs is this checkout's, not the workspace's copy, so `monkeypatch` applies to it.
Nothing is skipped as up to date, and dvc.lock is not written, so `caption` needs `--model`. A test
of DVC, of signals or of edited workspace code needs the subprocesses of `run` and `run_repro`.
"""

import os
import shutil
from dataclasses import dataclass
from importlib import import_module
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from stages.common.command import create_app, format_error
from stages.common.yaml_io import read_yaml
from tests.support.workspaces import Workspace


@dataclass
class CommandResult:
    stdout: str
    output: str
    """stdout and stderr interleaved, then the `Error: ...` line that a user would see."""


class InProcessWorkspace(Workspace):
    def __init__(self, directory):
        super().__init__(directory)
        self._inherited_env = dict(os.environ)

    def init(self, *options):
        """Run `dualcap init` with `options`, and return self. The output is kept as `log`."""
        self.log = self.run_dualcap(
            "init", self.directory, *options, cwd=self.directory.parent
        ).output
        return self

    def copy_to(self, directory):
        """Copy every file of the workspace to the new `directory`, and return the copy."""
        shutil.copytree(self.directory, directory, symlinks=True)
        return InProcessWorkspace(directory)

    def run_dualcap(self, *arguments, fails=False, cwd=None, stdin=None):
        """Run `dualcap *arguments`, assert that it fails if and only if `fails`, and return it."""
        from stages.cli.main import app

        result, has_failed = self._invoke(app, arguments, cwd, stdin)
        assert has_failed == fails, result.output
        return result

    def run_stages(self, *names, until=None, fails=False):
        """Run the named stages (by default all) in dvc.yaml's order, and return their output.

        `until` names the last stage to run. With `fails`, a stage must fail with an error message;
        the stages after it do not run.
        """
        output = ""
        for stage in self._select_stages(names, until):
            name, _, seed = stage.partition("@")
            app = create_app()
            app.command()(import_module(f"stages.{name}").main)
            result, has_failed = self._invoke(app, ["--seed", seed] if seed else [])
            output += result.output
            if has_failed:
                assert fails, output
                return output
        assert not fails, output
        return output

    def _select_stages(self, names, until):
        seeds = read_yaml(self.directory / "params.yaml")["seeds"]
        definitions = read_yaml(self.directory / "dvc.yaml")["stages"]
        stages_by_name = {}
        for name, definition in definitions.items():
            stages_by_name[name] = (
                [f"{name}@{seed}" for seed in seeds] if "foreach" in definition else [name]
            )
            if name == until:
                break
        assert until is None or until in definitions, f"dvc.yaml has no stage {until}"
        stages = [stage for group in stages_by_name.values() for stage in group]
        # An unknown name raises ValueError in `index`.
        selected = [stage for name in names for stage in stages_by_name.get(name, [name])]
        return sorted(selected, key=stages.index) if names else stages

    def _invoke(self, app, arguments, cwd=None, stdin=None):
        """Return the result and whether the command failed. A bug's exception propagates."""
        overrides = dict(self.env.items() - self._inherited_env.items())
        with pytest.MonkeyPatch.context() as monkeypatch, patch.dict(os.environ, overrides):
            monkeypatch.chdir(cwd or self.directory)
            result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin)
        output = result.output
        if result.exception and not isinstance(result.exception, SystemExit):
            message = format_error(result.exception)
            if message is None:
                print(output)
                raise result.exception
            output += f"Error: {message}\n"
        return CommandResult(result.stdout, output), result.exit_code != 0
