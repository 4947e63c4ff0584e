"""Which words translate each other in parallel text: IBM Model 1, with a liking for the diagonal."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hf_runmt.lexicon.words import WordText

# The numbers in this file are rules of thumb.
PASSES = 5  # of expectation-maximisation
DIAGONAL = 3.0  # How fast a link's log-chance falls with the gap between its words' relative places.
UNLINKED = 0.005  # The chance of leaving a word without a partner, as a share of the mean link's.


def align_words(rows: Sequence[Sequence[np.ndarray]], first: WordText, second: WordText) -> sparse.csr_array:
    """The share of their uses, 0 to 1, in which two words are linked: [first's words, second's words]."""
    if not rows:
        return sparse.csr_array((first.edge, second.edge), dtype=np.float32)
    sentences = [[text.read(row[side]) for row in rows] for side, text in enumerate((first, second))]
    words = [np.concatenate(side) for side in sentences]
    lengths = [np.array(list(map(len, side))) for side in sentences]
    # One entry for every two words that share a sentence pair.
    sizes = lengths[0] * lengths[1]
    pair = np.repeat(np.arange(len(rows)), sizes)
    within = np.divmod(np.arange(sizes.sum()) - (sizes.cumsum() - sizes)[pair], lengths[1][pair])
    places = [(length.cumsum() - length)[pair] + at for length, at in zip(lengths, within, strict=True)]
    relative = [(at + 0.5) / length[pair] for length, at in zip(lengths, within, strict=True)]
    nearness = np.exp(-DIAGONAL * abs(relative[0] - relative[1]))
    width = second.edge + 2
    keys, link = np.unique(words[0][places[0]] * width + words[1][places[1]], return_inverse=True)
    ends = np.divmod(keys, width)
    counts: np.ndarray = np.ones(len(keys))
    for _ in range(PASSES):
        shares = []
        for side in (0, 1):
            chance = (counts / np.bincount(ends[side], counts)[ends[side]])[link] * nearness
            explained = places[1 - side]
            shares.append(chance / (np.bincount(explained, chance) + UNLINKED * chance.mean())[explained])
        counts = np.bincount(link, np.sqrt(shares[0] * shares[1])) + 1e-12
    uses = [np.bincount(words[side])[ends[side]] + 0.5 for side in (0, 1)]  # Half a use damps rare words.
    strength = (counts / np.sqrt(uses[0] * uses[1])).astype(np.float32)
    kept = (strength > 0.02) & (ends[0] < first.edge) & (ends[1] < second.edge)
    return sparse.csr_array((strength[kept], (ends[0][kept], ends[1][kept])), (first.edge, second.edge))
