"""Reads sentences from records with named fields: JSON Lines, Parquet and `datasets`."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_runmt.model.errors import UserError
from hf_runmt.text.languages import header_columns, named_columns
from hf_runmt.text.reading import Encoding, Row, read_lines

BATCH_ROWS = 5000  # records in memory at once: a judgement
Record = Mapping[str, Any]


def json_records(path: Path, encoding: Encoding) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line := line.strip("\ufeff \t"):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                advice = " Save the array as JSON Lines." if line[0] == "[" else ""
                raise UserError(f"{path}, line {number}: this is not a JSON object on one line.{advice}")
            yield record


def parquet_records(path: Path) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            for batch in pq.ParquetFile(file).iter_batches(BATCH_ROWS):
                yield from batch.to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def dataset_records(dataset: Any) -> Iterator[Record]:
    for table in dataset.with_format("arrow").iter(BATCH_ROWS):
        yield from table.to_pylist()


@functools.cache
def hub_dataset(address: str) -> Any:
    """Load a dataset from the Hub, given as `NAME`, `NAME:CONFIG` or `NAME:CONFIG:SPLIT`."""
    import datasets

    name, config, split = [*address.split(":"), "", ""][:3]
    try:
        return datasets.load_dataset(name, config or None, split=split or "train")
    except Exception as error:  # It has a class for each of many causes, and all are the user's to look into.
        raise UserError(f"Cannot load hf:{address}: {' '.join(str(error).split())[:300]}") from None


def record_rows(records: Iterator[Record], languages: Sequence[str], origin: str) -> Iterator[Row]:
    """Yield each record's text in `languages`, which are its keys or those of its `translation`."""
    keys: list[str] = []
    for number, record in enumerate(records, 1):
        record = record["translation"] if isinstance(record.get("translation"), dict) else record
        keys = keys or _keys(record, languages, origin)
        row: Any = tuple("" if record.get(key) is None else record[key] for key in keys)
        if not all(isinstance(text, str) for text in row):
            raise UserError(f"{origin}, row {number}: {', '.join(keys)} must hold text.")
        yield row


def _keys(record: Record, languages: Sequence[str], origin: str) -> list[str]:
    """The key of each language. Plain text may be under `text` or `sentence`, whatever else is there."""
    text = {key: at for at, key in enumerate(record) if isinstance(record[key], str | None)}
    if text.keys() >= set(languages):
        return list(languages)
    plain: list[str] = [key for key in ("text", "sentence") if key in text]
    if len(languages) == 1 and plain and not named_columns(list(text), languages):
        return plain[:1]
    columns = header_columns(list(record), languages, list(text.values()), origin, keys=True)
    return [list(record)[at] for at in columns]
