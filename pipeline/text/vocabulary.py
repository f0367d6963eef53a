"""The mapping between words and token ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from ..common.errors import DualcapError
from ..common.files import read_json, write_json
from .tokenizers import join_tokens, tokenize_unicode

PAD, BOS, EOS, UNK = range(4)
SPECIAL_TOKENS = ["<pad>", "<bos>", "<eos>", "<unk>"]
VOCABULARY_FILENAME = "vocabulary.json"


class Vocabulary:
    def __init__(self, words: Sequence[str], tokenizer: str | None = None) -> None:
        """`words` get the ids after `SPECIAL_TOKENS`. `tokenizer` is its name, if recorded."""
        self.tokenizer = tokenizer
        self.words = list(words)
        self._tokens = [*SPECIAL_TOKENS, *words]

    def __len__(self) -> int:
        return len(self._tokens)

    @classmethod
    def build(
        cls, captions: Iterable[Sequence[str]], min_count: int, known: Sequence[str] = ()
    ) -> Self:
        """Build a vocabulary of the words that occur at least `min_count` times in `captions`.

        The `known` words of a base model keep their ids. New ones follow, by descending count.
        """
        counts = Counter(word for caption in captions for word in caption)
        new_words = {word for word, count in counts.items() if count >= min_count} - set(known)
        if not new_words and not known:
            raise DualcapError(
                f"No word occurs {min_count} times in the training captions. Lower vocab.min_count."
            )
        return cls([*known, *sorted(new_words, key=lambda word: (-counts[word], word))])

    def encode(self, captions: Iterable[Sequence[str]]) -> list[list[int]]:
        """Return the token ids of tokenized `captions`.

        Each out-of-vocabulary word gets its own id, `len(self)` or higher, so that CIDEr does not
        match it with another such word.
        """
        ids = {word: index for index, word in enumerate(self.words, len(SPECIAL_TOKENS))}
        return [
            [ids.setdefault(word, len(SPECIAL_TOKENS) + len(ids)) for word in caption]
            for caption in captions
        ]

    def decode(self, token_ids: Iterable[int]) -> str:
        """Return the text of `token_ids`, without PAD and EOS."""
        tokens = (self._tokens[index] for index in token_ids if index not in (PAD, EOS))
        return join_tokens(tokens, self.tokenizer)

    def split_caption(self, caption: str) -> list[str]:
        """Return the tokens that `decode` joined into `caption`."""
        return tokenize_unicode(caption) if self.tokenizer == "unicode" else caption.split(" ")

    def save(self, directory: Path) -> None:
        """Write the words to `VOCABULARY_FILENAME` in `directory`."""
        write_json(directory / VOCABULARY_FILENAME, self.words)

    @classmethod
    def load(cls, directory: Path, tokenizer: str | None = None) -> Self:
        """Read the vocabulary that `save` wrote to `directory`."""
        return cls(read_json(directory / VOCABULARY_FILENAME), tokenizer)
