"""Finds the parts of a sentence that must come through: objects, terms, numbers and names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import regex

from hf_runmt.model.protected import QUANTITY
from hf_runmt.text.habits import Pairing, Writing
from hf_runmt.text.numbers import in_digits, repunctuated
from hf_runmt.text.words import capitalized_words
from hf_runmt.translator.glossary import Terms
from hf_runmt.translator.markup import OBJECT

FIRST_SIGN = 0xF0000  # A part's sign is the private-use character that is its number above this one.
SIGN = regex.compile("[\U000f0000-\U000fffff]")
_NUMBER = regex.compile(QUANTITY)
_HAS_NUMBER = regex.compile(r"[\d\p{No}]")
_PREFIX = regex.compile(r"(?<=(?<!\w)(\p{Lu}['’ʼ]))")  # as in O'Brien and N'Diaye
_BETWEEN_NAMES = regex.compile(r"-|\.? (?:\p{Lu}\.? )*")


@dataclass(frozen=True)
class Part:
    """Something that a translation must have exactly once.

    Attributes:
        source, target: How it is written in each language.
        plain: What the model is shown if it gets no stand-in.
        familiar: Whether the model is first left to translate `plain` by itself.
        also: Other ways in which the model may write it.
    """

    kind: Literal["object", "number", "name", "term"]
    source: str
    target: str
    plain: str
    familiar: bool = False
    also: Sequence[str] = ()


def part_at(sign: str, parts: Sequence[Part]) -> Part:
    return parts[ord(sign) - FIRST_SIGN]


def sign_for(part: Part, parts: list[Part]) -> str:
    """Add `part` to a sentence's `parts`, and return the character that marks its place."""
    parts.append(part)
    return chr(FIRST_SIGN + len(parts) - 1)


@dataclass(frozen=True)
class Protector:
    """Finds the parts for one direction. A `fluent` model is left to deal with names by itself."""

    source: Writing
    target: Writing
    pairing: Pairing
    terms: Terms
    fluent: bool

    def __call__(self, text: str, objects: Iterator[str]) -> tuple[str, list[Part]]:
        """`text` with a sign in place of each part, and those parts."""
        parts: list[Part] = []

        def signed(part: Part) -> str:
            return sign_for(part, parts)

        if OBJECT in text:
            text = regex.sub(
                OBJECT, lambda _: signed(Part("object", (found := next(objects)), found, "")), text
            )
        text = self.terms.replace(text, lambda term, into: signed(Part("term", term, into, term, True)))
        if not self.fluent and (foreign := self.source.foreign_letters(text)):
            words = rf"(?<![\p{{LC}}\p{{M}}])[{foreign}](?:[{foreign}\p{{M}}]| (?=[{foreign}]))*+(?!\p{{LC}})"
            text = regex.sub(words, lambda found: signed(Part("object", found[0], found[0], found[0])), text)
        if _HAS_NUMBER.search(text):
            text = _NUMBER.sub(lambda found: signed(self._number(found)), text)
        return text if self.fluent else self._names(text, signed), parts

    def _number(self, found: regex.Match[str]) -> Part:
        if found["code"]:
            return Part("object", found[0], found[0], found[0])
        digits, before, after = found["digits"], found["before"] or "", found["after"] or ""
        written = in_digits(
            repunctuated(digits, self.source.decimal, self.target.decimal, self.target.group),
            self.target.zero,
        )
        word = None if before or after else self.pairing.number_words.get(in_digits(digits))
        also = [word] if word else []
        if self.fluent and not (before or after or self.target.decimal):  # It knows the language's way.
            also += [digits.translate(str.maketrans(".,", marks)) for marks in (",.", ", ", " .")]
        return Part("number", found[0], before + written + after, digits, bool(word), also)

    def _spelling(self, word: str, opens: bool) -> str:
        """How a word with a capital must be written, or nothing if the model is free to translate it."""
        source, pairing = self.source, self.pairing
        if opens and source.looks_ordinary(word):
            return ""
        if word in pairing.names:
            return pairing.names[word]
        if source.is_ordinary(word):
            return word * pairing.copies_words
        if word.lower() in source.usual:  # The model has met it: a name if the other language has it too.
            return word * (self.target.usual.get(word.lower()) == word and not opens)
        return word * pairing.copies_names

    def _names(self, text: str, signed: Callable[[Part], str]) -> str:
        runs: list[
            tuple[int, int, str, bool]
        ] = []  # neighbouring names: start, end, spelling, whether familiar
        for word, opens in capitalized_words(text):
            if spelling := self._spelling(word[0], opens):
                start, familiar = word.start(), word[0].lower() in self.source.usual
                if (prefix := _PREFIX.match(text, start)) and (
                    start > 2 or text[0].lower() not in self.source.usual
                ):
                    start, spelling = start - len(prefix[1]), prefix[1] + spelling
                if runs and _BETWEEN_NAMES.fullmatch(gap := text[runs[-1][1] : start]):
                    start, _, earlier, was_familiar = runs.pop()
                    spelling, familiar = earlier + gap + spelling, familiar and was_familiar
                runs.append((start, word.end(), spelling, familiar))
        for start, end, spelling, familiar in reversed(runs):
            text = (
                text[:start]
                + signed(Part("name", text[start:end], spelling, text[start:end], familiar))
                + text[end:]
            )
        return text
