"""CLIPScore and RefCLIPScore, and the matching of ids to image files."""

import json

import pytest

from pipeline.common.errors import DualcapError
from pipeline.evaluation.image_files import find_images
from pipeline.evaluation.metrics import clipscore
from pipeline.evaluation.results import ReferenceSet
from pipeline.evaluation.scoring import (
    EvaluationSet,
    build_signatures,
    compute_scores,
    compute_statistics,
)
from tests.support.in_process import InProcessWorkspace
from tests.support.tiny_clip import encode_with_open_clip, write_images

REFERENCES = {"a": ["A red ball.", "A toy"], "b": ["Two cats"], "c": ["Rain", "A wet road"]}
SYSTEMS = [
    EvaluationSet({"a": "a ball", "b": "", "c": "Rain"}, REFERENCES),
    EvaluationSet({"c": "a road at night", "a": "a ball"}, REFERENCES),
]


def test_scores_follow_the_definition(tiny_clip, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(clipscore, "IMAGES_PER_CHUNK", 2)
    images = write_images(tmp_path / "images", "abc")
    results = compute_statistics(SYSTEMS, ["clipscore"], "ptb", images=images)
    assert capsys.readouterr().err == "Embedding 3 of 3 distinct images with CLIP.\n"
    for system, statistics in zip(SYSTEMS, results, strict=True):
        scores = compute_scores(statistics)
        for row, (image_id, caption) in enumerate(system.captions.items()):
            texts = [caption, *REFERENCES[image_id]]
            image, embeddings = encode_with_open_clip(images.load_image(image_id), texts)
            score = 2.5 * image @ embeddings[0]
            cosine = max(embeddings[1:] @ embeddings[0])
            assert scores["CLIPScore"][row] == pytest.approx(100 * score, abs=1e-3)
            expected = 200 * score * cosine / (score + cosine)
            assert scores["RefCLIPScore"][row] == pytest.approx(expected, abs=1e-3)


def test_signature_covers_the_image_files(tmp_path):
    first, second = (
        build_signatures(SYSTEMS[0], ["clipscore", "bleu"], "ptb", images=images)
        for images in (
            write_images(tmp_path / image_ids, image_ids) for image_ids in ("abc", "cba")
        )
    )
    assert first["bleu"] == second["bleu"]
    assert first["clipscore"] != second["clipscore"]


@pytest.mark.parametrize(
    ("files_by_id", "expected"),
    [({}, "val/COCO_val2014_000000000042.jpg"), ({"42": "cat.png"}, "val/cat.png")],
)
def test_image_is_found_by_file_name_or_else_by_id(tmp_path, files_by_id, expected):
    (tmp_path / "val").mkdir()
    for name in ("COCO_val2014_000000000042.jpg", "cat.png", "42.txt"):
        (tmp_path / "val" / name).touch()
    evaluation_set = EvaluationSet({"42": "a cat"}, ReferenceSet({"42": ["cat"]}, files_by_id))
    assert find_images(tmp_path, [evaluation_set]).files == {"42": expected}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png", "b.txt"], r"2 of the 3 images are not in .*:\s+b\s+c"),
        (["a.png", "a.jpg", "b.png", "c.png"], r"1 images match several.*\s+a: a\.jpg, a\.png"),
    ],
)
def test_missing_and_ambiguous_images_are_named(tmp_path, files, message):
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(DualcapError, match=message):
        find_images(tmp_path, SYSTEMS)


@pytest.mark.weights
@pytest.mark.parametrize(("name", "expected"), [("good", [85.84, 84.50]), ("bad", [71.53, 72.53])])
def test_scores_equal_the_published_values(real_data, tmp_path, monkeypatch, name, expected):
    monkeypatch.setenv("DUALCAP_CACHE", str(tmp_path / "cache"))
    directory = real_data / "clipscore"
    files = [directory / "refs.json", directory / f"{name}_captions.json"]
    options = ["--metrics", "clipscore", "--images", directory / "images", "--json"]
    scores = json.loads(InProcessWorkspace(tmp_path).run_dualcap("score", *files, *options).stdout)
    assert [scores["CLIPScore"], scores["RefCLIPScore"]] == pytest.approx(expected, abs=0.1)
