"""Groups sentences into batches, any of which can be fetched by its number."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hf_runmt.data.batches import Sentences, Vocabulary
from hf_runmt.data.corpora import Corpus

MOST_SHUFFLED = 2**16  # batches; more are ordered by a stride, which needs no table. A judgement.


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
        self._vocabulary, self._languages = vocabulary, languages
        self._seed = [seed, zlib.crc32(name.encode())]
        self._runs = [(corpus, *run) for corpus in corpora for run in self._cut(corpus, tokens, sentences)]
        self._ends = np.cumsum([count for *_, count in self._runs])
        self._epoch, self._order = -1, np.zeros(0, np.int64)

    def _cut(self, corpus: Corpus, tokens: int, sentences: int | None) -> list[tuple[int, int, int]]:
        return _runs(corpus.rows_by_length, tokens, sentences)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return int(self._ends[-1])

    def _batch(self, epoch: int, within: int) -> int:
        if len(self) > MOST_SHUFFLED:
            stride, shift = _stride(np.random.default_rng([*self._seed, epoch]), len(self), spread=True)
            return (within * stride + shift) % len(self)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([*self._seed, epoch]).permutation(len(self))
        return int(self._order[within])

    def __getitem__(self, number: int) -> list[Sentences | Tensor]:
        """The sentences of each language and then, if their corpus has any, their weights."""
        epoch, within = divmod(number, len(self))
        batch = self._batch(epoch, within)
        run = int(np.searchsorted(self._ends, batch, side="right"))
        corpus, stop, size, count = self._runs[run]
        stop -= size * (batch - int(self._ends[run]) + count)
        start = max(0, stop - size)
        rows = corpus.order[self._shuffled(corpus, np.arange(start, stop), epoch)].astype(np.int64)
        sides = [Sentences.of(corpus.read(name, rows), name, self._vocabulary) for name in self._languages]
        return [*sides, *([] if corpus.weights is None else [torch.from_numpy(corpus.weights[rows])])]

    def _shuffled(self, corpus: Corpus, places: np.ndarray, epoch: int) -> np.ndarray:
        """Shuffle `places` among the rows of equal length, by a stride, which needs no table of all rows."""
        ends = corpus.rows_by_length.cumsum()
        lengths = np.searchsorted(ends, places, side="right")
        for length in np.unique(lengths):
            size = int(corpus.rows_by_length[length])
            stride, shift = _stride(np.random.default_rng([*self._seed, epoch, length]), size)
            first, here = ends[length] - size, lengths == length
            places[here] = first + ((places[here] - first) * stride + shift) % size
        return places


class MixedStream(BatchStream):
    """Batches of rows of any length, whose longer sides have about `tokens` in all.

    Each is a fairer sample of the text, which pays where padding costs nothing.
    """

    def _cut(self, corpus: Corpus, tokens: int, sentences: int | None) -> list[tuple[int, int, int]]:
        mean_length = np.average(np.arange(len(corpus.rows_by_length)), weights=corpus.rows_by_length) + 1
        size = max(1, min(round(tokens / mean_length), sentences or len(corpus)))
        return [(len(corpus), size, -(-len(corpus) // size))]

    def _shuffled(self, corpus: Corpus, places: np.ndarray, epoch: int) -> np.ndarray:
        stride, shift = _stride(np.random.default_rng([*self._seed, epoch]), len(corpus), spread=True)
        return super()._shuffled(corpus, (places * stride + shift) % len(corpus), epoch)


def _stride(rng: np.random.Generator, size: int, spread: bool = False) -> tuple[int, int]:
    """A random step and start that visit all `size` places. With `spread`, neighbours lie far apart."""
    stride, shift = rng.integers(size, size=2).tolist()
    if spread:
        stride = round(size * 0.618) + stride // 10_000  # the golden section, moved by up to 0.01% of `size`
    while math.gcd(stride, size) != 1:
        stride += 1
    return stride, shift


def _runs(rows_by_length: np.ndarray, tokens: int, sentences: int | None) -> list[tuple[int, int, int]]:
    """Cut the sorted rows into batches from the longest down, so that a batch's first row sets its size.

    For each run of batches of one size, returns where it ends, that size, and the number of batches.
    """
    ends = [0, *rows_by_length.cumsum().tolist()]
    runs, stop = [], ends[-1]
    for length in reversed(range(len(rows_by_length))):
        if stop > ends[length]:
            size = max(1, min(tokens // (length + 1), sentences or stop))
            count = -((ends[length] - stop) // size)
            runs.append((stop, size, count))
            stop -= size * count
    return runs
