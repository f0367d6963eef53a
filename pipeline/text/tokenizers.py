"""The tokenizers that the `tokenizer` param selects."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

import regex

from ..common.errors import DualcapError
from .ptb import tokenize_ptb

Tokenizer = Callable[[str], list[str]]

_UNSPACED_SCRIPTS = "Han Hiragana Katakana Thai Lao Khmer Myanmar Tibetan"
_UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS.split()) + "ー]"
_LETTER = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}][\p{{M}}\u200c\u200d]*)"
_WORD = regex.compile(rf"(?=[\p{{L}}\p{{N}}]){_UNSPACED}\p{{M}}*|{_LETTER}+(?:['-]{_LETTER}+)*")
_CLAUSE = regex.compile(rf"(?:{_UNSPACED}\p{{M}}*+){{7}}")
_INSERTED_SPACE = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) | (?={_UNSPACED})")


def tokenize_unicode(caption: str) -> list[str]:
    """Split into lowercase alphanumeric runs, or into characters in a script without spaces."""
    return _WORD.findall(unicodedata.normalize("NFC", caption).lower().replace("\u2019", "'"))


TOKENIZERS: dict[str, Tokenizer] = {"ptb": tokenize_ptb, "unicode": tokenize_unicode}


def join_tokens(tokens: Iterable[str], tokenizer: str | None) -> str:
    """Join tokens into text that `tokenizer` splits into the same tokens.

    With `unicode`, characters of a script without spaces are written without them.
    """
    text = " ".join(tokens)
    return _INSERTED_SPACE.sub("", text) if tokenizer == "unicode" else text


def _has_clause_token(tokens: Sequence[str]) -> bool:
    return any(not token.isascii() and _CLAUSE.search(token) for token in tokens)


def lacks_word_spacing(captions: Sequence[Sequence[str]]) -> bool:
    """Return whether over a fifth of the tokenized captions have a whole clause as one token."""
    return sum(map(_has_clause_token, captions)) > len(captions) / 5


def check_word_segmentation(captions: Sequence[Sequence[str]]) -> None:
    """Raise DualcapError if tokens are whole clauses, which makes n-gram matching meaningless."""
    if lacks_word_spacing(captions):
        example = " ".join(next(tokens for tokens in captions if _has_clause_token(tokens)))
        raise DualcapError(
            f"Captions such as {example[:40]!r} have no spaces between their words. "
            "Set `tokenizer: unicode` in params.yaml (`--tokenizer unicode` for a command)."
        )
