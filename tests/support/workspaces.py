"""Run dualcap, dvc and git as subprocesses in a workspace."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

STAGES = [
    "inputs",
    "download",
    "data_version",
    "catalog",
    "grids",
    "regions",
    "vocab",
    "train_xe@1",
    "train_scst@1",
    "predict",
    "evaluate",
    "report",
    "test2014",
]


class Workspace:
    """A directory, and the environment variables `env` of the commands that run in it."""

    def __init__(self, directory):
        self.directory = Path(directory)
        bin_directory = Path(sys.executable).parent
        self.env = os.environ | {"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
        self.env["DUALCAP_DEVICE"] = "cpu"
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}

    def init(self, *options):
        """Run `dualcap init` with `options`, and return self."""
        self.run("dualcap", "init", self.directory, *options, cwd=self.directory.parent)
        return self

    def run(self, *command, fails=False, cwd=None):
        """Run `command`, assert that it fails if and only if `fails`, and return all its output."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.directory,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(result.returncode) == fails, result.stdout
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout

    def read_stdout(self, *command, cwd=None):
        """Run `command`, and return its stdout."""
        arguments = list(map(str, command))
        return subprocess.check_output(
            arguments, cwd=cwd or self.directory, env=self.env, text=True
        )

    def run_repro(self, *options):
        """Run `dvc repro`, and return the stages that ran. The output is kept as `log`."""
        self.log = self.run("dvc", "repro", *options)
        return re.findall(r"Running stage '(.+)'", self.log)

    def set_param(self, name, value):
        """Set the param with the dotted `name`, adding any section that params.yaml omits."""
        yaml = YAML()
        document = yaml.load(self.directory / "params.yaml")
        section = document
        *parents, key = name.split(".")
        for parent in parents:
            section = section.setdefault(parent, {})
        section[key] = value
        yaml.dump(document, self.directory / "params.yaml")

    def shorten_training(self, **overrides):
        """Limit each phase to one epoch, omit the Java metrics, and apply `overrides`."""
        one_epoch = {"xe.max_epochs": 1, "xe.captions_per_image": None, "scst.max_epochs": 1}
        fast_scoring = {"scst.max_words": 4, "evaluate.metrics": ["bleu", "rouge", "cider"]}
        for name, value in (one_epoch | fast_scoring | overrides).items():
            self.set_param(name, value)

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--message", "A run")

    def read_json(self, path):
        return json.loads((self.directory / path).read_text())

    def read_outputs(self):
        """Return the content of every file in data/, metrics/ and plots/, by relative path."""
        return {
            str(path.relative_to(self.directory)): path.read_bytes()
            for directory in ("data", "metrics", "plots")
            for path in (self.directory / directory).rglob("*")
            if path.is_file()
        }
