"""Matches the words of two languages, with little parallel text or none.

Words that are spelt alike, or aligned in the parallel text, seed the matching. Then two words are alike if
they occur among words that already match, and the matching is made again, over more and more words.
Two languages that have parallel text are matched with a third together, and lend each other their evidence.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from hf_runmt.lexicon.words import WordText

# How many of the commonest words each pass matches. The last takes all of them. On unlike subjects, a
# common word's match is often rare, so the wider passes are the ones to repeat.
PASSES = (300,) * 2 + (600,) * 2 + (1200,) * 2 + (2400,) * 4 + (None,)
# The other numbers in this file are rules of thumb, with no record of what each is worth alone. Together
# they give the `lexicon` row of the ladder in docs/results.md.
CONTEXT_WORDS = 1500  # Only words this common serve as evidence about their neighbours.
SEED_WORDS, TYPICAL_WORDS = 2000, 1000  # How many of the commonest may be seeds, and make the typical vector.
WINDOW = 6  # words to either side
NEIGHBOUR_WEIGHTS = 1, 1, 0.7, 0.7, 3  # one place to either side, two places, and anywhere in the window
DAMPING = 0.28  # A neighbour's evidence is divided by its count to this power: common ones say less.
SPELLING_WEIGHT, ALIGNMENT_WEIGHT, FREQUENCY_WEIGHT = 0.6, 0.6, 0.05  # against 1 for the contexts' cosine
TRUSTED_LETTERS = 6  # Shorter words are often spelt alike by chance.
STEM_LETTERS, STEM_USES = 4, 3  # A word borrows this many uses from the others that begin as it does.
SEED_SIMILARITY, LINK_PROBABILITY = 0.35, 0.15  # what a pair must exceed to be a seed, and later a link
TEMPERATURE, FLATTENING = 0.03, 0.8  # Sinkhorn's divisor of similarities, and exponent of frequencies


@dataclass
class _Links:
    """Pairs of words [2, links] that translate each other, and the share [2, links] of each word's uses."""

    words: np.ndarray
    shares: np.ndarray


class Matching:
    """A matching of two languages' words. `aligned` says from 0 to 1 how surely each pair is known.

    Attributes:
        joint: [first's words, second's words], the probability that a word of running text is that pair.
        likeness: How alike the company of matched common words is: 0 by chance, and 1 at most.
    """

    def __init__(self, first: WordText, second: WordText, aligned: sparse.csr_array) -> None:
        self._frequencies = [torch.from_numpy(text.counts / text.counts.sum()) for text in (first, second)]
        self._neighbours = [_neighbours(text) for text in (first, second)]
        spelling = _spelling_similarity(first, second)
        top = slice(SEED_WORDS), slice(SEED_WORDS)
        self._links = _seeds((spelling[top] - 0.1 * self._frequency_gap(SEED_WORDS)).numpy() + aligned[top])
        self._prior = spelling.pow_(1.5).mul_(SPELLING_WEIGHT)
        known = aligned.tocoo()
        self._prior.numpy()[known.coords] += ALIGNMENT_WEIGHT * known.data
        self._prior = self._prior.half()  # to save memory

    def _frequency_gap(self, size: int | None) -> Tensor:
        return (self._frequencies[0][:size, None].log() - self._frequencies[1][:size].log()).abs_()

    def similarity(self, size: int | None) -> Tensor:
        """How alike each pair of the `size` commonest words is, in context, spelling and frequency."""
        sides = zip(self._neighbours, self._links.words, self._links.shares, strict=True)
        cosines = _centred_cosines(*(_contexts(*side, size) for side in sides))
        self._common = cosines[: PASSES[0], : PASSES[0]].clone()
        # Frequency is all that there is to go on at first, and says less as more words match.
        weight = FREQUENCY_WEIGHT * PASSES[0] / (size or CONTEXT_WORDS)
        return cosines.add_(self._prior[:size, :size]).sub_(self._frequency_gap(size), alpha=weight)

    def match(self, similarity: Tensor) -> None:
        sides = zip(self._frequencies, similarity.shape, strict=True)
        self.joint = _transport(similarity, *(shares[:size] ** FLATTENING for shares, size in sides))
        self._links = _relink(self._links, self.joint)
        common = self.joint[: PASSES[0], : PASSES[0]]
        self.likeness = float(((common * self._common).sum(1) / common.sum(1)).mean())


def match_words(matchings: Sequence[Matching], bridge: sparse.csr_array | None = None) -> None:
    """Run all passes of one matching, or of two with one second language. `bridge` aligns their firsts."""
    for size in PASSES:
        similarities = [matching.similarity(size) for matching in matchings]
        if bridge is not None:
            links = sparse.csr_array(bridge * bridge)[:size, :size]
            for parts in zip(*(similarity.split(500, 1) for similarity in similarities), strict=True):
                lent = _borrowed(links, parts[1]), _borrowed(sparse.csr_array(links.T), parts[0])
                for part, (evidence, trust) in zip(parts, lent, strict=True):
                    part.lerp_(evidence, trust / (1 + trust))
        for matching, similarity in zip(matchings, similarities, strict=True):
            matching.match(similarity)


def _borrowed(links: sparse.csr_array, similarity: Tensor) -> tuple[Tensor, Tensor]:
    """For each word, the mean similarities of its translations, and how sure those translations are."""
    totals = links.sum(1)[:, None]
    mean = sparse.csr_array(links / (totals + 1e-9), dtype=np.float32) @ similarity.numpy()
    return torch.from_numpy(mean), torch.from_numpy(np.sqrt(totals).clip(max=1)).float()


def _unit_rows(matrix: sparse.sparray) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix)
    return sparse.csr_array(matrix / np.sqrt((matrix * matrix).sum(1) + 1e-9)[:, None], dtype=np.float32)


def _products(rows: sparse.csr_array, columns: sparse.csr_array) -> Tensor:
    """`rows @ columns.T`. Slices of `columns` are made dense, which is quicker and bounds the memory."""
    result = torch.empty(rows.shape[0], columns.shape[0])
    for at in range(0, columns.shape[0], 256):
        result[:, at : at + 256] = torch.from_numpy(rows @ columns[at : at + 256].T.toarray(order="C"))
    return result


def _centred_cosines(rows: list[sparse.csr_array], columns: list[sparse.csr_array]) -> Tensor:
    """The weighted mean cosine of several kinds of unit vectors, each less its language's typical one.

    Subtracting that would make the vectors dense, so its part in the products is added as a few more axes.
    """
    left, right, weights = [], [], np.square(NEIGHBOUR_WEIGHTS) / np.square(NEIGHBOUR_WEIGHTS).sum()
    for x, y, weight in zip(rows, columns, weights, strict=True):
        m, n = x[:TYPICAL_WORDS].mean(0), y[:TYPICAL_WORDS].mean(0)
        lengths = [np.sqrt(((v * v).sum(1) - 2 * (v @ c) + c @ c).clip(1e-6)) for v, c in ((x, m), (y, n))]
        more_axes = np.c_[np.ones(x.shape[0]), m @ n - x @ n]
        left.append(sparse.hstack([x, more_axes]) * (weight / lengths[0])[:, None])
        right.append(sparse.hstack([y, np.c_[-(y @ m), np.ones(y.shape[0])]]) / lengths[1][:, None])
    return _products(*(sparse.hstack(side, "csr", np.float32) for side in (left, right)))


def _plain(spelling: str) -> str:
    letters = unicodedata.normalize("NFKD", spelling.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _spelling_similarity(*texts: WordText) -> Tensor:
    """The cosine of the words' letter pairs and triples, without case or accents, weighted by rarity."""
    spellings = [spelling for text in texts for spelling in text.spellings]
    numbers: dict[str, int] = {}
    words, grams = [], []
    for index, spelling in enumerate(spellings):
        plain = f"<{_plain(spelling)}>"
        for gram in dict.fromkeys(plain[at : at + n] for n in (2, 3) for at in range(len(plain) - n + 1)):
            words.append(index)
            grams.append(numbers.setdefault(gram, len(numbers)))
    present = sparse.csr_array((np.ones(len(words)), (words, grams)))
    vectors = _unit_rows(present * np.log1p(len(spellings) / present.sum(0)))
    trust = torch.tensor([min(1.0, len(w) / TRUSTED_LETTERS) if w.isalpha() else 1.0 for w in spellings])
    split = texts[0].edge
    return _products(vectors[:split], vectors[split:]).mul_(torch.minimum(trust[:split, None], trust[split:]))


def _seeds(similarity: np.ndarray) -> _Links:
    """Words that are each other's best match, and a good one."""
    rows, best = np.arange(len(similarity)), similarity.argmax(1)
    good = (similarity.argmax(0)[best] == rows) & (similarity[rows, best] > SEED_SIMILARITY)
    return _Links(np.stack([rows[good], best[good]]), np.ones((2, good.sum())))


def _neighbours(text: WordText) -> list[sparse.csr_array]:
    """Counts of the words one and two places to either side, and anywhere near."""
    stream, size = text.stream, text.edge + 2
    sentence = np.cumsum(stream == text.edge)
    after = []
    for distance in range(1, WINDOW + 1):
        at = np.flatnonzero(sentence[:-distance] == sentence[distance - 1 : -1])
        pairs = stream[at], stream[at + distance]
        after.append(sparse.csr_array((np.ones(len(at), np.float32), pairs), shape=(size, size)))
    near = sum(counts + counts.T for counts in after)
    borrowing = _with_relatives(text)
    kinds = after[0], after[0].T, after[1], after[1].T, near
    return [sparse.csr_array(borrowing @ counts) for counts in kinds]


def _with_relatives(text: WordText) -> sparse.csr_array:
    """A matrix [words, words and the two marks] that adds to a word a few uses of its other forms."""
    plain = map(_plain, text.spellings)
    stems = [word[:STEM_LETTERS] if len(word) >= STEM_LETTERS else f" {n}" for n, word in enumerate(plain)]
    stem_numbers = np.unique(stems, return_inverse=True)[1]
    members = sparse.csr_array((np.ones(text.edge), (np.arange(text.edge), stem_numbers)))
    others = members @ members.T - sparse.eye_array(text.edge)
    shares = np.minimum(1, STEM_USES / (others @ text.counts + 1e-9))
    mixed = sparse.csr_array(others * shares[:, None] + sparse.eye_array(text.edge), dtype=np.float32)
    mixed.resize((text.edge, text.edge + 2))
    return mixed


def _contexts(
    neighbours: list[sparse.csr_array], linked: np.ndarray, shares: np.ndarray, size: int | None
) -> list[sparse.csr_array]:
    """Vectors for each word whose axes are the links and the sentence's edge, and so suit both languages."""
    edge = neighbours[0].shape[0]
    axes = np.append(linked, edge), np.arange(len(linked) + 1)
    to_links = sparse.csr_array((np.append(shares, 1), axes), shape=(edge + 2, len(linked) + 1))
    parts = []
    for counts in neighbours:
        totals = counts.sum(0) @ to_links + 1
        counts = counts[:size] @ to_links
        counts.data = np.sqrt(counts.data) / totals[counts.indices] ** DAMPING
        parts.append(_unit_rows(counts))
    return parts


def _transport(similarity: Tensor, row_shares: Tensor, column_shares: Tensor) -> Tensor:
    """Pair probabilities by Sinkhorn scaling: each word gets about its share, so none matches everyone."""
    similarity -= similarity.amax(1, keepdim=True)
    kernel = similarity.sub_(similarity.amax(0)).div_(TEMPERATURE).clamp_(min=-40).exp_()
    columns = torch.ones_like(column_shares)
    for _ in range(10):
        rows = row_shares / row_shares.sum() / (kernel @ columns)
        columns = column_shares / column_shares.sum() / (rows @ kernel)
    return kernel.mul_(rows[:, None]).mul_(columns)


def _relink(links: _Links, joint: Tensor) -> _Links:
    """The likely pairs of `joint`, and the seeds among words that it has not reached yet."""
    unreached = (links.words >= np.array(joint.shape)[:, None]).all(0)
    joint = joint[:CONTEXT_WORDS, :CONTEXT_WORDS]
    shares = torch.stack([joint / joint.sum(1, keepdim=True), joint / joint.sum(0, keepdim=True)])
    words = (shares.amax(0) > LINK_PROBABILITY).nonzero().T
    all_shares = np.hstack([shares[:, words[0], words[1]].numpy(), links.shares[:, unreached]])
    return _Links(np.hstack([words.numpy(), links.words[:, unreached]]), all_shares)
