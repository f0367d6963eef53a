"""Initialization from a base model."""

import pytest
import torch

from pipeline.common.errors import DualcapError
from pipeline.models.model_io import SavedModel
from pipeline.text.vocabulary import Vocabulary
from pipeline.training.initialization import load_pretrained_weights
from tests.support.models import create_toy_model


def create_saved_model(vocabulary, **options):
    model = create_toy_model(vocabulary_size=len(vocabulary), **options)
    return SavedModel(model, vocabulary, {}, [])


@pytest.mark.parametrize("tie_words", [False, True])
def test_pretrained_weights_are_copied_and_added_words_keep_their_initial_rows(tie_words):
    base = create_saved_model(Vocabulary(["b", "a"]), seed=1, tie_words=tie_words)
    base.training.append({"phase": "xe"})
    vocabulary = Vocabulary.build([["c", "a", "c", "d"]], 2, base.vocabulary.words)
    assert vocabulary.words == ["b", "a", "c"]
    target = create_saved_model(vocabulary, seed=2, tie_words=tie_words)
    initial_row = target.model.decoder.embedding.weight[-1].clone()
    load_pretrained_weights(target, base)
    actual = target.model.state_dict()
    for key, expected in base.model.state_dict().items():
        assert torch.equal(actual[key][: len(expected)], expected)
    assert torch.equal(actual["decoder.embedding.weight"][-1], initial_row)
    assert target.training == base.training


def test_pretrained_weights_require_the_base_vocabulary_as_a_prefix():
    base = create_saved_model(Vocabulary(["b", "a"]))
    with pytest.raises(DualcapError, match="does not start with the 2 words"):
        load_pretrained_weights(create_saved_model(Vocabulary(["a", "b", "c"])), base)
