"""Vocabularies, and corpora of encoded captions."""

import pytest

from pipeline.common.errors import DualcapError
from pipeline.text.corpus import Corpus, group_by_image
from pipeline.text.vocabulary import EOS, PAD, Vocabulary


def test_out_of_vocabulary_words_get_distinct_ids():
    vocabulary = Vocabulary.build([["b", "a", "a", "rare"], ["b", "a"]], min_count=2)
    assert vocabulary.words == ["a", "b"]
    assert vocabulary.encode([["a", "rare", "<unk>"], ["rare"]]) == [[4, 6, 7], [6]]
    assert vocabulary.decode([5, 4, EOS, PAD]) == "b a"


def test_empty_vocabulary_error_names_the_param():
    with pytest.raises(DualcapError, match=r"vocab\.min_count"):
        Vocabulary.build([["a"]], min_count=2)


def test_saved_corpus_pads_groups_of_captions(tmp_path):
    Corpus.save(group_by_image("xyx", [[4, 5], [7, 8, 9], [6]]), tmp_path / "train.parquet")
    corpus = Corpus.load(tmp_path / "train.parquet").append_end_token()
    assert corpus.image_ids == ["x", "y"]
    groups = [corpus.get_caption_indices(1), corpus.get_caption_indices(0)]
    assert corpus.pad_captions(groups).tolist() == [
        [[7, 8, 9, EOS], [PAD] * 4],
        [[4, 5, EOS, PAD], [6, EOS, PAD, PAD]],
    ]
