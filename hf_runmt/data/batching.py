"""Length-bucketed batches in which any position can be reached at once."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hf_runmt.batches import Sentences, Vocabulary
from hf_runmt.data.corpora import Corpus


class BatchStream:
    """An endless sequence of batches of aligned `languages`, each row once in an epoch.

    A batch is a run of rows sorted by length, with at most `tokens` padded tokens a side and at most
    `sentences` rows. Epochs differ in the order of the batches, and of the rows that share a length.
    A batch depends only on `name`, `seed` and its number, so resuming needs no saved state.
    """

    def __init__(
        self,
        corpora: Sequence[Corpus],
        vocabulary: Vocabulary,
        languages: Sequence[str],
        tokens: int,
        sentences: int | None = None,
        name: str = "",
        seed: int = 0,
    ) -> None:
        self._corpora, self._vocabulary, self._languages = corpora, vocabulary, languages
        self._seed = [seed, zlib.crc32(name.encode())]
        self._spans = np.array(
            [
                (number, start, stop)
                for number, corpus in enumerate(self._corpora)
                for start, stop in _spans(corpus.rows_by_length, tokens, sentences)
            ]
        )
        self._epoch, self._order = -1, np.zeros(0, np.int64)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return len(self._spans)

    def __getitem__(self, number: int) -> list[Sentences | Tensor]:
        """The sentences of each language and then, if their corpus has any, their weights."""
        epoch, within = divmod(number, len(self))
        if epoch != self._epoch:
            self._epoch, self._order = (
                epoch,
                np.random.default_rng([*self._seed, epoch]).permutation(len(self)),
            )
        which, start, stop = self._spans[self._order[within]]
        corpus = self._corpora[which]
        rows = corpus.order[self._shuffled(corpus, np.arange(start, stop), epoch)].astype(np.int64)
        sides = [Sentences.of(corpus.read(name, rows), name, self._vocabulary) for name in self._languages]
        return [*sides, *([] if corpus.weights is None else [torch.from_numpy(corpus.weights[rows])])]

    def _shuffled(self, corpus: Corpus, places: np.ndarray, epoch: int) -> np.ndarray:
        """Permute places among those of equal length. A stride does so with no table of the corpus's size."""
        ends = corpus.rows_by_length.cumsum()
        lengths = np.searchsorted(ends, places, side="right")
        for length in np.unique(lengths):
            size = int(corpus.rows_by_length[length])
            stride, shift = (
                np.random.default_rng([*self._seed, epoch, length]).integers(size, size=2).tolist()
            )
            while math.gcd(stride, size) != 1:
                stride += 1
            first, here = ends[length] - size, lengths == length
            places[here] = first + ((places[here] - first) * stride + shift) % size
        return places


def _spans(rows_by_length: np.ndarray, tokens: int, sentences: int | None) -> list[tuple[int, int]]:
    """Cut the sorted rows into batches from the longest down, so that a batch's first row sets its size."""
    ends = rows_by_length.cumsum().tolist()
    spans = []
    stop, length = ends[-1], len(ends) - 1
    while stop > 0:
        while length > 0 and ends[length - 1] >= stop:
            length -= 1
        rows = max(1, min(tokens // (length + 1), sentences or stop))
        spans.append((max(0, stop - rows), stop))
        stop -= rows
    return spans
