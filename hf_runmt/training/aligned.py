"""What a run learns by aligning its parallel text: which phrases, and which tokens, translate each other."""

import re
import weakref

import numpy as np
from scipy import sparse

from hf_runmt.data.batches import Direction
from hf_runmt.data.corpora import Corpora
from hf_runmt.lexicon.phrases import link_tokens, phrase_pairs
from hf_runmt.training.rewriting import Pair, as_row

ALIGNED_CELLS = 16_000_000  # about how many pairs of tokens, each within a sentence pair, are aligned
LEAST_CHANCE = 0.05  # of a link that is counted
LONGEST_SHORT = 4  # words


def short(spans: np.ndarray) -> list[list[int]]:
    """The places of the phrase pairs that have only a few words."""
    return spans[spans[:, 4] <= LONGEST_SHORT, :4].tolist()


class Aligned:
    """A sample of the parallel text in two `languages`, aligned. Given `word`, to find words, it has phrases.

    Attributes:
        spans: The `phrase_pairs` of each sentence pair.
        phrases: Every short one of those.
        listed: The entries of any word lists.
        links: [first language's tokens, second's]: how often the two are linked.
    """

    def __init__(self, corpora: Corpora, languages: Direction, word: re.Pattern[str] | None) -> None:
        rows = corpora.sample(languages, ALIGNED_CELLS // (corpora.length_quantile(0.9) + 1))
        self.has_phrases = word is not None
        self.spans: dict[Pair, np.ndarray] = {}
        self.phrases: list[Pair] = []
        self.listed = [(as_row(a.tolist()), as_row(b.tolist())) for a, b in corpora.entries(*languages)]
        found = [(np.zeros(0, np.float32), np.zeros(0, int), np.zeros(0, int))]
        for number, links in link_tokens(rows) if rows else ():
            if word:
                first, second = (as_row(side.tolist()) for side in rows[number])
                starts = [np.array([at.start() for at in word.finditer(side)]) for side in (first, second)]
                self.spans[first, second] = spans = phrase_pairs(links, starts)
                self.phrases += [(first[a:b], second[c:d]) for a, b, c, d in short(spans)]
            here, there = (links > LEAST_CHANCE).nonzero()
            found.append((links[here, there], rows[number][0][here], rows[number][1][there]))
        chances, *tokens = map(np.concatenate, zip(*found, strict=True))
        self.links = sparse.csr_array((chances, tuple(tokens)), (corpora.token_counts.shape[1],) * 2)


_found: weakref.WeakKeyDictionary[Corpora, dict[Direction, Aligned]] = weakref.WeakKeyDictionary()


def aligned(corpora: Corpora, languages: Direction, word: re.Pattern[str] | None = None) -> Aligned:
    """The alignment of `languages` in alphabetical order. A run's stages share one."""
    known, languages = _found.setdefault(corpora, {}), (min(languages), max(languages))
    if languages not in known or (word and not known[languages].has_phrases):
        known[languages] = Aligned(corpora, languages, word)
    return known[languages]
