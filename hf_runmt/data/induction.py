"""Matches the words of two languages, with little parallel text or none.

Words that are spelt alike, or aligned in the parallel text, seed the matching. Then two words are alike if
they occur among words that already match, and the matching is made again, over more and more words.
"""

import unicodedata
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from hf_runmt.data.words import WordText

# How many of the commonest words each pass matches. The last takes all of them.
PASSES = (300,) * 4 + (600,) * 4 + (1200,) * 4 + (None,)
CONTEXT_WORDS = 1500  # Only words this common serve as evidence about their neighbours.
WINDOW, WINDOW_WEIGHT = 6, 2.0
SPELLING_WEIGHT, ALIGNMENT_WEIGHT, FREQUENCY_WEIGHT = 0.6, 0.6, 0.02
TRUSTED_LETTERS = 6  # Shorter words are often spelt alike by chance.
SEED_SIMILARITY, LINK_PROBABILITY = 0.35, 0.15
TEMPERATURE = 0.03


@dataclass
class _Links:
    """Pairs of words [2, links] that translate each other, and the share [2, links] of each word's uses."""

    words: np.ndarray
    shares: np.ndarray


def match_words(first: WordText, second: WordText, aligned: sparse.csr_array) -> Tensor:
    """[first's words, second's words]: the probability that a word of running text is that pair.

    `aligned` has that shape too, and says from 0 to 1 how surely the parallel text links each pair.
    """
    texts = first, second
    frequencies = [torch.from_numpy(text.counts / text.counts.sum()) for text in texts]
    spelling = _spelling_similarity(first, second)
    gap = (frequencies[0].log()[:, None] - frequencies[1].log()).abs_()
    links = _seeds((spelling[:2000, :2000] - 0.1 * gap[:2000, :2000]).numpy() + aligned[:2000, :2000])
    prior = spelling.square_().mul_(SPELLING_WEIGHT).sub_(gap, alpha=FREQUENCY_WEIGHT)
    known = aligned.tocoo()
    prior.numpy()[known.coords] += ALIGNMENT_WEIGHT * known.data
    neighbours = [_neighbours(text) for text in texts]
    for size in PASSES:
        rows, columns = (
            _contexts(neighbours[side], links.words[side], links.shares[side], size) for side in (0, 1)
        )
        similarity = _products(rows, columns).add_(prior[:size, :size])
        joint = _transport(similarity, frequencies[0][:size], frequencies[1][:size])
        links = _relink(links, joint)
    return joint


def _unit_rows(matrix: sparse.sparray) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    return sparse.csr_array(matrix / np.sqrt((matrix * matrix).sum(1) + 1e-9)[:, None], dtype=np.float32)


def _products(rows: sparse.csr_array, columns: sparse.csr_array) -> Tensor:
    """`rows @ columns.T`. Slices of `columns` are made dense, which is quicker and bounds the memory."""
    slices = (columns[at : at + 256].T.toarray(order="C") for at in range(0, columns.shape[0], 256))
    return torch.cat([torch.from_numpy(rows @ dense) for dense in slices], 1)


def _spelling_similarity(*texts: WordText) -> Tensor:
    """The cosine of the words' letter pairs and triples, without case or accents, weighted by rarity."""
    spellings = [spelling for text in texts for spelling in text.spellings]
    numbers: dict[str, int] = {}
    words, grams = [], []
    for index, spelling in enumerate(spellings):
        letters = (
            c for c in unicodedata.normalize("NFKD", spelling.casefold()) if not unicodedata.combining(c)
        )
        plain = f"<{''.join(letters)}>"
        for gram in dict.fromkeys(plain[at : at + n] for n in (2, 3) for at in range(len(plain) - n + 1)):
            words.append(index)
            grams.append(numbers.setdefault(gram, len(numbers)))
    present = sparse.csr_array((np.ones(len(words)), (words, grams)))
    vectors = _unit_rows(present * np.log1p(len(spellings) / present.sum(0)))
    trust = torch.tensor(
        [min(1.0, len(word) / TRUSTED_LETTERS) if word.isalpha() else 1.0 for word in spellings]
    )
    split = texts[0].edge
    return _products(vectors[:split], vectors[split:]).mul_(torch.minimum(trust[:split, None], trust[split:]))


def _seeds(similarity: np.ndarray) -> _Links:
    """Words that are each other's best match, and a good one."""
    rows, best = np.arange(len(similarity)), similarity.argmax(1)
    good = (similarity.argmax(0)[best] == rows) & (similarity[rows, best] > SEED_SIMILARITY)
    return _Links(np.stack([rows[good], best[good]]), np.ones((2, good.sum())))


def _neighbours(text: WordText) -> list[tuple[sparse.csr_array, float]]:
    """Counts of the words one and two places to either side, and anywhere near; each with its weight."""
    stream, size = text.stream, text.edge + 2
    sentence = np.cumsum(stream == text.edge)
    after = []
    for distance in range(1, WINDOW + 1):
        left = np.flatnonzero(sentence[:-distance] == sentence[distance - 1 : -1])
        pairs = stream[left], stream[left + distance]
        after.append(sparse.csr_array((np.ones(len(left), np.float32), pairs), shape=(size, size)))
    near = sum(counts + counts.T for counts in after)
    placed = [(sparse.csr_array(counts), 1.0) for counts in (after[0], after[0].T, after[1], after[1].T)]
    return [*placed, (sparse.csr_array(near), WINDOW_WEIGHT)]


def _contexts(
    neighbours: list[tuple[sparse.csr_array, float]], linked: np.ndarray, shares: np.ndarray, size: int | None
) -> sparse.csr_array:
    """A vector for each word whose axes are the links and the sentence's edge, and so suit both languages."""
    edge = neighbours[0][0].shape[0] - 2
    axes = np.append(linked, edge), np.arange(len(linked) + 1)
    to_links = sparse.csr_array((np.append(shares, 1), axes), shape=(edge + 2, len(linked) + 1))
    parts = []
    for counts, weight in neighbours:
        counts = counts @ to_links
        totals = counts.sum(0) + 1
        counts = counts[:edge][:size]
        counts.data = np.sqrt(counts.data) / totals[counts.indices] ** 0.22  # Common neighbours say less.
        parts.append(_unit_rows(counts) * weight)
    return _unit_rows(sparse.hstack(parts))


def _transport(similarity: Tensor, row_shares: Tensor, column_shares: Tensor) -> Tensor:
    """Sinkhorn scaling: each word is used about as often as it occurs, so none becomes everyone's match."""
    kernel = similarity.sub_(similarity.max()).div_(TEMPERATURE).clamp_(min=-60).exp_()
    columns = torch.ones_like(column_shares)
    for _ in range(10):
        rows = row_shares / (kernel @ columns)
        columns = column_shares / (rows @ kernel)
    return kernel.mul_(rows[:, None]).mul_(columns)


def _relink(links: _Links, joint: Tensor) -> _Links:
    """The likely pairs of `joint`, and the seeds among words that it has not reached yet."""
    unreached = (links.words >= np.array(joint.shape)[:, None]).all(0)
    joint = joint[:CONTEXT_WORDS, :CONTEXT_WORDS]
    shares = torch.stack([joint / joint.sum(1, keepdim=True), joint / joint.sum(0, keepdim=True)])
    words = (shares.amax(0) > LINK_PROBABILITY).nonzero().T
    return _Links(
        np.hstack([words.numpy(), links.words[:, unreached]]),
        np.hstack([shares[:, words[0], words[1]].numpy(), links.shares[:, unreached]]),
    )
