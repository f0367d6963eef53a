"""dvc.yaml's deps and params match the code, and imports point one way."""

import re
from contextlib import chdir

import pytest

from pipeline.config import PipelineParams
from stages.common.dvc_yaml import list_path_params, read_stages
from tests.support.imports import ROOT, list_import_closure, list_imports, list_source_files

with chdir(ROOT):
    STAGES = read_stages()
STAGES_WITH_SECTIONS = [name for name in STAGES if name not in ("inputs", "data_version")]
EXTENSION_PACKAGES = {
    "train_scst": "pipeline/training/rewards",
    "evaluate": "pipeline/evaluation/metrics",
}
"""A stage imports these packages' modules by name."""
ALLOWED_IMPORTS = {
    "common": set(),
    "text": {"common"},
    "images": {"common"},
    "datasets": {"common", "images"},
    "clip": {"common", "images"},
    "features": {"common"},
    "extractors": {"common", "images", "datasets", "features"},
    "models": {"common", "text", "features"},
    "generation": {"common", "text", "features", "models"},
    "training": {"common", "text", "images", "clip", "features", "models", "generation"},
    "evaluation": {"common", "text", "images", "clip", "datasets"},
    "report": {"common", "features", "models", "generation"},
    "preflight": {
        "config.py",
        "common",
        "text",
        "images",
        "datasets",
        "features",
        "extractors",
        "models",
        "evaluation",
    },
}


def test_dvc_yaml_is_under_160_lines():
    assert len((ROOT / "dvc.yaml").read_text().splitlines()) < 160


@pytest.mark.parametrize("name", STAGES)
def test_code_deps_are_the_packages_that_a_stage_imports(name):
    assert STAGES[name]["cmd"].startswith(f"python -m stages.{name}")
    code_deps = [dep for dep in STAGES[name]["deps"] if dep.startswith(("stages/", "pipeline/"))]
    roots = [f"stages/{name}.py"]
    if name in EXTENSION_PACKAGES:
        roots += list_source_files(EXTENSION_PACKAGES[name])
    assert set(code_deps) == {
        "/".join(file.split("/")[:2]) for root in roots for file in list_import_closure(root)
    }


@pytest.mark.parametrize("name", STAGES_WITH_SECTIONS)
def test_params_are_exactly_the_sections_that_a_stage_reads(name):
    source = "".join((ROOT / file).read_text() for file in list_import_closure(f"stages/{name}.py"))
    sections = re.findall(r'stage\.get_(?:params|value)\("(\w+)"', source)
    assert set(sections) == set(STAGES[name]["params"])


def test_every_params_section_is_tracked_by_a_stage():
    sections = {section for name in STAGES_WITH_SECTIONS for section in STAGES[name]["params"]}
    assert sections == set(PipelineParams.model_fields)


def test_inputs_stage_reruns_for_every_path_param():
    assert sorted(STAGES["inputs"]["params"]) == list_path_params(STAGES)


def test_init_files_are_empty():
    files = [*ROOT.glob("pipeline/**/__init__.py"), *ROOT.glob("stages/**/__init__.py")]
    assert {file.read_text() for file in files} == {""}


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_imports_point_one_way(package):
    for file in list_source_files(f"pipeline/{package}"):
        imported_packages = {path.split("/")[1] for path in list_imports(file)}
        assert imported_packages <= {package, *ALLOWED_IMPORTS[package]}, file


def test_library_imports_are_relative_and_exclude_its_callers():
    """The library also loads as dualcap.pipeline, where absolute imports of it would fail."""
    pattern = re.compile(r"^\s*(from|import) (pipeline|stages|dualcap|typer|dvc)", re.MULTILINE)
    files = list_source_files("pipeline")
    assert [file for file in files if pattern.search((ROOT / file).read_text())] == []
