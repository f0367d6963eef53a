"""Joining tokens into a caption's text."""

import pytest

from pipeline.text.tokenizers import join_tokens, tokenize_unicode


@pytest.mark.parametrize(
    "text",
    [
        "桌上有3个iphone和一本书",
        "コーヒーを飲む猫",
        "new york的街道",
        "ein großer hund",
        "แมวกินปลา",
    ],
)
def test_join_tokens_inverts_the_unicode_tokenizer(text):
    assert join_tokens(tokenize_unicode(text), "unicode") == text


def test_join_tokens_keeps_spaces_between_presegmented_words():
    assert join_tokens(["一只", "狗"], "ptb") == "一只 狗"
