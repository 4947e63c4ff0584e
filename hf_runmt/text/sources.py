"""Where text comes from: a file for each language, or one table with a column for each."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language
from hf_runmt.text import records
from hf_runmt.text.delimited import delimited_rows
from hf_runmt.text.reading import OPENERS, Encoding, Row, read_lines, zip_sides

HUB = "hf:"
_TABLES = (".tsv", ".csv", ".jsonl", ".ndjson", ".json", ".parquet")


@dataclass(frozen=True)
class Table:
    """A file, an address on the Hub or a `datasets.Dataset`, and the languages of its columns."""

    origin: Any
    languages: tuple[str, ...]

    def __str__(self) -> str:
        return str(self.origin) if isinstance(self.origin, Path) else f"{'-'.join(self.languages)} dataset"

    @property
    def name(self) -> str:
        return self.origin.name if isinstance(self.origin, Path) else "dataset"

    @property
    def file(self) -> Path | None:
        return self.origin if isinstance(self.origin, Path) and not on_hub(self.origin) else None

    def rows(self, encoding: Encoding) -> Iterator[tuple[str, ...]]:
        if self.file is None:
            address = isinstance(self.origin, Path) and str(self.origin).removeprefix(HUB)
            found = records.dataset_records(records.hub_dataset(address) if address else self.origin)
        elif _format(self.file) == ".parquet":
            found = records.parquet_records(self.file)
        elif "json" in _format(self.file):
            found = records.json_records(self.file, encoding)
        else:
            return delimited_rows(self.file, self.languages, encoding, commas=_format(self.file) == ".csv")
        return records.record_rows(found, self.languages, str(self))


Source = Path | Table
Files = dict[str, Source]  # aligned text, by language
Named = Sequence[tuple[str, Source]]  # the same as pairs, in which a language may repeat


def on_hub(path: Path) -> bool:
    return str(path).startswith(HUB)


def located(path: Path, base: Path) -> Path:
    return path if on_hub(path) else (base / path.expanduser()).absolute()


def _format(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()


def is_table(path: Path) -> bool:
    """Whether its name says that it has columns."""
    return _format(path) in _TABLES or on_hub(path)


def sides(codes: str, given: Any) -> list[tuple[str, Source]]:
    """The source of each language of one `LANG=FILE` or `LANG,LANG=FILE`."""
    languages = tuple(canonical_language(code.strip()) for code in codes.split(","))
    if isinstance(given, str | os.PathLike):
        given = Path(given)
        if len(languages) == 1 and not is_table(given):
            return [(languages[0], given)]
    elif not isinstance(given, Table) and not hasattr(given, "num_rows"):
        raise UserError(f"The text for {codes} must be a path or a Dataset, not {type(given).__name__}.")
    elif isinstance(given, dict):
        raise UserError(f"Choose one split of the dataset for {codes}: {', '.join(given)}.")
    table = given if isinstance(given, Table) else Table(given, languages)
    return [(language, table) for language in languages]


def as_given(files: Mapping[str, Source]) -> dict[str, Any]:
    """Aligned files as a user names them: the reverse of `sides`."""
    codes = [",".join(getattr(source, "languages", [language])) for language, source in files.items()]
    return dict(zip(codes, (getattr(source, "origin", source) for source in files.values()), strict=True))


def read_rows(given: Named, encoding: Encoding = "utf-8", cut_long: bool = False) -> Iterator[Row]:
    """A row for each line of aligned `(language, source)`."""
    first = given[0][1]
    if isinstance(first, Table) and list(given) == [(language, first) for language in first.languages]:
        return first.rows(encoding)

    def column(language: str, source: Source) -> Iterator[str]:
        if isinstance(source, Table):
            return (row[source.languages.index(language)] for row in source.rows(encoding))
        return read_lines(source, encoding, cut_long)

    return zip_sides(list(itertools.starmap(column, given)), [str(source) for _, source in given])


def read_columns(given: Named, encoding: Encoding = "utf-8", most: int | None = None) -> list[list[str]]:
    """The lines of a small aligned set. Rows that are blank on any side are left out."""
    rows = ([line.replace("\ufeff", "") for line in row] for row in read_rows(given, encoding))
    kept = list(itertools.islice((row for row in rows if all(map(str.strip, row))), most))
    if not kept:
        raise UserError(f"{describe(dict(given))}: there is no row with text on every side.")
    return [list(column) for column in zip(*kept, strict=True)]


def read_aligned(files: Mapping[str, Source], encoding: Encoding = "utf-8") -> dict[str, list[str]]:
    """A test or validation set, by language."""
    return dict(zip(files, read_columns(list(files.items()), encoding), strict=True))


def content_digest(source: Source) -> str:
    """A hash of what a source holds, so that a run notices edits and survives a move."""
    path = source.file if isinstance(source, Table) else source
    if isinstance(source, Table) and path is None:
        digest = hashlib.sha256()
        for row in source.rows("utf-8"):
            digest.update(ascii(row).encode())
        return digest.hexdigest()
    assert path is not None
    try:
        if path.is_fifo() or path.is_char_device():
            raise UserError(f"{path} is a pipe or a device, and training reads it twice. Save it to a file.")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def set_names(sources: Sequence[Source]) -> list[str]:
    """A short name for each of several sets, given a source of each."""
    stems = [source.name.partition(".")[0] for source in sources]
    folders = [Path(str(source)).absolute().parent.name for source in sources]
    longer = list(map("{}/{}".format, folders, stems))
    numbered = [f"{stem} {number}" for number, stem in enumerate(stems, 1)]
    return next(names for names in (stems, longer, numbered) if len(set(names)) == len(sources))


def describe(files: Mapping[str, Source]) -> str:
    return " and ".join(dict.fromkeys(map(str, files.values())))
