"""The one place where files become lines of text."""

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hf_runmt.data.settings import DataSettings, Files
from hf_runmt.model.errors import UserError

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
# Bytes that did not decode, or the alternating NULs of UTF-16 and UTF-32 read as something else.
_GARBLED = re.compile("[\udc80-\udcff]|\0[^\0]{1,2}\0[^\0]{1,2}\0|[^\0]\0\0\0[^\0]\0\0\0")


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file, or of standard input. Only a line feed ends a line, so pairs stay aligned."""
    name = path or "standard input"
    try:
        codecs.lookup(encoding)
        "".encode(encoding)  # Refuses codecs, such as base64, that are not for text.
    except LookupError:
        raise UserError(f"Unknown --encoding {encoding!r}. Try utf-8, utf-16, cp1252 or gbk.") from None
    number = 0
    try:
        with contextlib.ExitStack() as stack:
            raw = (
                stack.enter_context(_OPENERS.get(path.suffix, open)(path, "rb")) if path else sys.stdin.buffer
            )
            text = io.TextIOWrapper(raw, encoding, errors="surrogateescape", newline="\n")
            stack.callback(text.detach)
            for line in text:
                line = line.rstrip("\r\n")
                if not line.isprintable() and _GARBLED.search(line):
                    raise UnicodeError
                number += 1
                yield line
    except UnicodeError:
        raise UserError(
            f"{name}, line {number + 1}: this is not {encoding} text. "
            "Save the file as UTF-8, or name its encoding with --encoding."
        ) from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def zip_lines(paths: Sequence[Path | None], encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    """A row for each line of aligned files."""
    rows = itertools.zip_longest(*(read_lines(path, encoding) for path in paths))
    for number, row in enumerate(rows):
        if None in row:
            counts = [number] * len(paths)
            for rest in itertools.chain([row], rows):
                counts = [count + (line is not None) for count, line in zip(counts, rest, strict=True)]
            sizes = ", ".join(
                f"{path or 'standard input'} has {count:,}" for path, count in zip(paths, counts, strict=True)
            )
            raise UserError(f"Aligned files need the same number of lines, but {sizes}.")
        yield row


def training_rows(files: Files, data: DataSettings) -> Iterator[tuple[str, ...]]:
    rows = zip_lines(list(files.values()), data.encoding)
    return itertools.islice(rows, data.max_pairs if len(files) > 1 else None)


def read_columns(paths: Sequence[Path], encoding: str = "utf-8", most: int | None = None) -> list[list[str]]:
    """The lines of a few small aligned files. Rows that are blank on any side are left out."""
    rows = ([line.replace("\ufeff", "") for line in row] for row in zip_lines(paths, encoding))
    kept = list(itertools.islice((row for row in rows if all(map(str.strip, row))), most))
    if not kept:
        raise UserError(f"{' and '.join(map(str, paths))}: there is no text to score.")
    return [list(column) for column in zip(*kept, strict=True)]


def read_aligned(files: Files, encoding: str = "utf-8") -> dict[str, list[str]]:
    """A test or validation set, by language."""
    return dict(zip(files, read_columns(list(files.values()), encoding), strict=True))


def set_names(paths: Sequence[Path]) -> list[str]:
    """A short name for each of several sets, given a file of each."""
    stems = [path.name.partition(".")[0] for path in paths]
    longer = [f"{path.absolute().parent.name}/{stem}" for path, stem in zip(paths, stems, strict=True)]
    numbered = [f"{stem} {number}" for number, stem in enumerate(stems, 1)]
    return next(names for names in (stems, longer, numbered) if len(set(names)) == len(paths))


def describe(files: Files) -> str:
    return " and ".join(map(str, files.values()))
