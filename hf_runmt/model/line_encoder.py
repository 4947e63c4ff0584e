"""Normalised lines to ids. This needs no Transformers, so worker processes can load it quickly."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .normalization import mark


@dataclass
class LineEncoder:
    backend: Any
    capitalized: Mapping[str, frozenset[str]]
    moses: bool
    without_diacritics: Sequence[str]

    def mark(self, line: str, language: str) -> str:
        capitalized = self.capitalized.get(language, ())
        return mark(line, language, capitalized, self.moses, language in self.without_diacritics)

    def __call__(self, lines: Iterable[str], language: str) -> list[list[int]]:
        """Without `</s>`."""
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True
        marked = [self.mark(line, language) for line in lines]
        return [encoding.ids for encoding in self.backend.encode_batch_fast(marked, add_special_tokens=False)]
