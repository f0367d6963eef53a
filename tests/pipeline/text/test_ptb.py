"""The Penn Treebank tokenizer, against CoreNLP."""

import json
import random
import shutil
import string
import unicodedata

import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from pipeline.text.ptb import tokenize_ptb

requires_java = pytest.mark.skipif(not shutil.which("java"), reason="java is not on PATH")

CASES = [
    ("", ""),
    (" ... ", ""),
    ("A Heron waits , alone .", "a heron waits alone"),
    ("It's wet; they're out, I'd stay", "it 's wet they 're out i 'd stay"),
    ("can't won't DON'T shouldn't've", "ca n't wo n't do n't should n't 've"),
    ("Cannot, gonna, wanna, wannabe", "can not gon na wan na wannabe"),
    ("'Tis the cook's and the twins' pie", "'t is the cook 's and the twins pie"),
    ("the cook\u2019s pie isn\u2019t hot", "the cook 's pie is n't hot"),
    ("signs say \"Slow\" and 'dip'", "signs say slow and dip"),
    ("“Slow” \u2018dip\u2019 «bump» ``end''", "slow dip bump end"),
    ("“he said \u2018go\u2019”", "he said go '''"),
    ("O'Hara, ma'am, y'all, B'day, six o'clock", "o'hara ma'am y' all b'day six o'clock"),
    ("rock'n'roll of the '70s and 80's", "rock 'n' roll of the '70s and 80 's"),
    ("a 4-year-old's hand-me-down", "a 4-year-old 's hand-me-down"),
    ("two- or anti- -lock", "two or anti- lock"),
    ("up--down - left—right ----- end", "up down left right ----- end"),
    ("a 2.5-inch U.S.-made red,blue-green peg", "a 2.5-inch u.s.-made red,blue-green peg"),
    ("his/her tea w/ milk a/b/c/d", "his/her tea w / milk a/b/c / d"),
    ("12,500 ants, -4 or .75 at 7:05pm", "12,500 ants -4 or .75 at 7:05 pm"),
    ("on 3/14/2015 call (555) 010-0199", "on 3/14/2015 call -lrb-555-rrb- 010-0199"),
    ("$4.99, £3, €2, 50¢, US$8, 10%", "$ 4.99 # 3 $ 2 50 cents us$ 8 10 %"),
    ("2 3/4 cups or 1½", "2 3/4 cups or 1 1/2"),
    ("Dr. Lee of Elm st. sells figs etc.", "dr. lee of elm st. sells figs etc."),
    ("cars in Wash. get a wash.", "cars in wash. get a wash"),
    ("bus No. 9 says no. Really", "bus no. 9 says no really"),
    ("J. R. Smith at 9 a.m. on t.v", "j. r. smith at 9 a.m. on t.v"),
    ("gate B. The plane is at gate C.", "gate b the plane is at gate c"),
    ("pears., plums", "pears. plums"),
    ("wait... what…now?! Yes!", "wait what now ?! yes"),
    ("a (red) [big] {old} van", "a -lrb- red -rrb- -lsb- big -rsb- -lcb- old -rcb- van"),
    ("B&B, b&w, salt &amp; oil", "b&b b & w salt & oil"),
    ("see http://example.com/a?b=c.", "see http://example.com/a?b=c"),
    ("www.my-site.example.org or me@example.com", "www.my-site.example.org or me@example.com"),
    ("#tag @me #7 <b> 1.jpg ** C++", "#tag @me # 7 <b> 1.jpg ** c++"),
    ("happy :) ;-P ^_^ note:Do", "happy :-rrb- ;-p ^_^ note do"),
    ("figs,plums;pears.Then nuts.2 more", "figs plums pears.then nuts .2 more"),
    ("CAFÉ jalapeño's Straße", "café jalapeño 's straße"),
    ("собака 日本語 हिन्दी ไทย", "собака 日本語 हिन्दी ไทย"),
    ("sun\xadset 😀 5°C ❤\ufe0f zero\u200bwidth", "sunset 5 ° c ❤ zero width"),
]
SPACES = [chr(code) for code in range(0x3001) if chr(code).isspace()]
FRAGMENTS = [
    *string.printable,
    *SPACES,
    *"éñİßΣ한़\u0301\u0308\u2019“”…—½€😀\x00\xad\u200b\ud800",
    *["n't", "'s", "St.", "etc.", "No.", "http://", "www.", ".com", "&nbsp;", "cannot", "(555)"],
]


def tokenize_with_corenlp(captions):
    rows = [{"caption": " ".join(caption.split())} for caption in captions]
    lines = PTBTokenizer().tokenize({0: rows})[0]
    return [line.split() for line in lines]


def generate_fuzzed_captions():
    rng = random.Random(0)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randrange(20))) for _ in range(2000)]


@pytest.mark.parametrize(("caption", "expected"), CASES)
def test_tokens_equal_the_recorded_cases(caption, expected):
    assert tokenize_ptb(caption) == expected.split()


@requires_java
def test_corenlp_reproduces_the_recorded_cases():
    # CoreNLP looks ahead into the next line, so each case is followed by a typical caption.
    lines = [line for caption, _ in CASES for line in (caption, "A heron waits.")]
    assert tokenize_with_corenlp(lines)[::2] == [expected.split() for _, expected in CASES]


def test_tokens_are_lowercase_and_round_trip_through_join_and_split():
    for caption in generate_fuzzed_captions():
        tokens = tokenize_ptb(caption)
        assert " ".join(tokens).lower().split() == tokens, repr(caption)


def test_nfc_and_nfd_forms_have_equal_tokens():
    for caption in generate_fuzzed_captions():
        composed, decomposed = (unicodedata.normalize(form, caption) for form in ("NFC", "NFD"))
        assert tokenize_ptb(composed) == tokenize_ptb(decomposed), repr(caption)


def test_every_whitespace_character_acts_as_a_space():
    for space in SPACES:
        caption = "bus No. 9 at gate B. The end".replace(" ", space)
        assert " ".join(tokenize_ptb(caption)) == "bus no. 9 at gate b the end", repr(space)


def test_mutating_a_result_does_not_corrupt_the_cache():
    tokenize_ptb("heron").append("flies")
    assert tokenize_ptb("heron") == ["heron"]


@pytest.mark.parametrize("unit", ["a", "a.", "a-", "a,", "a@", "a'", "1.", "a/", "A&", "<a", "é."])
def test_long_chunks_lose_no_letter_or_digit(unit):
    assert sum(map(str.isalnum, "".join(tokenize_ptb(unit * 2000)))) == 2000


@pytest.mark.slow
@requires_java
def test_tokens_agree_with_corenlp_on_real_captions(real_data):
    coco = json.loads((real_data / "coco" / "captions_val2017.json").read_text("utf-8"))
    flickr = (real_data / "flickr8k" / "Flickr8k.token.txt").read_text("utf-8")
    captions = [annotation["caption"] for annotation in coco["annotations"]]
    captions += [line.split("\t", 1)[1] for line in flickr.splitlines()]
    pairs = zip(captions, tokenize_with_corenlp(captions), strict=True)
    agreement = sum(tokenize_ptb(caption) == tokens for caption, tokens in pairs) / len(captions)
    assert agreement >= 0.9998
