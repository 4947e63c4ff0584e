"""Makes new pairs from the phrases of real ones, so that a few thousand are not simply learned by heart."""

import random
import re
import weakref

import numpy as np

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Direction
from hf_runmt.data.corpora import Corpora
from hf_runmt.lexicon.phrases import link_tokens, phrase_pairs
from hf_runmt.training.rewriting import Pair, Rewriter, as_row

ALIGNED_CELLS = 16_000_000  # about how many pairs of tokens, each within a sentence pair, are aligned
# Shares of the rows: those that are cut down to one phrase, and those in which phrases are swapped.
CUT, SWAPPED = 0.25, 0.5
LONGEST_SWAPPED = 4  # words
TOKENS_A_SWAP = 8  # A row has up to one swap for so many tokens, and one more.
LISTED = 0.25  # the share of the swaps that bring in an entry of a word list, if there is one


class Phrases:
    """The phrase pairs of a sample of the parallel text in two `languages`. `word` finds a row's words."""

    def __init__(self, corpora: Corpora, languages: Direction, word: re.Pattern[str]) -> None:
        rows = corpora.sample(languages, ALIGNED_CELLS // (corpora.length_quantile(0.9) + 1))
        self._spans: dict[Pair, np.ndarray] = {}
        for number, links in link_tokens(rows) if rows else ():
            first, second = (as_row(side.tolist()) for side in rows[number])
            starts = [np.array([at.start() for at in word.finditer(side)]) for side in (first, second)]
            self._spans[first, second] = phrase_pairs(links, starts)
        self._short = [
            (first[a:b], second[c:d])
            for (first, second), spans in self._spans.items()
            for a, b, c, d in _short(spans)
        ]
        self._listed = [(as_row(a.tolist()), as_row(b.tolist())) for a, b in corpora.entries(*languages)]

    def recombined(self, pair: Pair, rng: random.Random) -> Pair:
        """`pair` itself, or one of its phrases, or `pair` with other phrases in place of some."""
        spans, draw = self._spans.get(pair), rng.random()
        if spans is None or not len(spans) or draw >= CUT + SWAPPED:
            return pair
        if draw < CUT:
            a, b, c, d, _ = rng.choice(spans.tolist())
            return pair[0][a:b], pair[1][c:d]
        first, second, short = list(pair[0]), list(pair[1]), _short(spans)
        done: list[tuple[int, int]] = []
        for a, b, c, d in (
            rng.choices(short, k=rng.randint(1, 1 + len(first) // TOKENS_A_SWAP)) if short else ()
        ):
            if all(b <= start or end <= a for start, end in done):
                done.append((a, b))
                new = rng.choice(self._listed if self._listed and rng.random() < LISTED else self._short)
                # The lists keep their lengths, so that the other phrases keep their places.
                first[a:b], second[c:d] = [new[0]] + [""] * (b - a - 1), [new[1]] + [""] * (d - c - 1)
        return "".join(first), "".join(second)


def _short(spans: np.ndarray) -> list[list[int]]:
    return spans[spans[:, 4] <= LONGEST_SWAPPED, :4].tolist()


# A run's stages share its corpora, and so align them once.
_found: weakref.WeakKeyDictionary[Corpora, dict[Direction, Phrases]] = weakref.WeakKeyDictionary()


class Recombining(Rewriter):
    """Recombines the pairs of `corpora`, in either direction. Any other pair is left as it is."""

    setting = "recombine"

    def __init__(self, backbone: Backbone, corpora: Corpora) -> None:
        super().__init__(backbone)
        self._corpora, self._phrases = corpora, _found.setdefault(corpora, {})

    def _changed(self, pair: Pair, direction: Direction, rng: random.Random) -> Pair:
        if direction[0] > direction[1]:
            return self._changed(pair[::-1], direction[::-1], rng)[::-1]
        if direction not in self._phrases:
            self._phrases[direction] = Phrases(self._corpora, direction, self._word)
        return self._phrases[direction].recombined(pair, rng)
