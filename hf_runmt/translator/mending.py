"""Shows a model stand-ins for a sentence's parts, and then finds and mends the faults in what it wrote."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

import regex
from rapidfuzz import fuzz

from hf_runmt.model.normalization import SLOTS, is_unspaced
from hf_runmt.model.protected import LETTER, NUMBER
from hf_runmt.text.habits import Writing
from hf_runmt.text.numbers import in_digits
from hf_runmt.text.words import UNIT, WORD
from hf_runmt.translator.markup import without_markup
from hf_runmt.translator.parts import SIGN, Part, part_at, sign_for

# Words or syllables three times running, or a letter or a mark four times. `re` is the quicker here.
_LOOP = re.compile(
    r"(?i)(?<!\w)([^\W\d].{0,60}?)(?:[\s,;:.-]+\1){2,}(?!\w)|([^\W\d]\S{1,30}?)\2{2,}|([^\W\d])\3{3,}"
    r"|([.,;:?!-] ?)\4{3,}"
)
_NUMBER = regex.compile(rf" ?{NUMBER}")
_NOT_TEXT = regex.compile(f" ?[{SLOTS}]")
_LAST_MARKS = regex.compile(r"[\p{P} ]*\Z", regex.REVERSE)
_TOUCHING = regex.compile(
    rf"(?<={LETTER}[.,;:!?]?|[\p{{M}}\p{{Co}}])(?={SIGN.pattern})|(?<={SIGN.pattern})(?={LETTER})"
)
_JOINED_SIGNS = regex.compile(rf"({SIGN.pattern})[-.,:/ ]?(?=({SIGN.pattern}))")
_BEFORE, _AFTER = regex.compile(rf"(?<!{LETTER}|\d|\d[.,:/])"), regex.compile(rf"(?!{LETTER}|[.,:/]?\d)")
MANGLED = 55  # the least similarity, from 0 to 100, of a name and a failed copy of it. A rule of thumb.

# What was wrong with a draft, and how bad each is. The weights are judgements.
LOOP, SHORT, MISSING, EXTRA = "repeated itself", "too short", "a part was put back", "a part was invented"
WEIGHTS = {LOOP: 3.0, SHORT: 3.0, MISSING: 1.0, EXTRA: 0.5}


@dataclass
class Draft:
    """A translation that has the sign of each of its sentence's parts exactly once."""

    text: str
    score: float = 0.0
    tokens: int = 0
    faults: Sequence[str] = ()

    @property
    def badness(self) -> float:
        return sum(map(WEIGHTS.__getitem__, self.faults))


@dataclass
class Shown:
    """A `text` with signs, and what the model sees in place of each."""

    text: str
    parts: list[Part]
    stand_ins: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, text: str, parts: list[Part], words: Sequence[str], numbers: Sequence[str], all_: bool
    ) -> "Shown":
        """Parts get stand-ins while those last. Familiar ones get them only with `all_`."""
        shown = cls(text, parts)
        if parts:
            plain = SIGN.sub(lambda sign: part_at(sign[0], parts).plain, text)
            pools = [(each for each in pool if each not in plain) for pool in (words, numbers)]
            pools = pools[:1] * 2 if words == numbers else pools
            for sign in SIGN.findall(text):
                part = part_at(sign, parts)
                pool = iter(()) if part.familiar and not all_ else pools[part.kind == "number"]
                shown.stand_ins[sign] = next(pool, part.plain)
        return shown

    def seen(self, text: str) -> str:
        """What the model reads for `text`, which is this one or its version in another language."""
        return (
            " ".join(text.translate({ord(k): v for k, v in self.stand_ins.items()}).split())
            if self.parts
            else text
        )

    def mended(self, draft: Draft, target: Writing, free_numbers: bool) -> Draft:
        """The model's `draft`, with its faults named and mended. `free_numbers` lets it write its own."""
        text, faults, missing = without_markup(draft.text), list(draft.faults), []
        for sign in sorted(self.stand_ins, key=lambda sign: -len(self.stand_ins[sign])):
            text, found = self._signed(text, sign)
            missing += [] if found else [sign]
        for sign, stand_in in self.stand_ins.items():
            if stand_in != part_at(sign, self.parts).plain and (span := _find(text, stand_in)):
                text, faults = _without_all(text, stand_in, span), [*faults, EXTRA]
        text, missing = _NOT_TEXT.sub("", text), sorted(missing, key=self.text.index)
        faults += [MISSING] * len(missing)
        if not free_numbers and _NUMBER.search(text):
            text, faults = self._without_new_numbers(text, missing), [*faults, EXTRA]
        if _LOOP.search(text) and not _LOOP.search(self.text):
            faults.append(LOOP)
            text = without_loops(text, self.text)
        for sign in missing:
            text = self._put_back(text, sign, target)
        return Draft(
            self._spaced(text.strip()) if self.parts else text.strip(), draft.score, draft.tokens, faults
        )

    def _signed(self, text: str, sign: str) -> tuple[str, bool]:
        """Put `sign` where the model wrote its part, if it did."""
        part, stand_in = part_at(sign, self.parts), self.stand_ins[sign]
        forms = [stand_in] if stand_in != part.plain else [part.target] + [stand_in] * (part.kind == "number")
        for form in filter(None, forms):
            if span := _find(
                text, form, any_case=part.kind == "term", whole=part.kind != "name" or form != part.target
            ):
                ending = (
                    part.kind != "number" and form != part.target and WORD.match(text, span[1])
                )  # of a stand-in
                return text[: span[0]] + sign + text[ending.end() if ending else span[1] :], True
        for form in part.also if stand_in == part.plain else ():
            if span := _find(text, form, any_case=True):
                own = sign_for(dataclasses.replace(part, target=text[slice(*span)]), self.parts)
                return text[: span[0]] + own + text[span[1] :], True
        return text, False

    def _without_new_numbers(self, text: str, missing: list[str]) -> str:
        """Each number that the source lacks gives its place to a `missing` one, or else goes."""
        waiting = [sign for sign in missing if part_at(sign, self.parts).kind == "number"]

        def replaced(found: regex.Match[str]) -> str:
            if not waiting:
                return ""
            missing.remove(waiting[0])
            return " " * found[0].startswith(" ") + waiting.pop(0)

        return _NUMBER.sub(replaced, text)

    def _put_back(self, text: str, sign: str, target: Writing) -> str:
        """Put a part in place of a failed copy of it, or else about where the source has it."""
        part = part_at(sign, self.parts)
        words = [
            word
            for word in WORD.finditer(text)
            if not target.looks_ordinary(word[0]) and not word[0].islower()
        ]
        likeness = [fuzz.ratio(word[0].lower(), part.target.lower()) for word in words]
        if part.kind == "name" and max(likeness, default=0) >= MANGLED:
            word = words[likeness.index(max(likeness))]
            return text[: word.start()] + sign + text[word.end() :]
        source, end = UNIT.findall(_LAST_MARKS.sub("", self.text)), len(_LAST_MARKS.sub("", text))
        places = [
            unit.start()
            for unit in UNIT.finditer(text, 0, end)
            if not unit.start() or unit[0].isalnum() or text[unit.start() - 1] == " "
        ] + [end]
        share = next(at for at, unit in enumerate(source) if sign in unit) / max(1, len(source) - 1)
        at = places[round(share * (len(places) - 1))]
        if at == 0 and text[:1].isupper() and (word := WORD.match(text)) and target.is_ordinary(word[0]):
            text = text[0].lower() + text[1:]
        return (
            text[:at]
            + (
                " " * (not is_unspaced(text[at - 1 : at]) and at > 0) + sign
                if at == end
                else sign + " " * (not is_unspaced(text[at:]))
            )
            + text[at:]
        )

    def _spaced(self, text: str) -> str:
        """Keep parts from running into their neighbours. A name or a number may take an ending."""

        def gap(found: regex.Match[str]) -> str:
            before = text[found.start() - 1]
            ending = SIGN.match(before) and text[found.start()].islower()
            part = part_at(before, self.parts) if ending else None
            return (
                ""
                if part and (part.kind == "name" or (part.target[-1].isdigit() and part.kind == "number"))
                else " "
            )

        def apart(found: regex.Match[str]) -> str:  # 2 and 500 must not become 2,500
            first, second = (part_at(sign, self.parts).target for sign in found.groups())
            return found[1] + ", " if first[-1].isdigit() and second[0].isdigit() else found[0]

        text = _TOUCHING.sub(gap, text)
        return _JOINED_SIGNS.sub(apart, text)


def without_loops(text: str, source: str) -> str:
    """`text` with each repetition cut to one, unless its `source` repeats itself too."""
    while (
        shorter := _LOOP.sub(lambda loop: next(filter(None, loop.groups())), text)
    ) != text and not _LOOP.search(source):
        text = shorter
    return text


def _find(text: str, form: str, any_case: bool = False, whole: bool = True) -> tuple[int, int] | None:
    """Where `text` first has `form` as a word of its own or, unless it must be `whole`, as a word's start."""
    if form in SLOTS:
        return (at, at + 1) if (at := text.find(form)) >= 0 else None
    text, form = in_digits(text), in_digits(form)
    if any_case and len(text.lower()) == len(text):
        text, form = text.lower(), form.lower()
    at = text.find(form)
    while at >= 0:
        end = at + len(form)
        suffixed = (not whole or form[-1].isdigit()) and text[end : end + 1].isalpha()
        if _BEFORE.match(text, at) and (suffixed or _AFTER.match(text, end)):
            return at, end
        at = text.find(form, at + 1)
    return None


def _without_all(text: str, stand_in: str, span: tuple[int, int] | None) -> str:
    while span:
        text = text[: span[0]].rstrip() + text[span[1] :]
        span = _find(text, stand_in)
    return text
