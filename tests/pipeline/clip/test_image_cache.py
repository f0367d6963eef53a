"""Each distinct image is embedded once."""

import shutil

import pytest
import torch
from numpy.testing import assert_array_equal

from pipeline.clip import image_cache
from pipeline.clip.encoder import ClipEncoder
from pipeline.clip.image_cache import load_image_embeddings
from pipeline.common.errors import DualcapError
from tests.support.tiny_clip import create_noise_image, write_images


@pytest.fixture
def encoder(tiny_clip):
    return ClipEncoder(torch.device("cpu"))


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path / "images", "abc")


def test_cached_embeddings_equal_new_ones_and_need_no_files(encoder, images, tmp_path, capsys):
    expected = load_image_embeddings(encoder, images, "abca")
    shutil.rmtree(tmp_path / "cache")
    load_image_embeddings(encoder, images, "b")
    (tmp_path / "images/b.png").unlink()
    assert_array_equal(load_image_embeddings(encoder, images, "cab"), expected[[2, 0, 1]])
    counts = [line.split(" distinct")[0] for line in capsys.readouterr().err.splitlines()]
    assert counts == ["Embedding 3 of 3", "Embedding 1 of 1", "Embedding 2 of 3"]


def test_failed_run_keeps_its_finished_chunks(encoder, images, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(image_cache, "CHUNK_SIZE", 1)
    last_path = tmp_path / f"images/{max('abc', key=images.hashes.get)}.png"
    last_path.rename(tmp_path / "moved")
    with pytest.raises(DualcapError, match=f"Cannot read the image {last_path.name}"):
        load_image_embeddings(encoder, images, "abc")
    (tmp_path / "moved").rename(last_path)
    load_image_embeddings(encoder, images, "abc")
    assert "Embedding 1 of 3" in capsys.readouterr().err


def test_changed_file_is_not_cached_under_its_old_hash(encoder, images, tmp_path):
    create_noise_image(seed=9).save(tmp_path / "images/a.png")
    with pytest.raises(DualcapError, match=r"a\.png has changed"):
        load_image_embeddings(encoder, images, "a")


def test_edit_to_the_embedding_code_embeds_again(encoder, images, monkeypatch, capsys):
    load_image_embeddings(encoder, images, "a")
    monkeypatch.setattr(image_cache, "hash_code", lambda _: "edited")
    load_image_embeddings(encoder, images, "a")
    assert capsys.readouterr().err.count("Embedding 1 of 1") == 2


def test_corrupt_cache_is_named(encoder, images, tmp_path):
    load_image_embeddings(encoder, images, "a")
    [path] = (tmp_path / "cache/clip").iterdir()
    path.write_bytes(b"corrupt" * 100)
    with pytest.raises(DualcapError, match=f"{path.name}.*Delete it"):
        load_image_embeddings(encoder, images, "a")
