"""Reads sentences from TSV and CSV files, as Tatoeba and spreadsheets write them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hf_runmt.model.errors import UserError
from hf_runmt.text.languages import header_columns, named_columns
from hf_runmt.text.reading import LONGEST_LINE, Encoding, Row, read_lines

SAMPLE_LINES = 2000  # lines from which the layout is worked out: a judgement
TITLE_ROWS = 10  # rows in which to look for a header: a judgement
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def delimited_rows(path: Path, languages: Sequence[str], encoding: Encoding, commas: bool) -> Iterator[Row]:
    """Yield each row's text in `languages`. Columns come in that order, unless a header names them."""
    lines = (line.removeprefix("\ufeff") for line in read_lines(path, encoding, cut_long=True))
    sample = list(itertools.islice(lines, SAMPLE_LINES))
    stated = re.fullmatch("sep=(.)", sample[0]) if sample else None  # as Excel writes
    sample = sample[bool(stated) :]
    delimiter = stated[1] if stated else _delimiter(path, sample, languages) if commas else "\t"
    quoted = commas or _quotes_fields(sample)
    if not (first := _first_rows(sample, delimiter, quoted)):
        return
    header, columns = _layout(path, first, languages)
    width, below_title, number = len(header or first[0]), not header, 0
    try:
        for number, row in enumerate(_split(itertools.chain(sample, lines), delimiter, quoted), 1):
            if row == header:  # Files that were joined repeat it.
                below_title = True
            elif below_title and "".join(row[width:]).strip():
                raise UserError(f"{path}, row {number} has {len(row)} columns, and the first has {width}.")
            elif below_title:
                yield tuple(row[column] if column < len(row) else "" for column in columns)
    except csv.Error as error:
        raise UserError(f"{path}, row {number + 1}: {error}. Check its quotation marks.") from None


def _split(lines: Iterable[str], delimiter: str, quoted: bool, strict: bool = True) -> Iterator[list[str]]:
    if not quoted:
        return (line.split(delimiter) for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    lines = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)


def _first_rows(sample: list[str], delimiter: str, quoted: bool = True) -> list[list[str]]:
    """The first rows that are not empty. The sample may end inside a cell, so not all of it is used."""
    return list(filter(any, _split(sample, delimiter, quoted, strict=False)))[: SAMPLE_LINES // 2]


def _delimiter(path: Path, sample: list[str], languages: Sequence[str]) -> str:
    """Find the separator: the one that gives all rows the same width, or else the one in the header."""
    wanted, even, in_header = len(languages), [], []
    for mark in ",;\t":
        rows = _first_rows(sample, mark)
        if len(set(map(len, rows))) == 1 and len(rows[0]) >= max(wanted, 2):
            even.append(mark)
        elif any(len(named_columns(row, languages)) == wanted > 1 for row in rows[:TITLE_ROWS]):
            in_header.append(mark)
    if len(even) > 1:
        raise UserError(f"{path} could be separated by {even[0]!r} or {even[1]!r}. Start it with sep=;")
    marks = even or in_header or ",;\t"  # With neither, there is one column, or a row that will be refused.
    return max(marks, key=lambda mark: (wanted > 1) * sum(mark in line for line in sample))


def _quotes_fields(sample: list[str]) -> bool:
    """Whether a spreadsheet wrote this TSV. In Tatoeba's, a quotation mark is only a character."""
    fields = re.findall(rf"(?m)(?:^|(?<=\t))(?:{_QUOTED.pattern}(?=\t|$)|[^\t\n]*)", "\n".join(sample))
    if len(sample) >= SAMPLE_LINES - 1:  # The sample may end inside a cell, so skip its last tenth.
        fields = fields[: len(fields) * 9 // 10]
    quoted = [field[1:-1] for field in fields if _QUOTED.fullmatch(field)]
    plain = [field for field in fields if field and not field.isdigit() and not _QUOTED.fullmatch(field)]
    if not quoted or any('"' in field for field in plain):
        return False
    # It quotes every field, or just those that need it. Excel counts a comma as a need.
    needs = '"\t\n' + "," * (not any("," in field for field in plain))
    return not plain or all(any(mark in field for mark in needs) for field in quoted)


def _layout(
    path: Path, rows: list[list[str]], languages: Sequence[str]
) -> tuple[list[str] | None, list[int]]:
    """Find the header, if the first `rows` have one, and the column of each language."""
    top, wanted = rows[:TITLE_ROWS], len(languages)
    # Below a title, a header is a row that names every language, or else the first with enough cells.
    naming_all = [row for row in top if len(row) > 1 and len(named_columns(row, languages)) == wanted]
    filled = [row for row in top if sum(map(bool, row)) >= wanted]
    for row in [*naming_all, *filled[:1], top[0]]:
        body = [below for below in rows[rows.index(row) :] if below != row]
        text = _text_columns(body or rows, len(row), wanted)
        if len(row) >= wanted and (columns := header_columns(row, languages, text, path)):
            return row, columns
    columns = _text_columns(rows, len(rows[0]), wanted)
    if len(columns) != wanted:
        found = "1 column" if len(columns) == 1 else f"{len(columns)} columns"
        raise UserError(
            f"{path} has {found} of text, for {', '.join(languages)}. Separate those of a "
            "row by tabs, or in a .csv file by commas, and name the columns in a header if there are others."
        )
    return None, columns


def _text_columns(rows: list[list[str]], width: int, wanted: int) -> list[int]:
    """The columns that hold text, and not the sentence numbers or credits that Tatoeba adds."""
    filled = {at for row in rows for at, cell in enumerate(row) if not re.match(r"\d*$|CC-BY", cell)}
    return [at for at in range(width) if at in filled or width == wanted]
