"""Puts tags, quotation marks and emoji round the matching words of a translation, properly nested."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rapidfuzz import fuzz, process

from hf_runmt.text.words import UNIT
from hf_runmt.translator.markup import Mark
from hf_runmt.translator.parts import SIGN, Part, part_at

DEEPEST = 20  # pairs within pairs. Deeper ones keep their order, and are not matched to words.
ALIKE = 70  # the least similarity, from 0 to 100, of two forms of one word. A rule of thumb.


class Item(NamedTuple):
    """A mark and, if its closer is in the same sentence, that and the marks between them."""

    mark: Mark
    closer: Mark | None
    inner: Sequence[Mark]


def items(marks: Sequence[Mark], depth: int = 0) -> Iterator[Item]:
    """The outermost of `marks`."""
    places, at = {id(mark): number for number, mark in enumerate(marks)}, 0
    while at < len(marks):
        end = places.get(id(marks[at].closer), at) if depth < DEEPEST else at
        yield Item(marks[at], marks[end] if end > at else None, marks[at + 1 : end])
        at = end + 1


def enclosed(text: str, marks: Sequence[Mark], depth: int = 0) -> Iterator[tuple[int, int]]:
    """The stretches of `text` that pairs of marks enclose, where the words must be found to place them."""
    for mark, closer, inner in items(marks, depth):
        if closer:
            if mark.at < closer.at and any(map(str.isalnum, text[: mark.at] + text[closer.at :])):
                yield mark.at, closer.at
            yield from enclosed(text, inner, depth + 1)


class Placer:
    """Places marks from the sentence `source` in its translation `text`, which still has signs for `parts`.

    `hints` has a translation of each enclosed stretch by itself, beside its original.
    """

    def __init__(
        self, source: str, text: str, parts: Sequence[Part], hints: Mapping[tuple[int, int], str]
    ) -> None:
        self._text, self._hints, self._units = text, hints, list(UNIT.finditer(text))
        self._words = [
            (part_at(u[0][0], parts).target if SIGN.match(u[0]) else u[0]).lower() for u in self._units
        ]
        self._source = source
        self._source_end = len(source) - next(
            (n for n, c in enumerate(reversed(source)) if c.isalnum() or c == "\ufffc"), 0
        )
        self._end = max(
            (at + 1 for at, word in enumerate(self._words) if any(map(str.isalnum, word))), default=0
        )

    def marked(self, marks: Sequence[Mark]) -> str:
        pieces, done = [], 0
        for place, mark in self._placed(marks, 0, len(self._units), 0):
            starts = mark.opens and place < len(self._units)
            at = max(
                done, self._units[place].start() if starts else self._units[place - 1].end() if place else 0
            )
            leads = not at and mark.text.startswith(" ")  # With no word before it, it leans on the next.
            pieces += [self._text[done:at], mark.text[1:] + " " if leads else mark.text]
            done = at
        return ("".join(pieces) + self._text[done:]).strip(" ")

    def shouted(self, start: int, end: int) -> str:
        """The text with capitals for the words that translate a stretch of the source."""
        first, last = self.span(start, end, [True] * len(self._units), 0, len(self._units))
        a, b = (self._units[first].start(), self._units[last - 1].end()) if last > first else (0, 0)
        return self._text[:a] + self._text[a:b].upper() + self._text[b:]

    def _guess(self, at: int) -> int:
        """The place among the units that is as far along as the source's character `at`."""
        if at >= self._source_end:
            return len(self._units) if at >= len(self._source) else self._end
        return round(at / self._source_end * self._end)

    def _placed(self, marks: Sequence[Mark], low: int, high: int, depth: int) -> list[tuple[int, Mark]]:
        """The marks in their new order, each with its place from `low` to `high`. Single ones keep theirs."""
        found, free = list(items(marks, depth)), [True] * len(self._units)
        spans = {
            n: (at := min(max(self._guess(x.mark.at), low), high), at)
            for n, x in enumerate(found)
            if not x.closer
        }
        ceilings, ceiling, floor = [], high, low
        for number in reversed(range(len(found))):
            ceiling = min(ceiling, spans.get(number, (high,))[0])
            ceilings.append(ceiling)
        for number, ((mark, closer, _), ceiling) in enumerate(zip(found, reversed(ceilings), strict=True)):
            if closer:
                first, last = spans[number] = self.span(mark.at, closer.at, free, floor, ceiling)
                free[first:last] = [False] * (last - first)
            else:
                floor, spans[number] = ceiling, (ceiling, ceiling)
        placed: list[tuple[int, Mark]] = []
        for number in sorted(spans, key=lambda number: (spans[number], number)):
            (mark, closer, inner), (first, last) = found[number], spans[number]
            first = max(first, placed[-1][0] if placed else low)
            placed += (
                [(first, mark), *self._placed(inner, first, max(first, last), depth + 1)]
                if inner
                else [(first, mark)]
            )
            placed += [(max(first, last), closer)] if closer else []
        return placed

    def span(self, start: int, end: int, free: Sequence[bool], low: int, high: int) -> tuple[int, int]:
        """The `free` units, from `low` to `high`, that best match a stretch of the source."""
        guess = [min(max(self._guess(at), low), high) for at in (start, end)]
        if (hint := self._hints.get((start, end))) is None and all(free[guess[0] : guess[1]]):
            return guess[0], guess[1]
        wanted, inside = UNIT.findall((hint or "").lower()), self._source[start:end].strip()
        gains = [self._match(word, hint or "", wanted) for word in self._words[low:high]]
        best, size, total = (-1e9, guess[0], guess[0]), max(1, guess[1] - guess[0]), max(1, len(self._units))
        opening_clause = not start and any(mark in ",.?!" for mark in self._source[end - 1 : end + 1])
        for first in [guess[0]] if opening_clause else range(low, high):
            gain = 0.0
            for last in range(first + 1, min(high, first + 2 * size + 3) + 1):
                if not free[last - 1]:
                    break
                gain += gains[last - 1 - low]
                ends_alike = self._words[last - 1][-1].isalnum() == (
                    inside[-1:].isalnum() or inside[-1:] == "\ufffc"
                )
                distance = abs(first - guess[0]) + abs(last - guess[1])
                fit = gain + ends_alike + self._words[first][0].isalnum() - 1.5 * distance / total
                best = max(best, (fit - 0.4 * abs(last - first - size) / size, first, last))
        return best[1], best[2]

    @staticmethod
    def _match(word: str, hint: str, wanted: Sequence[str]) -> float:
        """How much a unit of the translation belongs to a stretch: from -0.4 to 0.6."""
        if not any(map(str.isalnum, word)):
            return 0.0
        found = process.extractOne(word, wanted, scorer=fuzz.ratio, score_cutoff=ALIKE)
        return (found[1] / 100 if found else float(len(word) > 3 and word in hint.lower())) - 0.4
