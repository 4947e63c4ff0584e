"""Normalised lines to ids. This needs no Transformers, so worker processes can load it quickly."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .normalization import BREAK, mark, with_case_mark


@dataclass
class LineEncoder:
    """The part of `RunmtTokenizer` that marks and encodes lines, with the same settings."""

    backend: Any
    capitalized: Mapping[str, frozenset[str]]
    moses: bool
    without_diacritics: Sequence[str]
    case_marks: bool = False

    def mark(self, line: str, language: str) -> str:
        capitalized = self.capitalized.get(language, ())
        sign, line = with_case_mark(line, capitalized) if self.case_marks else ("", line)
        return sign + mark(line, language, capitalized, self.moses, language in self.without_diacritics)

    def __call__(self, lines: Iterable[str], language: str) -> list[list[int]]:
        """The token ids of each line, without `</s>`."""
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True
        # No token spans a space or a break, so each distinct word is encoded once.
        rows = [self.mark(line, language).replace(" ", BREAK + " ").split(BREAK) for line in lines]
        words = list(set(itertools.chain.from_iterable(rows)))
        encoded = self.backend.encode_batch_fast(words, add_special_tokens=False)
        ids = {word: encoding.ids for word, encoding in zip(words, encoded, strict=True)}
        return [[token for word in row for token in ids[word]] for row in rows]
