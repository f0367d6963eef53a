"""Choose the preset for a user's own images."""

from collections.abc import Sequence
from typing import Any

from pipeline.common.pretrained import get_bundled_directory
from pipeline.text.tokenizers import TOKENIZERS, lacks_word_spacing
from pipeline.text.vocabulary import Vocabulary

MIN_VOCABULARY_COVERAGE = 0.5
MAX_SAMPLED_CAPTIONS = 2000


def choose_preset(captions: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return `finetune` for English captions and `siglip2` for others, and print the reason.

    Captions count as English if the pretrained vocabulary covers enough of their tokens. The
    second value contains the params that the language needs.
    """
    sample = captions[:: len(captions) // MAX_SAMPLED_CAPTIONS + 1]
    tokenized = [TOKENIZERS["ptb"](caption) for caption in sample]
    tokens = [token for caption in tokenized for token in caption]
    vocabulary = set(Vocabulary.load(get_bundled_directory()).words)
    coverage = sum(token in vocabulary for token in tokens) / max(1, len(tokens))
    reason = f"the pretrained English vocabulary covers {coverage:.0%} of the captions' tokens"
    if coverage >= MIN_VOCABULARY_COVERAGE:
        print(f"Chose the finetune preset: {reason}, so training starts from that model.")
        return "finetune", {}
    print(f"Chose the siglip2 preset, which trains from scratch: {reason}.")
    if lacks_word_spacing(tokenized):
        print("Chose the unicode tokenizer: the captions have no spaces between their words.")
        return "siglip2", {"tokenizer": "unicode"}
    return "siglip2", {}
