"""Word translations between languages."""

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from hf_runmt.batches import Sentences
from hf_runmt.data.alignment import align_words
from hf_runmt.data.induction import match_words
from hf_runmt.data.words import Word, WordText, split_words
from hf_runmt.layout import write_text
from hf_runmt.model.errors import UserError

if TYPE_CHECKING:
    from hf_runmt.data.corpora import Corpora

CANDIDATES = 4
ALIGNED_TOKENS = 150_000  # The work of aligning grows with this times the length of a sentence.
Table = dict[Word, list[tuple[Word, float]]]  # a word's translations with their probabilities, best first


class Lexicon:
    """A table of word translations for each direction."""

    def __init__(self, tables: dict[tuple[str, str], Table]) -> None:
        self.tables = tables

    @classmethod
    def induce(cls, corpora: "Corpora", pairs: Sequence[tuple[str, str]], parallel: bool = True) -> "Lexicon":
        """Both directions of each of `pairs`. Their parallel text, if any, helps unless `parallel` is off."""
        texts = {language: WordText(corpora, language) for language in set(itertools.chain(*pairs))}
        tables = {}
        for first, second in pairs:
            sides = texts[first], texts[second]
            rows = corpora.sample([first, second], ALIGNED_TOKENS) if parallel else []
            joint = match_words(*sides, align_words(rows, *sides))
            tables[first, second] = _table(joint, texts[first], texts[second])
            tables[second, first] = _table(joint.T, texts[second], texts[first])
        return cls(tables)

    def translate(
        self, sentences: Sentences, into: str, rng: np.random.Generator | None = None
    ) -> tuple[list[list[int]], list[float]]:
        """Each sentence word by word, and its log-probability. With `rng`, words are sampled."""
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
        return cls(
            {
                (source, target): {
                    tuple(word): [(tuple(w), p) for w, p in options] for word, options in table
                }
                for source, target, table in json.loads(path.read_text("utf-8"))
            }
        )


def _table(joint: Tensor, source: WordText, target: WordText) -> Table:
    weights, best = joint.topk(min(CANDIDATES, joint.shape[1]))
    weights = weights / weights.sum(1, keepdim=True)
    return {
        word: [(target.words[index], round(p, 3)) for index, p in zip(indices, row, strict=True) if p > 0.02]
        for word, indices, row in zip(source.words, best.tolist(), weights.tolist(), strict=True)
    }
