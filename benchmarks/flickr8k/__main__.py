"""`python -m benchmarks.flickr8k`. See docs/results.md."""

from pathlib import Path

from stages.common import command
from stages.common.yaml_io import read_yaml

from ..scores.table import ResultsTable

ROWS = read_yaml(Path(__file__).with_name("rows.yaml"))
RESULTS = Path(__file__).parents[1] / "results" / "flickr8k.json"

if __name__ == "__main__":
    command.run_command(ResultsTable(ROWS, "Flickr8k.token.txt", RESULTS).run_rows)
