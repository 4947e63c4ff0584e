"""The user's terms, and how each must be translated."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import regex

from hf_runmt.model.errors import UserError
from hf_runmt.model.normalization import normalize
from hf_runmt.text.habits import Habits, Writing
from hf_runmt.text.inspection import check_script
from hf_runmt.text.reading import Encoding, read_lines
from hf_runmt.text.sources import Source, Table, is_table, read_rows, sides
from hf_runmt.text.words import APOSTROPHE, WORD

_TERM_UNIT = regex.compile(rf"{WORD.pattern}|\d+|\S")


def _units(text: str) -> tuple[str, ...]:
    return tuple(_TERM_UNIT.findall(APOSTROPHE.sub("'", text)))


class Entry(NamedTuple):
    """A row of a glossary: a term in each language, and where it is from."""

    terms: tuple[str, str]
    origin: Source | None = None
    row: int = 0

    def place(self, encoding: Encoding) -> str:
        """Its file and line, for a message. A table's rows are not its lines, so it is looked for there."""
        file = self.origin.file if isinstance(self.origin, Table) else None
        if file and file.suffix != ".parquet":
            lines = enumerate(read_lines(file, encoding), 1)
            for number, line in lines:
                if number >= self.row and all(term in line for term in self.terms):
                    return f"{file}, line {number}"
        unit = "line" if isinstance(self.origin, Path) else "entry"
        return f"{self.origin or 'The glossary'}, {unit} {self.row}"


class Terms:
    """The terms of one direction. They match whole words in any case, but an acronym only in its own."""

    def __init__(self, translations: Mapping[str, str], keep_capitals: bool = False) -> None:
        self.translations, self._found = translations, dict[tuple[str, ...], str]()
        for term, into in translations.items():
            if term != term.lower() and not term.isupper():  # as a spreadsheet capitalises both columns
                self._found[_units(term.lower())] = (
                    into if keep_capitals or not into.istitle() else into.lower()
                )
        self._found |= {_units(term): into for term, into in translations.items()}
        self._longest = {key[0].lower(): len(key) for key in sorted(self._found, key=len)}

    def replace(self, text: str, by: Callable[[str, str], str]) -> str:
        """`text` with `by(term, translation)` in place of each term. The longest match wins."""
        if not self._found:
            return text
        found = list(_TERM_UNIT.finditer(APOSTROPHE.sub("'", text)))
        words, pieces, at, done = [each[0] for each in found], [], 0, 0
        while at < len(words):
            for size in range(min(self._longest.get(words[at].lower(), 0), len(words) - at), 0, -1):
                key = tuple(words[at : at + size])
                if into := self._found.get(key) or self._found.get(tuple(map(str.lower, key))):
                    start, end = found[at].start(), found[at + size - 1].end()
                    pieces += [text[done:start], by(text[start:end], into)]
                    at, done = at + size - 1, end
                    break
            at += 1
        return "".join(pieces) + text[done:]


class Glossary:
    """Tables of terms.

    Args:
        given: `{"fr,bm": table}`, `"fr,bm=FILE"` or `{"fr": file, "bm": file}`, which serve both directions.
            Or else a table alone or `{term: translation}`, for whichever is asked for. Or a list of these.
        find: Checks a language code, and gives the model's own.
    """

    def __init__(self, given: Any, find: Callable[[str], str], encoding: Encoding = "utf-8") -> None:
        self._find, self._encoding, self._terms = find, encoding, dict[tuple[str, str], Terms]()
        self._columns: list[tuple[list[str], Source, list[tuple[int, tuple[str, ...]]]]] = []
        self._undirected: list[Any] = []
        for each in given if isinstance(given, list | tuple) else [] if given is None else [given]:
            if isinstance(each, str) and "," in each.partition("=")[0] and "=" in each:
                each = dict([each.split("=", 1)])
            if isinstance(each, Mapping) and any(_names_file(key, value) for key, value in each.items()):
                self._columns.append(self._read(each))
            else:
                self._undirected.append(each)

    def _read(self, files: Mapping[str, Any]) -> tuple[list[str], Source, list[tuple[int, tuple[str, ...]]]]:
        """The languages of some aligned files, the first file, and the rows with their numbers."""
        named = [side for codes, file in files.items() for side in sides(codes, file)]
        if len(named) < 2:
            raise UserError("A glossary needs two languages, as in fr,bm=FILE.")
        try:
            languages = [self._find(code) for code, _ in named]
        except UserError as error:
            raise UserError(f"The glossary {named[0][1]} is not in the model's languages. {error}") from None
        rows = list(enumerate(read_rows(named, self._encoding), 1))
        if not any(all(map(str.strip, row)) for _, row in rows):
            raise UserError(f"The glossary {named[0][1]} has no row with a term in each language.")
        return languages, named[0][1], rows

    def _entries(self, source: str, target: str) -> Iterable[Entry]:
        tables = [
            self._read({f"{source},{target}": x}) for x in self._undirected if not isinstance(x, Mapping)
        ]
        fitting = [table for table in [*self._columns, *tables] if {source, target} <= set(table[0])]
        if self._columns and not fitting and not self._undirected:
            languages, origin, _ = self._columns[0]
            raise UserError(
                f"The glossary {origin} is in {' and '.join(languages)}, and not in {source} and {target}."
            )
        for languages, origin, rows in fitting:
            first, second = languages.index(source), languages.index(target)
            yield from (Entry((row[first].strip(), row[second].strip()), origin, n) for n, row in rows)
        for terms in (each for each in self._undirected if isinstance(each, Mapping)):
            yield from (
                Entry((str(a).strip(), str(b).strip()), None, n) for n, (a, b) in enumerate(terms.items(), 1)
            )

    def terms(self, source: str, target: str, habits: Habits) -> Terms:
        """One direction's terms. Two translations of a term are refused, as are swapped columns."""
        if (source, target) not in self._terms:
            self._terms[source, target] = self._checked(
                source, target, (habits.of(source), habits.of(target))
            )
        return self._terms[source, target]

    def _checked(self, source: str, target: str, writings: tuple[Writing, Writing]) -> Terms:
        entries, first = (
            [entry for entry in self._entries(source, target) if all(entry.terms)],
            dict[str, Entry](),
        )
        for entry in entries:
            term = APOSTROPHE.sub("'", normalize(entry.terms[0], source))
            earlier = first.setdefault(term if term.isupper() else term.lower(), entry)
            if normalize(earlier.terms[1], target).lower() != normalize(entry.terms[1], target).lower():
                raise UserError(
                    f"{entry.place(self._encoding)}: {entry.terms[0]!r} is {entry.terms[1]!r}, but it is "
                    f"{earlier.terms[1]!r} in {earlier.place(self._encoding)}. Keep one of them."
                )
        self._check_languages(entries, (source, target), writings)
        translations = {normalize(e.terms[0], source): normalize(e.terms[1], target) for e in first.values()}
        return Terms(translations, writings[1].capital_nouns)

    def _check_languages(
        self, entries: list[Entry], languages: tuple[str, str], writings: tuple[Writing, Writing]
    ) -> None:
        def lean(term: str) -> int:  # 1 if only the source language has its words, and -1 if only the target.
            source, target = (all(word in each.usual for word in term.lower().split()) for each in writings)
            return source - target

        fits = [lean(entry.terms[0]) - lean(entry.terms[1]) for entry in entries]
        if sum(fits) <= -2 and sum(fit < 0 for fit in fits) > 2 * sum(fit > 0 for fit in fits):
            entry, (source, target) = entries[fits.index(min(fits))], languages
            raise UserError(
                f"{entry.place(self._encoding)}: {entry.terms[0]!r} and {entry.terms[1]!r} look like "
                f"{target} and {source}, not {source} and {target}. Name the languages in the columns' order."
            )
        for side, language in enumerate(languages if entries else ()):
            lines = [entry.terms[side] for entry in entries]
            try:
                check_script(lines, language, "it")
            except UserError as error:
                raise UserError(f"{entries[0].place(self._encoding)} has {lines[0]!r}: {error}") from None


def _names_file(key: str, value: Any) -> bool:
    """Whether an item of a mapping is `LANG: FILE`, and not a term with its translation."""
    if isinstance(value, str):
        return ("," in key and is_table(Path(value))) or (len(value) < 200 and Path(value).is_file())
    return isinstance(value, os.PathLike) or hasattr(value, "num_rows")
