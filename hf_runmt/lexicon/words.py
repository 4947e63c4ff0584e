"""A bounded sample of one language's text, as whole words."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # Translating needs no datasets, which is slow to import.
    from hf_runmt.data.corpora import Corpora

MAX_TOKENS, MAX_WORDS = 1_000_000, 6000  # for each language: rules of thumb that bound the lexicon's cost

Word = tuple[int, ...]


def split_words(ids: Sequence[int], continues_word: Sequence[bool]) -> Iterator[Word]:
    start = 0
    for at in range(1, len(ids) + 1):
        if at == len(ids) or not continues_word[ids[at]]:
            yield tuple(ids[start:at])
            start = at


class WordText:
    """A sample of one language's text: its commonest `words` in order, their `spellings` and `counts`.

    `stream` is the text as indices into `words`, with `edge` around sentences and `edge + 1` for other words.
    """

    def __init__(self, corpora: "Corpora", language: str) -> None:
        self._continues = corpora.vocabulary.continues_word.tolist()
        sample = corpora.sample([language], MAX_TOKENS)
        sentences = [list(split_words(ids.tolist(), self._continues)) for (ids,) in sample]
        common = collections.Counter(itertools.chain(*sentences)).most_common(MAX_WORDS)
        self.words = [word for word, _ in common]
        self.counts = np.array([count for _, count in common], np.float32)
        self.spellings: list[str] = corpora.tokenizer.batch_decode([list(word) for word in self.words])
        self.edge = len(self.words)
        self._index = {word: number for number, word in enumerate(self.words)}
        closed = ([*self._numbers(sentence), self.edge] for sentence in sentences)
        self.stream = np.array([self.edge, *itertools.chain.from_iterable(closed)])

    def _numbers(self, words: Iterable[Word]) -> list[int]:
        return [self._index.get(word, self.edge + 1) for word in words]

    def knows(self, ids: np.ndarray) -> bool:
        """Whether any of these words is among the commonest."""
        return min(self.read(ids)) < self.edge

    def read(self, ids: np.ndarray) -> list[int]:
        """A sentence's token ids as word numbers, like those of `stream`."""
        return self._numbers(split_words(ids.tolist(), self._continues))
