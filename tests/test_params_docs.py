"""docs/params.md and params.yaml are generated from the schemas."""

from docs.params import PAGE_PATH, PARAMS_PATH, render_page, render_params_file
from pipeline.config import PipelineParams, iterate_fields
from stages.common.yaml_io import read_yaml


def test_every_section_and_param_has_a_description():
    descriptions = {".".join(path): field.description for path, field in iterate_fields()}
    assert {"seeds", "download.demo.seed", "model.dcfe.sampling_factor"} <= descriptions.keys()
    assert [name for name, description in descriptions.items() if not description] == []


def test_generated_files_are_current():
    assert PAGE_PATH.read_text(encoding="utf-8") == render_page(), "run `python -m docs.params`"
    assert PARAMS_PATH.read_text(encoding="utf-8") == render_params_file()


def test_params_yaml_holds_every_default():
    assert read_yaml(PARAMS_PATH) == PipelineParams().model_dump()
