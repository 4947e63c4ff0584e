"""Makes new pairs from the phrases of real ones, so that a few thousand are not simply learned by heart."""

import random

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Direction
from hf_runmt.data.corpora import Corpora
from hf_runmt.training.aligned import aligned, short
from hf_runmt.training.rewriting import Pair, Rewriter

# Shares of the rows: those that are cut down to one phrase, and those in which phrases are swapped.
CUT, SWAPPED = 0.25, 0.5
TOKENS_A_SWAP = 8  # A row has up to one swap for so many tokens, and one more.
LISTED = 0.25  # the share of the swaps that bring in an entry of a word list, if there is one


class Recombining(Rewriter):
    """Recombines the pairs of `corpora`, in either direction. Any other pair is left as it is."""

    setting = "recombine"

    def __init__(self, backbone: Backbone, corpora: Corpora) -> None:
        super().__init__(backbone)
        self._corpora = corpora

    def _changed(self, pair: Pair, direction: Direction, rng: random.Random) -> Pair:
        """`pair` itself, or one of its phrases, or `pair` with other phrases in place of some."""
        if direction[0] > direction[1]:
            return self._changed(pair[::-1], direction[::-1], rng)[::-1]
        text, draw = aligned(self._corpora, direction, self._word), rng.random()
        spans = text.spans.get(pair)
        if spans is None or not len(spans) or draw >= CUT + SWAPPED:
            return pair
        if draw < CUT:
            a, b, c, d, _ = rng.choice(spans.tolist())
            return pair[0][a:b], pair[1][c:d]
        first, second, places = list(pair[0]), list(pair[1]), short(spans)
        done: list[tuple[int, int]] = []
        for _ in range(rng.randint(1, 1 + len(first) // TOKENS_A_SWAP) if places else 0):
            a, b, c, d = rng.choice(places)
            if all(b <= start or end <= a for start, end in done):
                done.append((a, b))
                new = rng.choice(text.listed if text.listed and rng.random() < LISTED else text.phrases)
                # The lists keep their lengths, so that the other phrases keep their places.
                first[a:b], second[c:d] = [new[0]] + [""] * (b - a - 1), [new[1]] + [""] * (d - c - 1)
        return "".join(first), "".join(second)
