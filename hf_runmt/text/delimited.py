"""Rows of TSV and CSV, as Tatoeba and spreadsheets write them."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import langcodes

from hf_runmt.model.errors import UserError
from hf_runmt.text.languages import same_languages
from hf_runmt.text.reading import LONGEST_LINE, read_lines

SAMPLE_LINES, TITLE_ROWS = 2000, 10
_HEADINGS = {"source", "target", "src", "tgt", "text", "sentence", "translation", "original", "id"}
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def delimited_rows(
    path: Path, languages: Sequence[str], encoding: str, commas: bool
) -> Iterator[tuple[str, ...]]:
    """The columns of `languages`. A header may name them. Otherwise they come in that order."""
    lines = (line.removeprefix("\ufeff") for line in read_lines(path, encoding, cut_long=True))
    sample = list(itertools.islice(lines, SAMPLE_LINES))
    stated = re.fullmatch("sep=(.)", sample[0]) if sample else None  # as Excel writes
    sample = sample[bool(stated) :]
    delimiter = stated[1] if stated else _delimiter(path, sample, len(languages)) if commas else "\t"
    quoted = commas or _quotes_fields(sample)
    first = [row for row in _split(sample, delimiter, quoted, strict=False) if any(row)][: SAMPLE_LINES // 2]
    if not first:
        return
    # A title or notes may stand above a header that names the languages.
    title = next(
        (at for at, row in enumerate(first[:TITLE_ROWS]) if len(row) > 1 and _named_columns(row, languages)),
        0,
    )
    first, above = first[title:], bool(title)
    columns, header = _columns(path, first, languages)
    rows, number = _split(itertools.chain(sample, lines), delimiter, quoted), 0
    try:
        for number, row in enumerate(rows, 1):
            if above := above and row != first[0]:
                continue
            if any(row[len(first[0]) :]):
                raise UserError(
                    f"{path}, row {number} has {len(row)} columns, and the first has {len(first[0])}."
                )
            if not (header and row == first[0]):  # Files that were joined repeat their header.
                yield tuple(row[column] if column < len(row) else "" for column in columns)
    except csv.Error as error:
        raise UserError(f"{path}, row {number + 1}: {error}. Check its quotation marks.") from None


def _split(
    lines: Iterator[str] | list[str], delimiter: str, quoted: bool, strict: bool = True
) -> Iterator[list[str]]:
    if not quoted:
        return (line.split(delimiter) for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    return csv.reader((line.replace("\r", " ") + "\n" for line in lines), delimiter=delimiter, strict=strict)


def _delimiter(path: Path, sample: list[str], wanted: int) -> str:
    """The one that gives every row the same number of columns. Spreadsheets in much of Europe use `;`."""
    fits = []
    for delimiter in ",;\t":
        rows = [row for row in _split(sample, delimiter, True, strict=False) if row][: SAMPLE_LINES // 2]
        if len({len(row) for row in rows}) == 1 and len(rows[0]) >= max(wanted, 2):
            fits.append(delimiter)
    if len(fits) > 1:
        raise UserError(
            f"{path} could be separated by {fits[0]!r} or {fits[1]!r}. Add a first line such as sep=;"
        )
    # With no fit there is one column, or a row whose error will name it.
    return (
        fits[0] if fits else max(",;\t", key=lambda mark: (wanted > 1) * sum(mark in line for line in sample))
    )


def _quotes_fields(sample: list[str]) -> bool:
    """Whether a spreadsheet wrote this TSV. In Tatoeba's, a quotation mark is only a character."""
    text = "\n".join(sample)
    fields = re.findall(rf"(?:^|(?<=\t))(?:{_QUOTED.pattern}(?=\t|$)|[^\t\n]*)", text, re.MULTILINE)
    fields = (
        fields[: len(fields) * 9 // 10] if len(sample) >= SAMPLE_LINES - 1 else fields
    )  # A cell may be cut.
    quoted = [field[1:-1] for field in fields if _QUOTED.fullmatch(field)]
    plain = [field for field in fields if field and not field.isdigit() and not _QUOTED.fullmatch(field)]
    if not quoted or any('"' in field for field in plain):
        return False
    # It quotes every field, or just those that need it. Excel counts a comma as a need.
    needs = '"\t\n' + "," * (not any("," in field for field in plain))
    return not plain or all(any(mark in field for mark in needs) for field in quoted)


def _columns(path: Path, rows: list[list[str]], languages: Sequence[str]) -> tuple[list[int], bool]:
    """The column of each language, and whether the first row is a header."""
    if named := _named_columns(rows[0], languages):
        return named, True
    header = all(
        cell.strip().lower() in _HEADINGS or not cell or re.fullmatch("[a-z]{2}", cell) for cell in rows[0]
    )
    if (
        header
        and any(re.fullmatch("[a-z]{2}", cell) and cell != "id" for cell in rows[0])
        and len(rows[0]) > 1
    ):
        raise UserError(f"{path} has the columns {', '.join(rows[0])}, and not {', '.join(languages)}.")
    body = rows[header:] or rows
    # Tatoeba adds columns of sentence numbers, or one of credits.
    columns = [
        at
        for at in range(len(rows[0]))
        if len(rows[0]) == len(languages)
        or not all(
            at >= len(row) or not row[at] or row[at].isdigit() or row[at].startswith("CC-BY") for row in body
        )
    ]
    if len(columns) != len(languages):
        found = "1 column" if len(columns) == 1 else f"{len(columns)} columns"
        raise UserError(
            f"{path} has {found} of text, for {', '.join(languages)}. Separate those of a "
            "row by tabs, or in a .csv file by commas, and name the columns in a header if there are others."
        )
    return columns, header


def _named_columns(row: list[str], languages: Sequence[str]) -> list[int]:
    """Empty unless the row names each language once."""
    named = [[at for at, cell in enumerate(row) if names_language(cell, code)] for code in languages]
    columns = [found[0] for found in named if len(found) == 1]
    return columns if len(set(columns)) == len(languages) else []


def names_language(heading: str, code: str) -> bool:
    """By a code or a name, as `fr`, `fra_Latn`, `French` and `français` do."""
    heading = heading.strip()
    if re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,4})*", heading) and same_languages(heading, [code]):
        return True
    if not re.fullmatch(r"\w{4,}( \w+)?", heading):
        return False
    try:
        return bool(same_languages(str(langcodes.find(heading)), [code]))
    except LookupError:
        return False
