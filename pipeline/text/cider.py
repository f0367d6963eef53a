"""Vectorized CIDEr-D on token ids, equal to pycocoevalcap's.

The references' TF-IDF vectors are computed once. N-grams are identified by 64-bit hashes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .corpus import Corpus, IntArray, expand_ranges
from .vocabulary import PAD

MAX_ORDER = 4
SIGMA = 6.0  # of the Gaussian length penalty

FloatArray = NDArray[np.float64]
HashArray = NDArray[np.uint64]


class CiderScorer:
    """Scores captions against `references`, which also give the document frequencies."""

    def __init__(self, references: Corpus) -> None:
        self._reference_offsets = references.caption_offsets
        self._reference_lengths = np.diff(references.token_offsets)
        self._indexes = [_NgramIndex(references, order) for order in range(1, MAX_ORDER + 1)]

    def score(self, image_indices: IntArray, captions: IntArray, /) -> FloatArray:
        """Return scores [images, captions per image], from 0 to 10 as in pycocoevalcap.

        `image_indices` [images] index the reference corpus. `captions` are token ids
        [images, captions per image, tokens], padded with PAD.
        """
        token_mask = captions != PAD
        token_ids = captions[token_mask]
        lengths = token_mask.sum(axis=2)
        # The arrays below have one row per reference, and one column per caption of its image.
        batch_indices, reference_indices = expand_ranges(
            self._reference_offsets[image_indices], self._reference_offsets[image_indices + 1]
        )
        similarity = sum(
            index.compute_similarity(token_ids, lengths, batch_indices, reference_indices)
            for index in self._indexes
        )
        # pycocoevalcap measures length in bigrams, which matters only for an empty caption.
        reference_lengths = np.maximum(self._reference_lengths[reference_indices, None], 1)
        length_difference = np.maximum(lengths[batch_indices], 1) - reference_lengths
        length_penalty = np.exp(-(length_difference**2) / (2 * SIGMA**2))
        totals = np.zeros(lengths.shape)
        np.add.at(totals, batch_indices, similarity / MAX_ORDER * length_penalty)
        return 10 * totals / np.bincount(batch_indices)[:, None]


class _NgramCounts(NamedTuple):
    """A sparse count matrix, with one entry per distinct n-gram of each sentence."""

    sentence_indices: IntArray
    hashes: HashArray
    counts: IntArray


class _NgramIndex:
    """The references' sparse TF-IDF vectors for n-grams of one order."""

    def __init__(self, references: Corpus, order: int) -> None:
        self._order = order
        lengths = np.diff(references.token_offsets)
        ngrams = _count_ngrams(references.token_ids, lengths, order)
        offsets = references.caption_offsets
        image_by_sentence, _ = expand_ranges(offsets[:-1], offsets[1:])
        # An n-gram's document frequency counts each image once.
        unique_entries, _ = _count_unique(
            _hash_with_owner(ngrams.hashes, image_by_sentence[ngrams.sentence_indices])
        )
        self._unique_hashes, ngram_ids = np.unique(ngrams.hashes, return_inverse=True)
        frequencies = np.bincount(ngram_ids[unique_entries], minlength=len(self._unique_hashes))
        # The last entry is for the n-grams that no reference has.
        self._idf = np.log(len(references.image_ids) / np.append(frequencies, 1))

        weights, self._norms = self._compute_tf_idf(ngrams, ngram_ids, len(lengths))
        # Distinct keys make the default sort stable, and it is faster than kind="stable".
        entry_count = len(ngram_ids)
        entry_order = np.argsort(ngrams.sentence_indices * entry_count + np.arange(entry_count))
        self._hashes = ngrams.hashes[entry_order]
        self._weights = weights[entry_order]
        self._entry_offsets = np.searchsorted(
            ngrams.sentence_indices[entry_order], np.arange(len(lengths) + 1)
        )

    def compute_similarity(
        self,
        token_ids: IntArray,
        lengths: IntArray,
        batch_indices: IntArray,
        reference_indices: IntArray,
    ) -> FloatArray:
        """Return the clipped cosine similarities [references, captions per image].

        `token_ids` are the concatenated captions, with `lengths` [images, captions per image].
        `batch_indices` [references] is the image in `lengths` of each of `reference_indices`.
        """
        captions_per_image = lengths.shape[1]
        ngrams = _count_ngrams(token_ids, lengths.ravel(), self._order)
        # Binary search is faster with sorted keys.
        sorted_hashes, inverse = np.unique(ngrams.hashes, return_inverse=True)
        ngram_ids = _search_sorted(self._unique_hashes, sorted_hashes)[inverse]
        weights, norms = self._compute_tf_idf(ngrams, ngram_ids, lengths.size)

        # One row per distinct (n-gram, image) pair of the captions.
        image_indices, caption_indices = np.divmod(ngrams.sentence_indices, captions_per_image)
        keys, key_indices = np.unique(
            _hash_with_owner(ngrams.hashes, image_indices), return_inverse=True
        )
        caption_weights = np.zeros((len(keys), captions_per_image))
        caption_weights[key_indices, caption_indices] = weights

        rows, entries = expand_ranges(
            self._entry_offsets[reference_indices], self._entry_offsets[reference_indices + 1]
        )
        matches = _search_sorted(keys, _hash_with_owner(self._hashes[entries], batch_indices[rows]))
        is_shared = matches < len(keys)
        reference_weights = self._weights[entries[is_shared], None]
        clipped_weights = np.minimum(caption_weights[matches[is_shared]], reference_weights)
        dot_products = np.zeros((len(reference_indices), captions_per_image))
        np.add.at(dot_products, rows[is_shared], clipped_weights * reference_weights)
        caption_norms = norms.reshape(lengths.shape)[batch_indices]
        norm_products = caption_norms * self._norms[reference_indices, None]
        return dot_products / np.where(norm_products > 0, norm_products, 1)

    def _compute_tf_idf(
        self, ngrams: _NgramCounts, ngram_ids: IntArray, sentence_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return each entry's weight and each sentence's L2 norm. `ngram_ids` index the IDFs."""
        weights = ngrams.counts * self._idf[ngram_ids]
        return weights, np.sqrt(np.bincount(ngrams.sentence_indices, weights**2, sentence_count))


def _count_ngrams(token_ids: IntArray, lengths: IntArray, order: int) -> _NgramCounts:
    """Count the n-grams of the concatenated sentences `token_ids`, which have `lengths`."""
    stops = np.cumsum(lengths)
    starts = stops - lengths
    sentence_indices, positions = expand_ranges(starts, np.maximum(starts, stops - order + 1))
    hashes = np.zeros(len(positions), np.uint64)
    for offset in range(order):
        tokens = token_ids[positions + offset].astype(np.uint64)
        hashes = (hashes + tokens) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    unique_entries, counts = _count_unique(_hash_with_owner(hashes, sentence_indices))
    return _NgramCounts(sentence_indices[unique_entries], hashes[unique_entries], counts)


def _count_unique(keys: HashArray) -> tuple[IntArray, IntArray]:
    """Return an index and the count of each distinct key, without np.unique's slow stable sort."""
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    return order[starts], np.diff(starts, append=len(keys))


def _hash_with_owner(hashes: HashArray, owner_indices: IntArray) -> HashArray:
    """Combine each n-gram's hash with the index of the sentence or image that contains it."""
    return hashes + owner_indices.astype(np.uint64) * np.uint64(0xD1342543DE82EF95)


def _search_sorted(table: HashArray, keys: HashArray) -> IntArray:
    """Return each key's index in the sorted `table`, or `len(table)` for an absent key."""
    if not len(table):
        return np.zeros(len(keys), np.int64)
    indices = np.searchsorted(table, keys)
    return np.where(table.take(indices, mode="clip") == keys, indices, len(table))
