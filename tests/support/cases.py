"""The input files in tests/cases, and their expected results."""

import json
from pathlib import Path

CASE_DIRECTORY = Path(__file__).parents[1] / "cases"
CASES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(CASE_DIRECTORY.glob("*/case.json"))
}


def load_expected(name):
    return json.loads((CASE_DIRECTORY / name / "expected.json").read_text(encoding="utf-8"))
