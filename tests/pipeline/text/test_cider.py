"""The vectorized CIDEr-D scorer, against pycocoevalcap."""

import json
import random
from collections import defaultdict

import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider

from pipeline.text.cider import CiderScorer
from pipeline.text.corpus import Corpus
from pipeline.text.vocabulary import PAD, SPECIAL_TOKENS, UNK

FIRST_WORD_ID = len(SPECIAL_TOKENS)


def score_with_pycocoevalcap(references, captions):
    def join_ids(token_ids):
        return " ".join(map(str, token_ids))

    reference_texts = {key: list(map(join_ids, group)) for key, group in references.items()}
    results = {key: [join_ids(caption)] for key, caption in zip(references, captions, strict=True)}
    return Cider().compute_score(reference_texts, results)[1]


def pad_captions(captions):
    length = max(map(len, captions)) + 1
    return np.array([caption + [PAD] * (length - len(caption)) for caption in captions])


@pytest.mark.parametrize("seed", range(12))
def test_scores_equal_pycocoevalcap_on_random_captions(seed):
    rng = random.Random(seed)
    word_ids = range(FIRST_WORD_ID, FIRST_WORD_ID + rng.choice([2, 6, 40]))
    max_length = rng.choice([2, 8, 25])

    def generate_captions(count):
        return [rng.choices(word_ids, k=rng.randint(0, max_length)) for _ in range(count)]

    references = {str(index): generate_captions(rng.randint(1, 7)) for index in range(20)}
    beams = [generate_captions(20) for _ in range(3)]
    expected = np.stack([score_with_pycocoevalcap(references, beam) for beam in beams], axis=1)
    captions = pad_captions([caption for beam in beams for caption in beam])
    captions = captions.reshape(3, 20, -1).swapaxes(0, 1)
    indices = np.array([7, 3, 3, 19, 0])  # a batch uses the whole corpus's document frequencies
    actual = CiderScorer(Corpus.from_dict(references)).score(indices, captions[indices])
    np.testing.assert_allclose(actual, expected[indices], rtol=0, atol=1e-6)


def test_scores_equal_pycocoevalcap_on_real_captions(real_data):
    token_ids = defaultdict(lambda: FIRST_WORD_ID + len(token_ids))

    def encode_caption(row):
        return [token_ids[word] for word in row["caption"].split()]

    results = json.loads((real_data / "fakecap/predictions.json").read_text())
    captions = {str(row["image_id"]): encode_caption(row) for row in results}
    references = {image_id: [] for image_id in captions}
    for row in json.loads((real_data / "fakecap/references.json").read_text())["annotations"]:
        if str(row["image_id"]) in references:
            references[str(row["image_id"])].append(encode_caption(row))
    scorer = CiderScorer(Corpus.from_dict(references))
    actual = scorer.score(np.arange(1000), pad_captions(captions.values())[:, None])
    expected = score_with_pycocoevalcap(references, captions.values())
    np.testing.assert_allclose(actual[:, 0], expected, rtol=0, atol=1e-6)


def test_out_of_vocabulary_id_matches_only_itself():
    scorer = CiderScorer(Corpus.from_dict({"0": [[6]], "1": [[7]]}))
    assert scorer.score(np.array([0]), np.array([[[UNK], [7], [6]]])).tolist() == [[0, 0, 2.5]]
