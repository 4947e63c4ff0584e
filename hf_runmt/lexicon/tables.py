"""Word translations between languages."""

import functools
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from torch import Tensor

from hf_runmt.data.batches import Sentences
from hf_runmt.files import write_text
from hf_runmt.lexicon.alignment import align_words
from hf_runmt.lexicon.induction import Matching, match_words
from hf_runmt.lexicon.words import Word, WordText, split_words
from hf_runmt.model.errors import UserError

if TYPE_CHECKING:
    from hf_runmt.data.corpora import Corpora

logger = logging.getLogger(__name__)

# All but LEAST_LIKENESS are rules of thumb.
CANDIDATES = 4  # The most translations of a word. Any with a probability of 2% or less is dropped.
ALIGNED_PAIRS = 4_000_000  # about how many pairs of words, each within a sentence pair, are aligned
DICTIONARY_WEIGHT = 3  # against 1 for a pair that the parallel text always links
LEAST_LIKENESS = 0.19  # Four lexicons that were of no use had 0.13 to 0.17. Five others had over 0.2.
UNLIKE = (
    "Few words of the %(first)s and %(second)s texts could be matched, so expect poor translations between "
    "them. They are too short or too unlike. Add text on the same subjects in both, a few hundred "
    "pairs, or more words in a --dictionary %(first)s,%(second)s=FILE."
)
LISTED = "The %s-%s dictionary: %d of its %d entries have words that are common in both texts."
Table = dict[Word, list[tuple[Word, float]]]  # a word's translations with their probabilities, best first


class Lexicon:
    """A table of word translations for each direction."""

    def __init__(self, tables: dict[tuple[str, str], Table]) -> None:
        self.tables = tables

    @classmethod
    def induce(cls, corpora: "Corpora", pairs: Sequence[tuple[str, str]], parallel: bool = True) -> "Lexicon":
        """Learn both directions of each of `pairs`, and warn of texts that could hardly be matched.

        Any dictionary helps, and so does parallel text unless `parallel` is off.
        """
        text = functools.cache(functools.partial(WordText, corpora))
        paired = [set(corpus.languages) for corpus in corpora.corpora if parallel]

        def have_pairs(*languages: str) -> bool:
            return any(set(languages) <= each for each in paired)

        def aligned(first: str, second: str) -> sparse.csr_array:
            tokens = ALIGNED_PAIRS // (corpora.length_quantile(0.9) + 1)
            rows = corpora.sample([first, second], tokens) if parallel else []
            entries = corpora.entries(first, second)
            found, listed = (align_words(given, text(first), text(second)) for given in (rows, entries))
            if entries:
                used = sum(text(first).knows(one) and text(second).knows(other) for one, other in entries)
                level = logging.INFO if used else logging.WARNING
                logger.log(level, LISTED, first, second, used, len(entries))
            return found.maximum(listed * DICTIONARY_WEIGHT)

        tables = {}
        for firsts, second in _groups(pairs, have_pairs):
            matchings = [Matching(text(first), text(second), aligned(first, second)) for first in firsts]
            match_words(matchings, aligned(*firsts) if len(firsts) > 1 else None)
            for first, matching in zip(firsts, matchings, strict=True):
                tables[first, second] = _table(matching.joint, text(first), text(second))
                tables[second, first] = _table(matching.joint.T, text(second), text(first))
                if matching.likeness < LEAST_LIKENESS and not have_pairs(first, second):
                    logger.warning(UNLIKE, {"first": first, "second": second})
            del matchings, matching  # before the next are made
        return cls(tables)

    def translate(
        self, sentences: Sentences, into: str, rng: np.random.Generator | None = None
    ) -> tuple[list[list[int]], list[float]]:
        """Translate word by word, into ids and log-probabilities. With `rng`, words are sampled."""
        if sentences.language == into:
            return sentences.tolist(), [0.0] * len(sentences)
        table = self.tables.get((sentences.language, into))
        if table is None:
            raise UserError(f"The lexicon has no entries from {sentences.language} to {into}.")
        continues = sentences.vocabulary.continues_word.tolist()
        points = iter(rng.random(sentences.ids.numel()).tolist()) if rng else itertools.repeat(0.0)
        outputs, scores = [], []
        for row in sentences.tolist():
            output: list[int] = []
            score = 0.0
            for word in split_words(row, continues):
                point = next(points)
                for translation, probability in table.get(word) or [(word, 1.0)]:  # noqa: B007
                    point -= probability
                    if point < 0:
                        break
                output += translation
                score += math.log(probability)
            outputs.append(output)
            scores.append(score)
        return outputs, scores

    def save(self, path: Path) -> None:
        entries = [[*direction, list(table.items())] for direction, table in self.tables.items()]
        write_text(path, json.dumps(entries))

    @classmethod
    def load(cls, path: Path) -> "Lexicon":
        tables = {}
        for source, target, entries in json.loads(path.read_text("utf-8")):
            tables[source, target] = {tuple(word): [(tuple(w), p) for w, p in best] for word, best in entries}
        return cls(tables)


def _groups(
    pairs: Sequence[tuple[str, str]], have_pairs: Callable[..., bool]
) -> Iterator[tuple[list[str], str]]:
    """Each pair once, as languages to match with another: two together if they have parallel text."""
    waiting = sorted(pairs, key=lambda pair: have_pairs(*pair))
    while waiting:
        pair = waiting.pop(0)
        for other in waiting:
            if len(ends := set(pair) ^ set(other)) == 2 and have_pairs(*ends):
                waiting.remove(other)
                yield sorted(ends), min(set(pair) & set(other))
                break
        else:
            yield [pair[0]], pair[1]


def _table(joint: Tensor, source: WordText, target: WordText) -> Table:
    weights, best = joint.topk(min(CANDIDATES, joint.shape[1]))
    weights = weights / weights.sum(1, keepdim=True)
    return {
        word: [(target.words[index], round(p, 3)) for index, p in zip(indices, row, strict=True) if p > 0.02]
        for word, indices, row in zip(source.words, best.tolist(), weights.tolist(), strict=True)
    }
