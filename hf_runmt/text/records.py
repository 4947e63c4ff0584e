"""Rows of JSON Lines, Parquet and `datasets`."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_runmt.model.errors import UserError
from hf_runmt.text.delimited import names_language
from hf_runmt.text.reading import read_lines

BATCH_ROWS = 5000

Record = Mapping[str, Any]


def json_records(path: Path, encoding: str) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line := line.strip("\ufeff \t"):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {number}: this is not a JSON object on one line.")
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
    """`NAME`, `NAME:CONFIG` or `NAME:CONFIG:SPLIT`."""
    import datasets

    name, config, split = [*address.split(":"), "", ""][:3]
    try:
        return datasets.load_dataset(name, config or None, split=split or "train")
    except Exception as error:  # It has a class for each of many causes, and all are the user's to look into.
        raise UserError(f"Cannot load hf:{address}: {' '.join(str(error).split())[:300]}") from None


def record_rows(
    records: Iterator[Record], languages: Sequence[str], origin: str
) -> Iterator[tuple[str, ...]]:
    """Each language is a key of the record or of its `translation`. A language alone may be called `text`."""
    keys: list[str] = []
    for number, record in enumerate(records, 1):
        record = record["translation"] if isinstance(record.get("translation"), dict) else record
        keys = keys or [_key(record, code, len(languages) == 1, origin) for code in languages]
        row: Any = tuple("" if record.get(key) is None else record[key] for key in keys)
        if not all(isinstance(text, str) for text in row):
            raise UserError(f"{origin}, row {number}: {', '.join(keys)} must hold text.")
        yield row


def _key(record: Record, code: str, alone: bool, origin: str) -> str:
    found = [code] if code in record else [key for key in record if names_language(key, code)]
    found = found or [key for key in ("text", "sentence") if alone and key in record][:1]
    if len(found) != 1:
        raise UserError(f"{origin} has no single column for {code}. It has: {', '.join(record)}.")
    return found[0]
