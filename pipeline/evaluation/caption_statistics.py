"""Descriptive statistics of captions: length, vocabulary size, novelty and dangling endings."""

from collections.abc import Collection, Iterable

from ..text.tokenizers import TOKENIZERS

# No English caption should end with one of these. A reward without the end token favors them.
DANGLING_WORDS = frozenset(
    ["a", "an", "the", "and", "or", "of", "with", "in", "on", "at", "to", "its"]
)


def normalize_captions(captions: Iterable[str], tokenizer: str) -> set[str]:
    """Return the distinct captions, each as tokens joined by spaces."""
    return {" ".join(TOKENIZERS[tokenizer](caption)) for caption in captions}


def compute_caption_statistics(
    captions: Iterable[str], tokenizer: str, training_captions: Collection[str] | None = None
) -> dict[str, float]:
    """Describe raw `captions`. `training_captions`, from `normalize_captions`, adds novelty."""
    token_lists = list(map(TOKENIZERS[tokenizer], captions))
    percent_per_caption = 100 / len(token_lists)
    dangling_count = sum(not DANGLING_WORDS.isdisjoint(tokens[-1:]) for tokens in token_lists)
    statistics = {
        "mean_words": sum(map(len, token_lists)) / len(token_lists),
        "distinct_words": len({token for tokens in token_lists for token in tokens}),
        "dangling_percent": percent_per_caption * dangling_count,
    }
    if training_captions is not None:
        novel_count = sum(" ".join(tokens) not in training_captions for tokens in token_lists)
        statistics["novel_percent"] = percent_per_caption * novel_count
    return statistics
