"""Which edits to the code change the shard cache key."""

from types import SimpleNamespace

import pandas as pd
import pytest

from pipeline.features.config import FeatureConfig

CODE = "EDITED = True"


def compute_key(library, name):
    """Return the key of the extractor `name`, without loading its weights."""
    extractor = SimpleNamespace(
        params=SimpleNamespace(extractor=name), feature_config=FeatureConfig(extractor=name)
    )
    sources = library.import_module("extractors.common.sources")
    images = pd.DataFrame(columns=["file", "sha256"])
    return sources.create_extractor_source(extractor, images, None).key


def append_text(library, module, text):
    path = library.directory / f"{module}.py"
    path.write_text(f"{path.read_text()}\n{text}\n")


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("clip", "extractors/clip"),
        ("clip", "extractors/common/backbone"),
        ("clip", "extractors/common/batching"),
        ("clip", "extractors/common/params"),
        ("clip", "images/decoding"),
        ("clip", "common/precision"),
        ("clip", "features/shards"),
        ("detr", "extractors/common/pixels"),
        ("vinvl", "extractors/vinvl/boxes"),
        ("vinvl", "extractors/common/pickles"),
        ("detectron2", "extractors/detectron2/config"),
    ],
)
def test_key_changes_with_code_that_computes_features(library, name, module):
    previous_key = compute_key(library, name)
    append_text(library, module, CODE)
    assert compute_key(library, name) != previous_key


def test_key_ignores_comments_other_extractors_checks_and_model_code(library):
    previous_key = compute_key(library, "clip")
    append_text(library, "extractors/clip", '# A comment.\n"""A docstring."""')
    for module in [
        "extractors/detr",
        "extractors/timm",
        "extractors/vinvl/params",
        "extractors/detectron2/params",
        "extractors/importers/importer",
        "extractors/common/availability",
        "extractors/common/preflight",
        "extractors/common/restore",
        "features/reader",
        "common/extensions",
        "models/decoder",
    ]:
        append_text(library, module, CODE)
    assert compute_key(library, "clip") == previous_key
