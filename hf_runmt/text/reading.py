"""The one place where files become lines of text."""

import bz2
import codecs
import glob
import gzip
import io
import itertools
import lzma
import re
import select
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hf_runmt.model.errors import UserError

LONGEST_LINE = 1_000_000  # characters
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
# Bytes that did not decode, or the alternating NULs of UTF-16 and UTF-32 read as something else.
_GARBLED = re.compile("[\udc80-\udcff]|\0[^\0]{1,2}\0[^\0]{1,2}\0|[^\0]\0\0\0[^\0]\0\0\0")
Row = tuple[str, ...]  # a line in each language


class WatchedInput(io.RawIOBase):
    """Standard input, which calls `before_waiting` whenever it has nothing more to give for now."""

    def __init__(self, before_waiting: Callable[[], None]) -> None:
        self._before_waiting = before_waiting

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        stream: Any = sys.stdin.buffer
        try:
            idle = not select.select([stream], [], [], 0.02)[0]
        except OSError:  # Windows can wait only on sockets.
            idle = stream.isatty()
        if idle:
            self._before_waiting()
        return stream.readinto1(buffer)


Input = Path | WatchedInput
Encoding = str | Sequence[str]  # a name for every file, and `FILE=NAME` for those that differ


def _entries(encoding: Encoding) -> list[tuple[str, ...]]:
    return [entry.rpartition("=")[::2] for entry in ([encoding] if isinstance(encoding, str) else encoding)]


def _is_named(path: object, file: str) -> bool:
    """Whether `file` is that path, or its last parts."""
    whole = Path(str(path)).absolute()
    return whole.match(glob.escape(file)) or whole.resolve() == Path(file).expanduser().resolve()


def check_encoding(encoding: Encoding, paths: Sequence[object]) -> None:
    """Refuse a `FILE=NAME` that means none of `paths`."""
    for file, name in _entries(encoding):
        if file and not any(_is_named(path, file) for path in paths):
            raise UserError(f"--encoding {file}={name} names none of the files that are read.")


def _encoding_of(path: Input, encoding: Encoding) -> str:
    entries = [entry for entry in _entries(encoding)[::-1] if not entry[0] or _is_named(path, entry[0])]
    name = max(entries, key=lambda entry: len(entry[0]), default=("", "utf-8"))[1]
    try:
        "".encode(codecs.lookup(name).name)  # Refuses codecs, such as base64, that are not for text.
    except LookupError:
        raise UserError(f"Unknown --encoding {name!r}. Try utf-8, utf-16, cp1252 or gbk.") from None
    return name


def name_of(path: Input) -> str:
    return "standard input" if isinstance(path, WatchedInput) else str(path)


def read_lines(path: Input, encoding: Encoding = "utf-8", cut_long: bool = False) -> Iterator[str]:
    """The lines of a file. Only a line feed ends a line, so pairs stay aligned.

    A line over `LONGEST_LINE` is refused or, with `cut_long`, cut there for the caller to drop.
    """
    name, number, encoding = name_of(path), 0, _encoding_of(path, encoding)
    try:
        opener = OPENERS.get(Path(name).suffix.lower(), open)
        raw = io.BufferedReader(path) if isinstance(path, WatchedInput) else opener(path, "rb")
        with io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline="\n") as text:
            while whole := text.readline(LONGEST_LINE + 1):
                line = whole.rstrip("\r\n")
                if not line.isprintable() and _GARBLED.search(line):
                    raise UnicodeError
                if not number and whole[-1] != "\n" and line.count("\r") > 1:
                    raise UserError(f"{name} ends its lines with CR alone. Save it with Unix line ends.")
                number += 1
                if len(line) > LONGEST_LINE and not cut_long:
                    raise UserError(f"{name}, line {number}: the limit is {LONGEST_LINE:,} characters.")
                while len(whole) > LONGEST_LINE and whole[-1] != "\n":
                    whole = text.readline(LONGEST_LINE + 1)
                yield line
    except UnicodeError:
        file = "" if isinstance(path, WatchedInput) else f"{path.name}="
        raise UserError(
            f"{name}, line {number + 1}: this is not {encoding} text. "
            f"Save the file as UTF-8, or name its encoding, as in --encoding {file}cp1252."
        ) from None
    except BrokenPipeError:  # from `before_waiting`, and no fault of this file
        raise
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def zip_lines(paths: Sequence[Input], encoding: Encoding = "utf-8") -> Iterator[tuple[str, ...]]:
    """A row for each line of aligned files."""
    return zip_sides([read_lines(path, encoding) for path in paths], list(map(name_of, paths)))


def zip_sides(sides: Sequence[Iterator[str]], names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Rows from columns of lines, which must be equally long."""
    rows = itertools.zip_longest(*sides)
    for number, row in enumerate(rows):
        if None in row:
            counts = [number] * len(sides)
            for rest in itertools.chain([row], rows):
                counts = [count + (line is not None) for count, line in zip(counts, rest, strict=True)]
            sizes = ", ".join(f"{name} has {count:,}" for name, count in zip(names, counts, strict=True))
            raise UserError(f"Aligned files need the same number of lines, but {sizes}.")
        yield row
