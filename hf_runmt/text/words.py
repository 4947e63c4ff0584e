"""What counts as a word, and how its apostrophes may be typed."""

import regex

from hf_runmt.model.normalization import CAPITAL
from hf_runmt.model.protected import LETTER

APOSTROPHES = "'’ʼ‘`´"
# An apostrophe or a hyphen ends a word, so `Tom's` and `l'ONU` have their names in them.
WORD = regex.compile(rf"{LETTER}(?:{LETTER}|[\p{{M}}\u200c\u200d])*")
APOSTROPHE = regex.compile(rf"(?<=[\p{{L}}\p{{M}}])[{APOSTROPHES}]")
# The smallest thing that is moved or marked: a word with its apostrophes, or any one other character.
UNIT = regex.compile(
    rf"(?:{LETTER}|\d)(?:{LETTER}|[\p{{M}}\d\u200c\u200d]|[{APOSTROPHES}](?=\p{{L}}))*|\S\p{{M}}*"
)
_CAPITALIZED = regex.compile(rf"(?<![\p{{M}}\d]|{LETTER})\p{{Ll}}{{0,3}}{CAPITAL}(?:{LETTER}|\p{{M}})+")
_SENTENCE_START = regex.compile(r"(?<=(?:^|[\p{Sentence_Terminal}:])[^\w\ufffc\p{Co}]{0,9})")


def capitalized_words(text: str) -> list[tuple[regex.Match[str], bool]]:
    """Each word of two letters or more, such as `Awa` or `eBay`, and whether it opens a sentence."""
    return [(word, bool(_SENTENCE_START.match(text, word.start()))) for word in _CAPITALIZED.finditer(text)]


def names_in(text: str) -> set[str]:
    """The words that have a capital though they open no sentence."""
    return {word[0] for word, opens in capitalized_words(text) if not opens}
