"""Which parts of a sentence pair translate each other.

Tokens are linked by a hidden Markov model for each direction (Vogel et al. 1996). The two learn from the
links that they agree on (Liang et al. 2006). A phrase pair is a run of words on each side, with no link that
leads out of it (Koehn et al. 2003).
"""

from collections.abc import Iterator, Sequence

import numpy as np

# The numbers in this file are rules of thumb.
# For each pass, the chance that a link lands near the one before it. At 0, the model is IBM Model 1.
LOCALITY = 0.0, 0.0, 0.5, 0.8, 0.8, 0.8
UNLINKED = 0.1  # the chance that a token has no partner
SAME_TOKEN = 30  # how much likelier a token is, at first, to be linked with itself than with another
LEAST_LINK = 0.4  # How many of their tokens two words must be expected to share a link in.
MOST_STRETCH = 3  # No side of a phrase pair has more than this many times the other's words, and one.
ROWS_AT_ONCE = 128

Row = tuple[np.ndarray, ...]  # the token ids of each side


def _explained(chances: np.ndarray, alone: np.ndarray, lengths: np.ndarray, locality: float) -> np.ndarray:
    """How likely each token is to be linked to each place on the other side, by forward-backward.

    `chances` [tokens, rows, places] are those of the token given the one at that place, and `alone`
    [tokens, rows] those of the token given none. `lengths` counts each row's places.
    """
    places = np.arange(chances.shape[-1], dtype=np.float32)
    real = (places < lengths[:, None]).astype(np.float32)
    emitted = (chances + UNLINKED * alone[..., None]) * real
    near = np.exp(-0.7 * abs(places - places[:, None] - 1).clip(max=20))
    far = (1 - locality) / lengths[:, None].astype(np.float32)
    near *= locality / near.sum(1).max()
    forward, backward = np.empty_like(emitted), np.ones_like(emitted)
    arriving = near[0] + far
    for at, here in enumerate(emitted):
        forward[at] = (mass := arriving * here) / mass.sum(1, keepdims=True)
        arriving = forward[at] @ near + far
    for at in range(len(emitted) - 1, 0, -1):
        mass = backward[at] * emitted[at]
        backward[at - 1] = (mass / mass.sum(1, keepdims=True)) @ near.T + far
    forward *= backward
    return forward / forward.sum(2, keepdims=True) * chances / (emitted + 1e-30)


def link_tokens(rows: Sequence[Row]) -> Iterator[tuple[int, np.ndarray]]:
    """Each row's number, and the chances [first side's tokens, second side's] that two are linked."""
    padding = max(int(side.max()) for row in rows for side in row) + 1
    order = sorted(range(len(rows)), key=lambda number: max(map(len, rows[number])))
    groups = [order[start : start + ROWS_AT_ONCE] for start in range(0, len(order), ROWS_AT_ONCE)]
    lengths = [np.array([list(map(len, rows[number])) for number in group]).T for group in groups]
    tokens = []  # for each group and side, [tokens, rows]
    for group, counts in zip(groups, lengths, strict=True):
        tokens.append([np.full((side.max(), len(group)), padding) for side in counts])
        for column, number in enumerate(group):
            for padded, side in zip(tokens[-1], rows[number], strict=True):
                padded[: len(side), column] = side
    # Each two tokens that meet get a number. A group's cells are [second's tokens, rows, first's tokens].
    met = [np.unique(a.T * (padding + 1) + b[..., None], return_inverse=True) for a, b in tokens]
    keys, numbers = np.unique(np.concatenate([each for each, _ in met]), return_inverse=True)
    by_group = np.split(numbers, np.cumsum([len(each) for each, _ in met]))
    cells = [(used, inverse.astype(np.int32)) for used, (_, inverse) in zip(by_group, met, strict=False)]
    del met
    ends = np.divmod(keys, padding + 1)
    real = (ends[0] < padding) & (ends[1] < padding)
    uses = [np.bincount(np.concatenate(side), minlength=padding + 1) for side in zip(*rows, strict=True)]
    alone = [np.where(each, each / each.sum(), 1).astype(np.float32) for each in uses]
    counts = np.where(ends[0] == ends[1], SAME_TOKEN, 1.0) * real
    for done, locality in enumerate(LOCALITY, 1):
        # A token that is seen once would otherwise explain every word of its sentence.
        tables = [(counts / (np.bincount(end, counts) + 1)[end]).astype(np.float32) for end in ends]
        counts = 1e-6 * real
        for group, sides, sizes, (used, cell) in zip(groups, tokens, lengths, cells, strict=True):
            there = _explained(tables[0][used][cell], alone[1][sides[1]], sizes[0], locality)
            back = _explained(tables[1][used][cell.T], alone[0][sides[0]], sizes[1], locality)
            agreed = np.sqrt(there * back.T)
            counts[used] += np.bincount(cell.ravel(), agreed.ravel(), len(used))
            if done == len(LOCALITY):
                for column, number in enumerate(group):
                    yield number, agreed[: sizes[1][column], column, : sizes[0][column]].T


def phrase_pairs(links: np.ndarray, starts: Sequence[np.ndarray]) -> np.ndarray:
    """The phrase pairs of one sentence pair, given its tokens' `links` and where each side's words start.

    Each is a row of five: the first side's first token and its end, the same for the second side, and the
    longer side's number of words. It starts and ends with linked words.
    """
    linked = np.add.reduceat(np.add.reduceat(links, starts[0], 0), starts[1], 1) > LEAST_LINK
    (first,), (words, others) = linked.any(1).nonzero(), linked.shape
    later = first >= first[:, None]
    lowest, highest = linked[first].argmax(1), others - linked[first, ::-1].argmax(1)
    low = np.minimum.accumulate(np.where(later, lowest, others), 1)[later]
    high = np.maximum.accumulate(np.where(later, highest, 0), 1)[later]
    start, end = (first[each] for each in later.nonzero())
    end = end + 1
    before = [np.concatenate([[0], linked.sum(axis).cumsum()]) for axis in (1, 0)]
    closed = before[0][end] - before[0][start] == before[1][high] - before[1][low]
    longer, shorter = np.maximum(end - start, high - low), np.minimum(end - start, high - low)
    kept = closed & (longer <= MOST_STRETCH * shorter + 1) & (end - start < words)
    edges = [np.append(each, size) for each, size in zip(starts, links.shape, strict=True)]
    found = edges[0][start], edges[0][end], edges[1][low], edges[1][high], longer
    return np.stack(found, 1)[kept].astype(np.int16)
