"""Penn Treebank tokenization as the COCO caption metrics apply it, without Java.

Follows the output of pycocoevalcap's tokenizer (CoreNLP 3.4.1, lowercased, punctuation removed).
A caption is split at whitespace, and each chunk is then lexed by longest match.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

# Abbreviations keep their period. These also end the token when one letter follows ("etc.a").
_CLOSING_ABBREVIATIONS = (
    "(?i:al|ala|apr|ariz|assn|aug|bancorp|bhd|bldg|blvd|bros|calif|co|colo|conn|corp|cos|ct|dak|"
    r"dec|ed\.d|esq|est|etc|ext|feb|fla|fri|ga|inc|ind|intl|jan|jr|jul|jun|kans?|ky|ltd|mar|md|"
    r"mich|minn|mo|mon|mont|neb|nev|nov|oct|okla|penn|ph\.d|plc|rd|rt|sept?|seq|sq|sr|sys|tel|"
    "tenn|thu|thurs|tues?|univ|va|vt|wed|wisc?|wyo)|[Pp]p?t[ey]s?|"
    # Only when capitalized, since most of these are also ordinary words.
    "(?=[A-Z])(?i:ark|az|del|ill|la|mass|miss|ore|pa|tex|wash)"
)
_OTHER_ABBREVIATIONS = (
    "(?i:adj|adm|adv|alex|assoc|asst|attys?|ave|brig|capt|cf|cie|cmdr|col|comdr|cpl|dept|det|drs?|"
    "elec|ens|ft|gen|govs?|hon|insp|invt|jos|lieut|lt|maj|messrs|mlle|mme|mrs?|ms|msgr|mt|natl|"
    "pfc|ph|pres|profs?|pvt|reps?|rev|sens?|sfc|sgt|spc|ste?|supts?|treas|vs|wm)|[Mm][ft]g"
)
_ABBREVIATIONS_BEFORE_NUMBER = "(?i:art|ca|figs?|nos?|op|pp|prop)"
# Before one of these, capitalized, the period in "plan B." ends a sentence rather than an initial.
_SENTENCE_OPENERS = (
    "(?=[A-Z])(?i:a|about|according|additionally|after|an|as|at|but|earlier|he|her|here|however|"
    r"if|in|it|last|many|more|mr\.|ms\.|now|once|one|other|our|she|since|so|some|such|that|the|"
    "their|then|there|these|they|this|we|what|when|while|yet|you)"
)
# CoreNLP lexes all captions as one text, so its lookahead sees the next. Most start with this word.
_FINAL_LOOKAHEAD = "A"

# _classify_characters maps non-ASCII letters and marks to "é", as `re` has no class for them.
_LETTER = "[A-Za-zé]"
_ALNUM = "[A-Za-zé0-9]"
_APOSTROPHE = "['\u2019]"
_INNER_APOSTROPHE = "['`\u2018\u2019]"
_CLITIC = "(?i:[smd]|re|ve|ll)"
_NEGATION = f"[nN]{_INNER_APOSTROPHE}[tT]"
_WORD = f"{_LETTER}{_ALNUM}*+(?:[.!?]{_LETTER}{_ALNUM}*+)*"
_PART = f"(?:[dloDLO]{_INNER_APOSTROPHE}{_ALNUM})?{_ALNUM}++"
_COMPOUND = f"{_PART}(?:[-_\u2010\u2011]{_PART})*"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,]*+(?:-(?:{_INITIALS}\.|[A-Za-z0-9]+))+"
_JOINED_CAPITALS = "[A-Z]+(?:[&+][A-Z]+)+"
_SLASH_PART = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_URL_TAIL = r'[^ "<>|()]+[^ "<>|(){}.!?,-]'
_EMOTICON_EYE = "[-^x=~<>']"

# The longest match wins, then the earliest. A group named `after` counts towards the length but is
# left for the next token, which is how "do" + "n't" beats "don".
_PATTERNS = (
    "(?i:can(?P<after>not))",
    "(?i:(?:gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))(?P<after>..))",
    "(?i:'t(?P<after>is|was))",
    f"{_WORD}(?P<after>{_APOSTROPHE}{_CLITIC})",
    f"[A-Za-z]*[A-MO-Za-mo-z](?P<after>{_NEGATION})",
    f"(?P<clitic>{_NEGATION}|'{_CLITIC}(?![A-Za-z])|\u2019{_CLITIC})",
    _WORD,
    # Words that keep an apostrophe: rock 'n' roll, the '90s, y'all, B'day, ma'am.
    f"(?i:{_APOSTROPHE}(?:n{_APOSTROPHE}|em|till?|cause|[2-9]0s|[0-9][0-9](?= ))|'n(?= )|\u2019n)",
    f"(?i:(?:[dlj]|ol|dunkin|somethin){_APOSTROPHE}|y{_APOSTROPHE}(?={_LETTER}))",
    f"[A-HJ-XZn]{_INNER_APOSTROPHE}{_LETTER}{{2,}}",
    f"{_LETTER}+[aeiouyAEIOUY]{_INNER_APOSTROPHE}[aeiouA-Z]{_LETTER}*",
    r"(?i:c'mon|e'er|s'mores|li'l|nat'l|ev'ry|nor'easter|cap'n|o'o|cont'd\.)",
    # Abbreviations and initials.
    rf"(?:{_CLOSING_ABBREVIATIONS})\.(?P<after>..)",
    rf"(?:{_OTHER_ABBREVIATIONS}|{_INITIALS})\.",
    rf"{_ABBREVIATIONS_BEFORE_NUMBER}\.(?P<after> ?[0-9])",
    rf"[A-Za-z]\.(?! {_SENTENCE_OPENERS} )",
    # A period before a comma cannot end the sentence, so any word keeps it.
    *(rf"{word}\.(?P<after>[,;:])" for word in (_WORD, _COMPOUND, _JOINED_CAPITALS)),
    # Compounds.
    _COMPOUND,
    rf"{_DOTTED_COMPOUND}(?:\.(?P<after>[,;:]))?",
    _JOINED_CAPITALS,
    f"{_SLASH_PART}(?:/{_SLASH_PART}){{1,2}}",
    r"(?i:pro-|anti-|c\+\+|[cf]#|s&p-500)|[A-Z]+\$",
    # Numbers and times, dates, fractions, telephone numbers.
    "[-+]?(?:[0-9]*(?:[.,:][0-9]+)+|[0-9]+)",
    "[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2,4}",
    "(?:[0-9]{1,4}-)?[0-9]{1,4}[/\u2044][0-9]{1,4}",
    r"\([0-9]{2,3}\)(?:[0-9]{3,4}-?[0-9]{3,5}|(?= [0-9]{3,4}-?[0-9]{3,5}))",
    # URLs, email addresses, file names, handles, markup and emoticons.
    f"(?i:https?)://{_URL_TAIL}",
    rf"(?i:www)\.(?:[\w-]+\.)+[A-Za-z]{{2,4}}(?:/{_URL_TAIL})?",
    rf"(?:[a-zé#%&*+~]++\.)+(?i:com|net|org|edu)(?:/{_URL_TAIL})?",
    r'<?[A-Za-z0-9][^ "<>|(){}]*@(?:[^ "<>|(){}.]+\.)*[^ "<>|(){}.]+>?',
    rf"(?:{_ALNUM}++\.)+(?i:c|h|x|class|doc|gif|html|jpg|mp3|pdf|png|txt)(?P<after>[ .,!?])",
    f"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER}+|&#[0-9]+;",
    r"</?[A-Za-z][A-Za-z0-9_:.-]*/?>",
    r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]](?P<after>[^A-Za-z0-9])",
    rf"{_EMOTICON_EYE}_{_EMOTICON_EYE}|\({_EMOTICON_EYE}[-_.]?{_EMOTICON_EYE}\)",
    # Runs that are one token. Two typographic quotes merge, and most such pairs are kept.
    r"[!?]+|-{5,}|\*+|_+|#+|@+|<<|>>|[⁺⁻]?[⁰¹²³⁴-⁹]+|[₀-₉]+|-(?i:[lr][rsc]b)-",
    r"(?P<drop>\.{3,}|-{2,4}|'')",
    "(?P<quote>[`\u2018\u2019“”«»\u2039\u203a]{1,2})",
    ".",
)
_RULES = tuple(re.compile(pattern) for pattern in _PATTERNS)
# The maximum match length, which keeps the time linear for any input.
_MAX_MATCH_LENGTH = 256
# NFC normalization is quadratic in a run of combining marks, so it runs on bounded spans.
_NORMALIZATION_SPAN = re.compile(r"\S{1,1024}")

_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'", "nbsp": " "}
_ENTITIES |= {"ndash": "—", "mdash": "—"}
_ENTITY = re.compile(f"&({'|'.join(_ENTITIES)});")
_STRAIGHT_QUOTES = str.maketrans(
    dict.fromkeys("\u2018\u2039", "`")
    | dict.fromkeys("\u2019\u203a", "'")
    | {"“": "``", "«": "``", "”": "''", "»": "''"}
)
# The scorer's punctuation list has the bracket tokens in uppercase, so lowercased ones are kept.
_ROUND_BRACKETS = str.maketrans({"(": "-lrb-", ")": "-rrb-"})
_SYMBOLS = {"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-", "£": "#", "¢": "cents"}
_SYMBOLS |= dict.fromkeys("€¤₠", "$") | {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
# CoreNLP has no rule for newer currency signs, CJK brackets or most emoji.
_UNKNOWN_SYMBOL = re.compile("(?![₤€])[\u20a1-\u20cf\u3008-\u3011\U00010000-\U0010ffff]")
_PUNCTUATION = {"''", "``", *"'`\".?!,:;-…\u2010\u2011\u2012\u2013—―"}


def tokenize_ptb(caption: str) -> list[str]:
    """Return the lowercase tokens that the metrics see; none is empty or contains whitespace."""
    if "&" in caption:
        caption = _ENTITY.sub(lambda match: _ENTITIES[match[1]], caption)
    if not caption.isascii():
        caption = caption.replace("\xad", "")  # A soft hyphen does not end its word.
        caption = _NORMALIZATION_SPAN.sub(
            lambda match: unicodedata.normalize("NFC", match[0]), caption
        )
    chunks = caption.split()
    tokens: list[str] = []
    for index, chunk in enumerate(chunks, 1):
        # Only a final period or bracket needs the lookahead. Other chunks share a cache entry.
        lookahead = ""
        if chunk[-1] in ".)":
            lookahead = chunks[index] if index < len(chunks) else _FINAL_LOOKAHEAD
        tokens += _tokenize_chunk(chunk, lookahead)
    return tokens


@lru_cache(maxsize=1 << 16)
def _tokenize_chunk(chunk: str, lookahead: str) -> tuple[str, ...]:
    classes = "".join(_classify_characters(f"{chunk} {lookahead} "))
    tokens = []
    start = 0
    while start < len(chunk):
        matches = (rule.match(classes, start, start + _MAX_MATCH_LENGTH) for rule in _RULES)
        match = max(filter(None, matches), key=lambda match: match.end())
        end = match.start("after") if match.lastgroup == "after" else match.end()
        token = chunk[start:end].lower()
        if match.lastgroup in ("clitic", "quote"):
            token = token.translate(_STRAIGHT_QUOTES)
        if match.lastgroup != "drop" and classes[start] != " " and token not in _PUNCTUATION:
            tokens.append(_SYMBOLS.get(token, token.translate(_ROUND_BRACKETS)))
        start = end
    return tuple(tokens)


def _classify_characters(text: str) -> Iterator[str]:
    """Yield each character's class representative, or a space if CoreNLP discards it."""
    char_class = " "
    for char in text:
        category = unicodedata.category(char)
        if char.isalpha():
            char_class = char if char.isascii() else "é"
        elif category[0] == "M":
            # A mark without a base letter, such as an emoji's variation selector, is discarded.
            char_class = "é" if char_class.isalpha() else " "
        elif category == "Nd":
            char_class = char if char.isascii() else "0"
        elif category[0] == "C" or category == "Nl" or _UNKNOWN_SYMBOL.match(char):
            char_class = " "
        else:
            char_class = char
        yield char_class
