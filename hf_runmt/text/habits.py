"""How the training text writes each language, and what its pairs do with names and numbers.

A model's tokenizer stores this as `habits`. `hf_runmt.data.observing` learns it.
"""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hf_runmt.text.words import APOSTROPHES

STEM = 5  # letters. Words that share so many are taken for forms of one word. A rule of thumb.


@functools.lru_cache(4096)
def _script(character: str) -> str:
    """The first word of a letter's name, such as `LATIN` or `CJK`. Anything else has none."""
    is_letter = unicodedata.category(character) in ("Lu", "Ll", "Lo") and character not in "ªºµ"
    return unicodedata.name(character, "").partition(" ")[0] if is_letter else ""


def scripts_in(text: str) -> str:
    """The scripts that have one in 200 of its letters or more. That share is a rule of thumb."""
    counts = collections.Counter[str]()
    for character, count in collections.Counter(text).items():
        counts[_script(character)] += count
    return " ".join(sorted(script for script in counts if script and counts[script] >= counts.total() / 200))


@dataclass(frozen=True)
class Writing:
    """The habits of one language. An empty mark is one that is not known, or not used.

    Attributes:
        lines: How many they were learned from.
        words: Those of two lines or more, in their usual case, with spaces between.
        scripts: Those of its letters, as Unicode names them, with spaces between.
        starts_upper: Whether a line usually starts with a capital.
        capital_nouns: Whether too many words have a capital for that to mark a name, as in German.
        stop, question, comma, apostrophe: The usual marks.
        question_words: The first one or two words of lines that are usually questions, joined by `+`.
        zero, decimal, group: The usual digit 0, decimal mark, and mark between thousands.
    """

    lines: int = 0
    words: str = ""
    scripts: str = ""
    starts_upper: bool = False
    capital_nouns: bool = False
    stop: str = ""
    question: str = "?"
    comma: str = ","
    apostrophe: str = "'"
    question_words: str = ""
    zero: str = ""
    decimal: str = ""
    group: str = " "

    @functools.cached_property
    def usual(self) -> dict[str, str]:
        """Each known word's usual form, by its lower case."""
        return {word.lower(): word for word in self.words.split()}

    @functools.cached_property
    def _stems(self) -> set[str]:
        return {word[:STEM] for word in self.usual.values() if word.islower()}

    @functools.cached_property
    def questions(self) -> set[str]:
        return set(self.question_words.split())

    def foreign_letters(self, text: str) -> str:
        """The letters of `text` that are in none of its scripts."""
        if not self.scripts or (text.isascii() and "LATIN" in self.scripts):
            return ""
        return "".join(sorted(letter for letter in set(text) if _script(letter) not in self.scripts))

    def is_ordinary(self, word: str) -> bool:
        """Whether it is known as a word that usually has no capital."""
        return self.usual.get(word.lower(), "").islower()

    def looks_ordinary(self, word: str) -> bool:
        """Whether it is ordinary or, if it is unknown, starts as an ordinary word does."""
        if word.lower() in self.usual:
            return self.is_ordinary(word)
        return word.lower()[:STEM] in self._stems or (len(word) == STEM and self.is_ordinary(word[:-1]))


@dataclass(frozen=True)
class Pairing:
    """The habits of one direction's pairs. With no `lines`, there were none.

    Attributes:
        copies_names: Whether rare names come through, as they are or nearly so.
        copies_words: The same for ordinary words with a capital, as in `Ghana Law School`.
        names: What becomes of each name that two pairs have: its spelling, or nothing if it is translated.
        number_words: The word for each number that is usually written out.
        length_ratio: Target tokens for each source token.
        paragraphs: Whether many pairs are several sentences long.
    """

    lines: int = 0
    copies_names: bool = True
    copies_words: bool = False
    names: Mapping[str, str] = field(default_factory=dict)
    number_words: Mapping[str, str] = field(default_factory=dict)
    length_ratio: float = 1.0
    paragraphs: bool = False


class Habits:
    """Reads what a tokenizer has `stored`. `guess` describes a language of which nothing is stored."""

    def __init__(self, stored: Mapping[str, Any], guess: Callable[[str], Writing]) -> None:
        self._stored, self._guess, self._languages = stored, guess, dict[str, Writing]()

    def of(self, language: str) -> Writing:
        if language not in self._languages:
            stored = self._stored.get(language)
            self._languages[language] = Writing(**stored) if stored else self._guess(language)
        return self._languages[language]

    def between(self, source: str, target: str) -> Pairing:
        stored = self._stored.get(f"{source} {target}")
        return Pairing(**stored) if stored else Pairing(copies_names=not self.of(source).capital_nouns)


def guess_writing(tokens: Sequence[str], capitalized: Sequence[str]) -> Writing:
    """What a language's tokens, and its words that keep a capital, suggest of its habits."""
    words, text = [token[1:] for token in tokens if token[0] == " " and token[1:].isalpha()], "".join(tokens)
    usual = {word.lower(): word for word in [*filter(str.islower, words), *capitalized]}
    cased = sum(word[0].title() != word[0].lower() for word in words) > len(words) / 2
    return Writing(
        words=" ".join(usual.values()),
        scripts=scripts_in(text),
        starts_upper=cased,
        capital_nouns=sum(map(str.istitle, words)) > 0.4 * len(words),
        stop="." * (cased and "." in tokens),
        apostrophe=max(APOSTROPHES, key=text.count),
    )


def merged(old: Mapping[str, Any], new: Mapping[str, Writing | Pairing]) -> dict[str, Any]:
    """The stored form of `new`, over a pretrained model's. More text wins, and no word is forgotten."""
    stored = dict(old)
    for key, habits in new.items():
        fewer, more = sorted(
            [old.get(key, {"lines": -1}), dataclasses.asdict(habits)], key=lambda x: x["lines"]
        )
        if isinstance(habits, Writing):
            words = {word.lower(): word for each in (fewer, more) for word in each.get("words", "").split()}
            stored[key] = more | {"words": " ".join(words.values())}
        else:
            stored[key] = more | {"names": fewer.get("names", {}) | more["names"]}
    return stored
