"""`python -m benchmarks.coco`. See docs/results.md."""

from pathlib import Path

from stages.common import command
from stages.common.yaml_io import read_yaml

from ..scores.table import ResultsTable

ROWS = read_yaml(Path(__file__).with_name("rows.yaml"))
RESULTS = Path(__file__).parents[1] / "results" / "coco.json"

if __name__ == "__main__":
    command.run_command(ResultsTable(ROWS, "dataset_coco.json", RESULTS).run_rows)
