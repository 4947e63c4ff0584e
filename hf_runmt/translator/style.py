"""Rewrites a sentence in the style of the training text, and gives its translation the original's style."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

import regex

from hf_runmt.model.normalization import CASELESS, in_title_case
from hf_runmt.text.habits import Writing
from hf_runmt.text.words import WORD

Case = Literal["upper", "title", "headline", ""]

_FULL_STOP = r"\p{Sentence_Terminal}។៕།;"
_FINISHED = regex.compile(rf"[^{_FULL_STOP}][{_FULL_STOP}][)\]）]?(?<!;)\Z", regex.REVERSE)
_ENDING = regex.compile(rf"[ {_FULL_STOP}…:,，、،：；؛፣–—-]*\Z", regex.REVERSE)
_FIRST_LETTER = regex.compile(rf"[¿¡(\[]*+(?!{CASELESS})(\p{{L}})")
_SMALL_WORD = regex.compile(rf"(?<!\S)\p{{Ll}}\w{{3}}|{CASELESS}")  # which no title has
_LONG_WORD = regex.compile(r"(?<!\S)\w{4}")
_WHOLE_WORD = regex.compile(rf"(?<![\d\p{{L}}\p{{M}}]|\p{{Lu}}\.){WORD.pattern}(?![\p{{L}}\p{{M}}]|-?\d)")


def in_usual_case(text: str, writing: Writing, acronyms: Container[str] = ()) -> tuple[str, Case]:
    """A sentence that is all in one case with each word as it is usually written, and that case."""
    if text.islower():
        return _WHOLE_WORD.sub(
            lambda word: writing.usual.get(word[0], word[0]), text
        ) if writing.starts_upper else text, ""
    if _SMALL_WORD.search(text):
        return text, ""

    def usual(word: regex.Match[str]) -> str:  # An unknown word may be a name, and then keeps its capital.
        lower = word[0].lower()
        unknown = (
            lower if not writing.words or writing.looks_ordinary(lower) or len(lower) < 3 else lower.title()
        )
        return (
            word[0]
            if word[0].islower() or (word[0].isupper() and word[0] in acronyms)
            else writing.usual.get(lower, unknown)
        )

    small, large = sum(map(str.islower, text)), sum(map(str.isupper, text))
    if large > max(1, 4 * small):
        return _capital(_WHOLE_WORD.sub(usual, text)), "upper"
    words, every = [word.strip("(),.:;?!") for word in text.split()[1:]], in_title_case(text) == text
    ordinary = sum(word.istitle() and (writing.is_ordinary(word) or not writing.words) for word in words)
    if ordinary >= (1 if every and writing.words else 2) and (every or writing.words):
        changed = _WHOLE_WORD.sub(lambda word: usual(word) if word[0].istitle() else word[0], text)
        headline = ordinary >= 3 and not text.endswith(".")  # and not a sentence with a long name in it
        return _capital(changed), "title" if every else "headline" if headline else ""
    return text, ""


def in_case(text: str, case: Case) -> str:
    """`text` in that case. A headline has a capital for every word but the shortest."""
    if case == "headline":
        return _LONG_WORD.sub(lambda word: in_title_case(word[0]), text)
    return text.upper() if case == "upper" else in_title_case(text) if case == "title" else text


def _capital(text: str) -> str:
    """`text` with a capital to open it. Georgian, whose capitals open nothing, has no title case."""
    at = first.start(1) if (first := _FIRST_LETTER.match(text)) else len(text)
    return text[:at] + text[at : at + 1].title() + text[at + 1 :]


@dataclass(frozen=True)
class Ends:
    """How a text differs from a whole sentence.

    Attributes:
        lower: It starts in lower case.
        ending: What it ends with in place of one full stop, perhaps nothing. `None` if it has that.
    """

    lower: bool = False
    ending: str | None = None

    def given_to(self, text: str, source: Writing, target: Writing) -> str:
        """The translation of a whole sentence, with these ends."""
        if self.ending is not None:
            ending, found = self.ending.strip(), _ENDING.search(text)
            assert found
            space = " " * (
                found[0].startswith(" ") or (ending.startswith(("–", "—", "-")) and ending != self.ending)
            )
            text = text[: found.start()] + (
                target.comma if ending == source.comma else ending and space + ending
            )
            text = text if "?" in ending or "!" in ending else text.replace("¿", "").replace("¡", "")
        if self.lower and (first := _FIRST_LETTER.match(text)) and (word := WORD.match(text, first.start(1))):
            lower = word[0].lower()
            if word[0].istitle() and target.usual.get(lower, lower) == lower:
                text = text[: word.start()] + lower + text[word.end() :]
        return text


def as_sentence(text: str, writing: Writing) -> tuple[str, Ends]:
    """`text` with the opening capital and the final mark that the training text has."""
    whole = _capital(text) if writing.starts_upper else text
    if not writing.stop or _FINISHED.search(whole):
        return whole, Ends(whole != text)
    found, words = _ENDING.search(whole), WORD.findall(whole[:40].lower())
    assert found
    asks = {"+".join(words[:1]), "+".join(words[:2])} & writing.questions if not found[0] else set()
    stop = writing.question if asks or writing.question in found[0] or "¿" in whole else writing.stop
    stop = "!" if "¡" in whole else stop
    return whole[: found.start()] + stop, Ends(whole != text, found[0])
