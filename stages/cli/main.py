"""The `dualcap` command line. Each command imports its modules lazily, so --help is fast."""

from ..common.command import create_app, run_app
from .commands import comparison, inference, scoring, workspaces

app = create_app("Train image captioners on grid and region features. `dvc repro` runs the stages.")
for group in (workspaces, inference, scoring, comparison):
    app.add_typer(group.app)


def main() -> None:
    run_app(app, "dualcap")
