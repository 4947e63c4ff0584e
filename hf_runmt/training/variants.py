"""Rewrites some training pairs alike on both sides, to teach a model to copy, and to ignore a line's style.

Real pairs have too few names, numbers and capitals for that.
"""

import functools
import random
import re
from collections.abc import Callable

import regex

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Direction
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.normalization import AS_IS, CAPITAL, CAPITALS, JOIN, NUMBER_SLOTS, TITLE, WORD_SLOTS
from hf_runmt.text.numbers import in_digits
from hf_runmt.training.rewriting import Pair, Rewriter, as_row

# Shares of the rows: those whose words are replaced, and those whose style changes. Neither is tuned.
REWORDED, RESTYLED = 0.35, 0.04
# The share of reworded rows in which ordinary words go too. At 1, the quick start lost up to 0.9 BLEU.
ORDINARY = 0.35
COMMONEST = 60  # words of a language, which are never replaced: they are its grammar. A rule of thumb.
LEAST_PROBABILITY = 0.3  # of a lexicon's entry, for its words to count as linked. A rule of thumb.
NUMBER_SHAPES = ["1"] * 3 + ["10"] * 4 + ["100", "1000", "1000", "1.0", "10,0", "1:00", "10/00/1000"]
QUOTES = [('"', '"'), ("“", "”"), ("«", "»")]


class Variants(Rewriter):
    """Makes the variants for one model. It replaces words that both sides have, or that `lexicon` links."""

    setting = "variants"

    def __init__(self, backbone: Backbone, lexicon: Lexicon | None) -> None:
        super().__init__(backbone)
        backbone.model.config.slots = True
        self._tables, self._encoded = (
            lexicon.tables if lexicon else {},
            functools.lru_cache(4096)(self._encode),
        )
        self._links, self._pieces = functools.cache(self._linked_words), functools.cache(self._shared_pieces)
        self._number, self._name = (re.compile(self._any_token(each)) for each in (r" ?\d", f" ?{CAPITAL}.*"))
        self._letter = re.compile(self._any_token(r" ?\p{L}[\p{L}\p{M}]*"))
        self._ending = re.compile(self._any_token(" ?[.?!。]") + r"\Z")
        other = str.maketrans("'’", "’'")
        self._apostrophes = {
            n: self._encode(t.translate(other)) for n, t in enumerate(self._tokens) if re.search("['’]", t)
        }

    def _encode(self, text: str) -> str:
        return as_row(self._backbone.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids)

    def _linked_words(self, source: str, target: str) -> dict[str, list[str]]:
        entries = list(self._tables.get((source, target), {}).items())[COMMONEST:]
        return {
            as_row(word): [as_row(other) for other, p in best if p >= LEAST_PROBABILITY]
            for word, best in entries
            if self._letter.match(chr(word[0]))
        }

    def _shared_pieces(self, *languages: str) -> list[list[str]]:
        """Short tokens that both languages use: those that start a name, start a word, and go on with one."""
        tokens = {chr(number): self._tokens[number] for number in self._backbone.shared_ids(*languages)}
        shapes = map(regex.compile, (r" \p{Lu}\p{Ll}{0,2}", r" [\p{Ll}\p{Lo}]{1,3}", r"[\p{Ll}\p{Lo}]{1,3}"))
        return [[token for token, text in tokens.items() if shape.fullmatch(text)] for shape in shapes]

    def _changed(self, pair: Pair, direction: Direction, rng: random.Random) -> Pair:
        if (draw := rng.random()) < REWORDED:
            return self._reworded(*pair, direction, rng)
        return self._restyled(*pair, rng) if draw < REWORDED + RESTYLED else pair

    def _reworded(self, source: str, target: str, direction: Direction, rng: random.Random) -> Pair:
        """Replace some linked words by slots, or else by numbers and words that are made up."""
        words, others, links = self._word.findall(source), self._word.findall(target), self._links(*direction)
        found: dict[int, int] = {}  # a source word's place, and its partner's
        for at, word in enumerate(words):
            copied = self._number.match(word) or self._name.match(word) or len(word) > 1
            for other in [word] * bool(copied) + links.get(word, []):
                if (
                    others.count(other) == 1 == words.count(word)
                    and others.index(other) not in found.values()
                ):
                    found[at] = others.index(other)
                    break
        slots = [iter(NUMBER_SLOTS), iter(WORD_SLOTS)] if rng.random() < 0.5 else None
        chance = (rng.random() < ORDINARY) * rng.choice([1, 1.5, 3]) / max(len(found), 2)
        for at, partner in found.items():
            word, shared = words[at], words[at] == others[partner]
            is_number, is_name = bool(self._number.match(word)), bool(self._name.match(word))
            if rng.random() > (0.8 if shared and (is_number or is_name) else chance):
                continue
            is_number |= not shared and not is_name and rng.random() < 0.5
            spaces = [" " * self._tokens[ord(each[0])].startswith(" ") for each in (word, others[partner])]
            if slots:
                texts = [slot] * 2 if (slot := next(slots[not is_number], "")) else []
            elif is_number:
                number = re.sub(r"\d", lambda d: str(rng.randint(int(d[0]), 9)), rng.choice(NUMBER_SHAPES))
                texts = [in_digits(number, self._backbone.habits.of(code).zero) for code in direction]
            else:
                starts, rest = (pieces := self._pieces(*direction))[not is_name], pieces[2]
                if min(len(starts), len(rest)) > 10:  # In unlike scripts, words are not copied.
                    words[at] = others[partner] = "".join(
                        [rng.choice(starts), *rng.choices(rest, k=rng.randint(1, 3))]
                    )
                continue
            if texts:
                words[at], others[partner] = (
                    self._encoded(a + b) for a, b in zip(spaces, texts, strict=True)
                )
        return "".join(words), "".join(others)

    def _restyled(self, source: str, target: str, rng: random.Random) -> Pair:
        """Put both sides in another case or in quotation marks, and change the source's apostrophes."""
        signs = tuple(map(self._encoded, (CAPITALS, TITLE, AS_IS)))
        (opening, closing), unfinished = rng.choice(QUOTES), functools.partial(self._ending.sub, "")
        styles: list[Callable[[str], str]] = [
            lambda row: signs[0] + row,
            lambda row: signs[1] + row,
            lambda row: signs[2] + unfinished(row),
            lambda row: self._encoded(f" {opening}{JOIN}") + row + self._encoded(closing),
            unfinished,
        ]
        # The first two marks mean nothing to a tokenizer that never writes them.
        style = rng.choice(styles if self._backbone.tokenizer.case_marks else styles[2:])
        if not source.startswith(signs) and not target.startswith(signs):
            source, target = style(source), style(target)
        return source.translate(self._apostrophes), target
