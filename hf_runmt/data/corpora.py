"""Prepared data, memory-mapped."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import AutoTokenizer

from hf_runmt.data.batches import Vocabulary
from hf_runmt.data.vocabulary import describe_vocabulary, encode_lines
from hf_runmt.formats import PREPARED
from hf_runmt.model.errors import UserError


class Corpus:
    """Aligned rows of token ids in one or more languages.

    Attributes:
        dataset: A column of ids for each language.
        order: Row numbers, sorted by the length of the row's longest side.
        rows_by_length: How many rows have each length.
        dropped: How many lines were left out, by reason.
        weights: One for each row, or `None`.
    """

    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        self.languages: list[str] = entry["languages"]
        self.dropped: dict[str, int] = entry["dropped"]
        self.rows_by_length = np.array(entry["rows_by_length"])
        self.dataset = Dataset.from_file(str(folder / f"{entry['name']}.arrow"))
        self.order = np.load(folder / f"{entry['name']}.order.npy", mmap_mode="r")
        weights = folder / f"{entry['name']}.weights.npy"
        self.weights = np.load(weights, mmap_mode="r") if weights.exists() else None
        # NumPy views of the mapped chunks are several times quicker than indexing the dataset.
        chunks = {language: self.dataset.data.column(language).chunks for language in self.languages}
        self._starts = np.cumsum([0, *map(len, chunks[self.languages[0]])])
        self._views = {
            language: [(chunk.offsets.to_numpy(), chunk.values.to_numpy()) for chunk in column]
            for language, column in chunks.items()
        }

    def __len__(self) -> int:
        return len(self.order)

    def tokens(self, language: str) -> int:
        return sum(int(offsets[-1] - offsets[0]) for offsets, _ in self._views[language])

    def predictions(self, language: str) -> float:
        """The weighted number of tokens, with each sentence's `</s>`."""
        if self.weights is None:
            return self.tokens(language) + len(self)
        chunks = zip(self._starts, self._views[language], strict=False)
        return sum(
            float(self.weights[at : at + len(ends) - 1] @ (np.diff(ends) + 1)) for at, (ends, _) in chunks
        )

    def spread(self, count: int) -> np.ndarray:
        """The numbers of `count` evenly spaced rows."""
        return np.arange(count) * len(self) // count

    def read(self, language: str, rows: np.ndarray) -> list[np.ndarray]:
        chunks = np.searchsorted(self._starts, rows, side="right") - 1
        views = self._views[language]
        sentences = []
        for chunk, row in zip(chunks.tolist(), (rows - self._starts[chunks]).tolist(), strict=True):
            offsets, values = views[chunk]
            sentences.append(values[offsets[row] : offsets[row + 1]])
        return sentences


class Corpora:
    """Everything that `prepare` wrote to a folder.

    Attributes:
        valid: The user's aligned validation text.
        held_out: Text set aside from each corpus whose languages no set of `valid` has.
        dictionaries: The user's word lists, each `{language: entries}`.
        token_counts: [languages, vocabulary].
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if "corpora" not in (manifest := PREPARED.read(self.folder)):
            raise UserError(f"{folder} holds no prepared data.")
        self.languages: list[str] = manifest["languages"]
        self.valid: list[dict[str, list[str]]] = manifest["valid"]
        self.held_out: list[dict[str, list[str]]] = manifest["held_out"]
        self.dictionaries: list[dict[str, list[str]]] = manifest["dictionaries"]
        self.corpora = [Corpus(self.folder, entry) for entry in manifest["corpora"]]
        self.token_counts = np.load(self.folder / "token_counts.npy")

    @functools.cached_property
    def tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.folder / "tokenizer", trust_remote_code=False)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return describe_vocabulary(self.tokenizer)

    @property
    def validation(self) -> list[dict[str, list[str]]]:
        return [*self.valid, *self.held_out]

    def unpaired(self, language: str, other: str) -> list[Corpus]:
        """The corpora in `language` that have no translation into `other`."""
        return [corpus for corpus in self.covering([language]) if other not in corpus.languages]

    def covering(self, languages: Sequence[str]) -> list[Corpus]:
        """The corpora that have all of `languages` aligned."""
        found = [corpus for corpus in self.corpora if set(languages) <= set(corpus.languages)]
        if not found:
            kind = "parallel text" if len(languages) > 1 else "text"
            raise UserError(f"There is no {kind} in {'-'.join(languages)}.")
        return found

    def sample(self, languages: Sequence[str], tokens: int) -> list[tuple[np.ndarray, ...]]:
        """Evenly spaced rows of aligned `languages` with about `tokens` a side, or every one."""
        corpora = [corpus for corpus in self.corpora if set(languages) <= set(corpus.languages)]
        total = sum(corpus.tokens(languages[0]) for corpus in corpora)
        found: list[tuple[np.ndarray, ...]] = []
        for corpus in corpora:
            rows = corpus.spread(max(1, len(corpus) * min(tokens, total) // total))
            found += zip(*(corpus.read(language, rows) for language in languages), strict=True)
        return found

    def entries(self, first: str, second: str) -> list[tuple[np.ndarray, ...]]:
        """The dictionaries' rows as ids. A first capital gives a word its tokens of mid-sentence."""
        rows: list[tuple[np.ndarray, ...]] = []
        for columns in self.dictionaries:
            if first in columns and second in columns:
                texts = ([word[:1].upper() + word[1:] for word in columns[n]] for n in (first, second))
                sides = map(functools.partial(encode_lines, self.tokenizer), texts, (first, second))
                rows += [tuple(map(np.array, row)) for row in zip(*sides, strict=True) if all(row)]
        return rows

    def length_quantile(self, share: float) -> int:
        """A length in tokens that `share` of the rows do not exceed."""
        counts = np.zeros(max(len(corpus.rows_by_length) for corpus in self.corpora))
        for corpus in self.corpora:
            counts[: len(corpus.rows_by_length)] += corpus.rows_by_length
        return int(np.searchsorted(counts.cumsum(), share * counts.sum()))
