"""Escape text for LaTeX, so that it compiles with pdflatex and no font package."""

import re
import unicodedata

ASCII_COMMANDS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # At the start of a row, these would be arguments of the previous row's \\ or rule.
    "[": "{[}",
    "*": "{*}",
}
MATH_COMMANDS = {
    "\N{PLUS-MINUS SIGN}": r"\pm",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "\N{MINUS SIGN}": "-",
    "\N{MIDDLE DOT}": r"\cdot",
    "\N{MICRO SIGN}": r"\mu",
    "\N{LESS-THAN OR EQUAL TO}": r"\leq",
    "\N{GREATER-THAN OR EQUAL TO}": r"\geq",
    "\N{NOT EQUAL TO}": r"\neq",
    "\N{ALMOST EQUAL TO}": r"\approx",
    "\N{INFINITY}": r"\infty",
    "\N{LEFTWARDS ARROW}": r"\leftarrow",
    "\N{UPWARDS ARROW}": r"\uparrow",
    "\N{RIGHTWARDS ARROW}": r"\rightarrow",
    "\N{DOWNWARDS ARROW}": r"\downarrow",
    "\N{GREEK SMALL LETTER LAMDA}": r"\lambda",
    "\N{GREEK CAPITAL LETTER LAMDA}": r"\Lambda",
}
MATH_COMMANDS |= {
    letter: "\\" + unicodedata.name(letter).split()[-1].lower()
    for letter in "αβγδεζηθικμνξπρστυφχψω"
}
MATH_COMMANDS |= {
    letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΥΦΨΩ"
}
NATIVE_CHARACTERS = "ßæÆœŒøØłŁ¡¿§°²³©€†‡…–—‘’“”"  # noqa: RUF001
"""The non-ASCII characters of LaTeX's default font encodings, apart from accented letters."""
NATIVE_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
LAST_NATIVE_LETTER = "\u017f"
"""The end of Latin Extended-A."""
LIGATURE_PATTERN = re.compile(r"(?<=([-',]))(?=\1)")


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text`.

    A character that pdflatex lacks is typeset by XeLaTeX and LuaLaTeX, and as its code point,
    such as [U+732B], by pdflatex.
    """
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return LIGATURE_PATTERN.sub("{}", escaped)


def _escape_character(character: str) -> str:
    if character in MATH_COMMANDS:
        return f"${MATH_COMMANDS[character]}$"
    if character.isascii() or character in NATIVE_CHARACTERS or _has_native_accent(character):
        return ASCII_COMMANDS.get(character, character)
    return rf"{{\ifdefined\Umathcode {character}\else[U+{ord(character):04X}]\fi}}"


def _has_native_accent(character: str) -> bool:
    accent = unicodedata.normalize("NFD", character)[-1]
    return character <= LAST_NATIVE_LETTER and accent in NATIVE_ACCENTS
