"""Everything that an extension reads reaches its cache key and its stored model."""

import pytest
import torch

from pipeline.common.modules import hash_code
from tests.support.models import TOY_PARAMS

MODULES = {
    "models/encoders/derived.py": "from .dcfe import Encoder as Base\nclass Encoder(Base): pass",
    "models/encoders/nested/encoder.py": "from ..base import Encoder",
    "models/encoders/nested/params.py": (
        "from ....common.schema import BaseParams\n"
        "class Params(BaseParams): kernel: tuple[int, int] = (3, 3)"
    ),
    "models/fusions/strict.py": (
        "from ...common.schema import BaseParams\nfrom .cascade import Fusion\n"
        "class Params(BaseParams): size: int"
    ),
    "extractors/borrower.py": (
        "from .common.base import BaseRegionExtractor\n"
        "class RegionExtractor(BaseRegionExtractor):\n"
        "    def extract(self, images): return self.params.vinvl.proposals"
    ),
}


@pytest.fixture(scope="module")
def extended_library(library):
    for path, source in MODULES.items():
        (library.directory / path).parent.mkdir(exist_ok=True)
        (library.directory / path).write_text(source)
    return library


def create_model_params(library, **values):
    return library.import_module("models.params").ModelParams(**TOY_PARAMS | values)


@pytest.mark.parametrize(
    ("encoder", "section", "values"),
    [("derived", "dcfe", {"sampling_factor": 7}), ("nested", "nested", {"kernel": [1, 5]})],
)
def test_saved_model_restores_each_section_that_its_encoder_reads(
    extended_library, tmp_path, encoder, section, values
):
    params = create_model_params(
        extended_library, encoder=encoder, fusion="cascade", **{section: values}
    )
    saved_model_class = extended_library.import_module("models.model_io").SavedModel
    vocabulary = extended_library.import_module("text.vocabulary").Vocabulary(["a"])
    config = extended_library.import_module("features.config").FeatureConfig(extractor="x", width=4)
    saved_model_class.from_config(params, vocabulary, {"grids": config}).save(tmp_path)
    restored = saved_model_class.from_directory(tmp_path, torch.device("cpu")).model.params
    assert getattr(restored, section) == getattr(params, section)
    assert restored.dump_active().keys() - type(params).model_fields.keys() == {section}


def test_feature_config_records_another_extractors_section_if_it_is_read(extended_library):
    schema = extended_library.import_module("extractors.common.params").RegionParams
    params = schema(extractor="borrower", vinvl={"proposals": 7})
    config = params.create_static_config()
    assert config.to_dict().keys() == {"extractor", "vinvl"}
    assert schema(**params.load_extractor_class().restore_params(config, schema)) == params


def test_param_without_a_default_is_required_only_if_its_extension_is_selected(extended_library):
    assert "strict" not in create_model_params(extended_library).model_dump()
    with pytest.raises(ValueError, match=r"strict\.size\n +Field required"):
        create_model_params(extended_library, fusion="strict")


def test_params_module_of_a_used_subpackage_counts_as_used(extended_library):
    create_model_params(extended_library, encoder="nested")
    extended_library.import_module("models.params").ENCODERS.load_class("nested")
    used_modules = extended_library.import_module("common.extensions").list_used_extension_modules()
    assert any(name.endswith(".nested.params") for name in used_modules)


@pytest.mark.parametrize(
    ("expression", "path", "is_tracked"),
    [
        ("'words.txt'", "words.txt", True),
        ("f'{language}.txt'", "en.txt", True),
        ("directory / 'tables' / name", "tables/nested/a.bin", True),
        ("'words.txt'", "notes.md", False),
        ("'words.txt'", ".words.txt", False),
        ("'other.py'", "other.py", False),
    ],
)
def test_code_hash_covers_the_data_files_that_a_module_names(
    tmp_path, expression, path, is_tracked
):
    module = tmp_path / "module.py"
    module.write_text(f"open({expression})")
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    hashes = set()
    for content in ("1", "2"):
        (tmp_path / path).write_text(content)
        hashes.add(hash_code(module))
    assert len(hashes) == (2 if is_tracked else 1)
