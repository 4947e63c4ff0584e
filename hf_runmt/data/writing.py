"""Writes token ids to the files that a `Corpus` reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from datasets.arrow_writer import ArrowWriter


class CorpusWriter:
    """Writes a column of ids for each language, the rows' order by length and, if given, their weights.

    After the `with` block, `entry` holds what `Corpus` needs to open the result.
    """

    def __init__(self, stem: Path, languages: Sequence[str], vocab_size: int, max_length: int) -> None:
        self._stem, self._max_length = stem, max_length
        self._type = pa.list_(pa.uint16() if vocab_size <= 2**16 else pa.int32())
        schema = pa.schema(dict.fromkeys(languages, self._type))
        self._writer = ArrowWriter(path=f"{stem}.arrow", schema=schema)
        self._lengths = [np.zeros(0, np.int32)]
        self._weights: list[np.ndarray] = []
        self.entry: dict[str, Any] = {"name": stem.name, "languages": list(languages), "dropped": {}}

    def add(self, ids: Mapping[str, Any], weights: Sequence[float] | None = None) -> dict[str, Any]:
        """Write the rows that are not too long, and return their columns."""
        columns = {
            language: rows.cast(self._type) if isinstance(rows, pa.Array) else pa.array(rows, self._type)
            for language, rows in ids.items()
        }
        longest = np.max([column.value_lengths().to_numpy() for column in columns.values()], axis=0)
        fits = longest <= self._max_length
        if not fits.all():
            self.entry["dropped"]["too long"] = self.entry["dropped"].get("too long", 0) + int((~fits).sum())
        columns = {language: column.filter(fits) for language, column in columns.items()}
        self._writer.write_table(pa.table(columns))
        self._lengths.append(longest[fits])
        if weights is not None:
            self._weights.append(np.array(weights, np.float32)[fits])
        return columns

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._writer.close()
            return
        self._writer.finalize()
        lengths = np.concatenate(self._lengths)
        np.save(f"{self._stem}.order.npy", np.argsort(lengths, kind="stable").astype(np.uint32))
        if self._weights:
            np.save(f"{self._stem}.weights.npy", np.concatenate(self._weights))
        self.entry["rows_by_length"] = np.bincount(lengths).tolist()
