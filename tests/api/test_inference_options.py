"""The search options, log-probabilities and image types of `Captioner` and `dualcap caption`."""

import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from dualcap import Captioner, DualcapError
from pipeline.common.device import choose_device
from pipeline.extractors import seeded
from pipeline.models.inputs import FeatureLoader
from pipeline.models.model_io import SavedModel, write_ensemble_manifest
from pipeline.text.vocabulary import EOS, PAD
from tests.support.captioning import MODEL, read_test_predictions
from tests.support.models import compute_log_likelihood


@pytest.fixture(scope="module")
def captioner(tiny_template):
    return Captioner(tiny_template.directory / MODEL)


@pytest.fixture(scope="module")
def paths(tiny_template):
    return [tiny_template.directory / image for image in read_test_predictions(tiny_template)[0]]


def write_ensemble(directory, workspace, phases, search):
    for phase in phases:
        shutil.copytree(workspace.directory / "data/models/seed-1" / phase, directory / phase)
    write_ensemble_manifest(directory, phases, search)


@pytest.mark.parametrize(
    ("phases", "search", "max_words"),
    [
        (["scst"], {}, 20),
        (["scst"], {}, 3),
        (["xe"], {"length_penalty": 1.0, "block_trigrams": True}, 20),
        (["xe"], {"method": "sample", "top_k": 3}, 20),
        (["xe", "scst"], {}, 20),
    ],
)
@torch.no_grad()
def test_log_probs_equal_teacher_forcing(tiny_template, paths, tmp_path, phases, search, max_words):
    write_ensemble(tmp_path, tiny_template, phases, search)
    captioner = Captioner(tmp_path, num_captions=4, max_words=max_words, device="cpu")
    results = captioner(paths, return_log_probs=True)
    image_ids = [path.name for path in paths]
    directories = {name: tiny_template.directory / "data" / name for name in ("regions", "grids")}
    loader = FeatureLoader(directories, image_ids, torch.device("cpu"))
    members = [SavedModel.load(tmp_path / phase, loader) for phase in phases]
    vocabulary = members[0].vocabulary
    captions = [candidate["caption"] for result in results for candidate in result]
    rows = vocabulary.encode(map(vocabulary.split_caption, captions))
    token_ids = torch.tensor([[*row, EOS, *[PAD] * max_words][:max_words] for row in rows])
    expected = sum(
        compute_log_likelihood(
            model, model.encode(loader.load_batch(image_ids)), token_ids.view(6, 4, -1)
        )
        for model in (member.model.eval() for member in members)
    ) / len(members)
    actual = torch.tensor([[candidate["log_prob"] for candidate in result] for result in results])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_result_types_and_call_options(captioner, paths, tiny_template):
    assert captioner(paths) == read_test_predictions(tiny_template)[1]
    candidates = captioner(paths[0], num_captions=5, return_log_probs=True)
    captions = [candidate["caption"] for candidate in candidates]
    log_probs = [candidate["log_prob"] for candidate in candidates]
    assert len(set(captions)) == 5
    assert log_probs == sorted(log_probs, reverse=True)
    assert captioner(paths[0], num_captions=5) == captions
    assert captioner(paths[:1], beam_size=5, num_captions=1) == [captions[:1]]
    assert captioner(paths[0], beam_size=5) == captions[0]
    wide_captioner = Captioner(tiny_template.directory / MODEL, beam_size=5, max_words=1)
    assert len(wide_captioner(paths[0]).split()) == 1
    assert wide_captioner(paths[0], max_words=20) == captions[0]
    one_word_captions = captioner(paths[0], num_captions=500, max_words=1)
    vocabulary = tiny_template.read_json(f"{MODEL}/seed-1/vocabulary.json")
    assert sorted(one_word_captions) == sorted(vocabulary)


def test_sampling_model_draws_samples_unless_beam_size_is_set(
    captioner, tiny_template, paths, tmp_path
):
    write_ensemble(tmp_path, tiny_template, ["scst"], {"method": "sample", "top_p": 0.9})
    sampler = Captioner(tmp_path)
    samples = sampler(paths, num_captions=3)
    assert [captions[0] for captions in samples] == sampler(paths)
    assert any(len(set(captions)) > 1 for captions in samples)
    assert sampler(paths, beam_size=3) == captioner(paths, beam_size=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 0}, "beam_size is 0"),
        ({"max_words": 2.5}, "max_words is 2.5"),
        ({"num_captions": -1}, "num_captions is -1"),
        ({"beam_size": 2, "num_captions": 3}, r"num_captions \(3\) must be .* beam_size \(2\)"),
        ({"device": "cuda:99"}, "^device is 'cuda:99'; this machine has"),
    ],
)
def test_invalid_option_is_named(tiny_template, options, message):
    with pytest.raises(DualcapError, match=message):
        Captioner(tiny_template.directory / MODEL, **options)


def test_device_overrides_the_environment_for_extractors_too(tiny_template, monkeypatch):
    devices = []
    initialize = seeded.RandomProjectionExtractor.__init__

    def record_device(extractor, params):
        devices.append(choose_device())
        initialize(extractor, params)

    monkeypatch.setattr(seeded.RandomProjectionExtractor, "__init__", record_device)
    monkeypatch.setenv("DUALCAP_DEVICE", "cuda:99")
    Captioner(tiny_template.directory / MODEL, device=torch.device("cpu"))
    assert devices == [torch.device("cpu")] * 2
    with pytest.raises(DualcapError, match="DUALCAP_DEVICE is 'cuda:99'"):
        choose_device()


def test_every_image_type_gives_the_same_result(captioner, paths):
    def run(images):
        return captioner(images, return_log_probs=True)

    image = Image.open(paths[0])
    content = paths[0].read_bytes()
    expected = run(paths[0])
    assert expected != run(paths[1])
    arrays = [np.array(image), np.array(image.convert("RGBA")), np.asfortranarray(image)]
    for value in [image, content, bytearray(content), memoryview(content), *arrays]:
        assert run(value) == expected
    gray = image.convert("L")
    assert run(np.array(gray)) == run(np.array(gray)[..., None]) == run(gray)
    assert run([content, arrays[0]]) == run([paths[0], image])
    assert run(np.array(list(map(str, paths)))) == run(np.array(paths)) == run(paths)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "dtype uint8 .* not float64"),
        (np.zeros((3, 8, 8), "uint8"), r"not \[3, 8, 8\].*transpose"),
        (np.zeros((3, 8, 4), "uint8"), "first axis could be the channels"),
        (np.zeros((2, 8, 8, 3), "uint8"), r"pass list\(array\)"),
        (np.zeros(100, "uint8"), r"not \[100\]"),
        (np.zeros((0, 8, 3), "uint8"), "8x0 pixels is empty"),
        (b"dog.jpg", "An image of 7 bytes: not an image"),
        (io.BytesIO(b"a\nb"), "not BytesIO"),
        (torch.zeros(3, 8, 8), "not Tensor"),
        (None, "not NoneType"),
    ],
)
def test_ambiguous_or_invalid_image_is_rejected(captioner, image, message):
    with pytest.raises(DualcapError, match=message):
        captioner(image)


def test_command_prints_candidates_that_score_accepts(captioner, paths, tiny_template, tmp_path):
    def run_caption(*options):
        return tiny_template.run_dualcap("caption", *paths, "--model", MODEL, *options).stdout

    def run_score(text):
        (tmp_path / "results.json").write_text(text)
        files = ["data/catalog/captions.parquet", tmp_path / "results.json"]
        return tiny_template.run_dualcap("score", *files, "--metrics", "cider", "--json").stdout

    expected = captioner(paths, num_captions=2, return_log_probs=True)
    plain_output = run_caption("--json")
    output = run_caption("--json", "--num-captions", 2, "--device", "cpu")
    assert json.loads(output) == [
        row | {"candidates": candidates}
        for row, candidates in zip(json.loads(plain_output), expected, strict=True)
    ]
    assert "candidates" not in plain_output
    assert run_score(output) == run_score(plain_output)
    assert run_score(run_caption("--json", "--log-probs")) == run_score(plain_output)
    assert run_caption("--num-captions", 2, "--log-probs").splitlines() == [
        f"{path}\t{candidate['caption']}\t{candidate['log_prob']:.4f}"
        for path, candidates in zip(paths, expected, strict=True)
        for candidate in candidates
    ]
