"""Tokenization of languages other than English."""

import pytest

from pipeline.common.errors import DualcapError
from pipeline.text.tokenizers import TOKENIZERS, check_word_segmentation


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize(
    "caption", ["größe über ñandú", "собака бежит", "एक कुत्ता दौड़ता", "كلب يركض", "개가 달린다"]
)
def test_tokenizers_preserve_non_ascii_letters(name, caption):
    assert TOKENIZERS[name](caption.capitalize() + ".") == caption.split()


def test_text_without_spaces_requires_the_unicode_tokenizer():
    caption = "一只狗在草地上跑。2 dogs"
    with pytest.raises(DualcapError, match="tokenizer: unicode"):
        check_word_segmentation([TOKENIZERS["ptb"](caption)])
    assert TOKENIZERS["unicode"](caption) == [*"一只狗在草地上跑", "2", "dogs"]
    assert TOKENIZERS["unicode"]("L\u2019eau น้ำ") == ["l'eau", "น้", "ำ"]
