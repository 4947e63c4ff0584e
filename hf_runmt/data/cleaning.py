"""Cleans and encodes chunks of rows. Worker processes import this, so it stays clear of torch."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import joblib
import numpy as np
import pyarrow as pa
import regex
import xxhash
from joblib.externals.loky import ProcessPoolExecutor

from hf_runmt.model.normalization import normalize
from hf_runmt.text.reading import Row

MAX_LINE_CHARACTERS = 10_000  # Training drops longer lines without encoding them. A judgement.
CHUNK_ROWS, CHUNK_CHARACTERS = 5000, 2_000_000  # what a worker gets at once: a judgement
_NOT_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_ASCII_NOT_WORD = bytes(code for code in range(128) if not chr(code).isalnum())
_worker: dict[str, "Encoder"] = {}  # set in each worker process


class Reserved:
    """Sentences that training must not see, matched without case, spaces or punctuation."""

    def __init__(self, sets: Iterable[Mapping[str, Sequence[str]]]) -> None:
        self._keys: dict[str, set[str]] = collections.defaultdict(set)
        for aligned in sets:
            for language, lines in aligned.items():
                self._keys[language].update(self._key(normalize(line, language)) for line in lines)

    @staticmethod
    def _key(line: str) -> str:
        # For ASCII, `translate` is far quicker than the pattern.
        words = line.casefold().encode().translate(None, _ASCII_NOT_WORD).decode()
        return (words if words.isalnum() else _NOT_WORD.sub("", words)) or line

    def touches(self, row: Row, languages: Sequence[str]) -> bool:
        sides = zip(languages, row, strict=True)
        return any(self._keys[name] and self._key(line) in self._keys[name] for name, line in sides)


def clean(
    rows: Iterable[Row], languages: Sequence[str], reserved: Reserved, dropped: collections.Counter[str]
) -> Iterator[Row]:
    """Yield the normalised rows that training can use, and count the others in `dropped` by reason."""
    for raw in rows:
        if max(map(len, raw)) > MAX_LINE_CHARACTERS:
            dropped["too long"] += 1
        elif not all(row := tuple(map(normalize, raw, languages))):
            dropped["blank"] += 1
        elif reserved.touches(row, languages):
            dropped["reserved for validation or test"] += 1
        else:
            yield row


@dataclass
class Chunk:
    ids: dict[str, pa.Array]
    hashes: np.ndarray  # of each row's text, whatever the order of its languages
    dropped: collections.Counter[str]


@dataclass
class Encoder:
    """Cleans rows of text and turns them into a `Chunk` of token ids."""

    languages: list[str]
    reserved: Reserved
    encode: Callable[[Sequence[str], str], list[list[int]]]

    def __call__(self, raw: Sequence[Row]) -> Chunk:
        dropped: collections.Counter[str] = collections.Counter()
        rows = list(clean(raw, self.languages, self.reserved, dropped))
        sides = {language: [row[side] for row in rows] for side, language in enumerate(self.languages)}
        texts = zip(*(sides[language] for language in sorted(sides)), strict=True)
        hashes = np.array([xxhash.xxh3_64_intdigest("\n".join(text).encode()) for text in texts], np.uint64)
        ids = {name: pa.array(self.encode(sides[name], name), pa.list_(pa.int32())) for name in sides}
        return Chunk(ids, hashes, dropped)


class Seen:
    """Remembers the hashes of rows, to find duplicates. It keeps a few sorted arrays: 8 bytes a row."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, hashes: np.ndarray) -> np.ndarray:
        """Remember `hashes`, and return which of them occur for the first time."""
        values, places = np.unique(hashes, return_index=True)
        for run in self._runs:
            new = run[np.searchsorted(run, values).clip(max=len(run) - 1)] != values
            values, places = values[new], places[new]
        while self._runs and len(self._runs[-1]) <= 2 * len(values):
            values = np.concatenate([self._runs.pop(), values])
            values.sort(kind="stable")
        self._runs += [values] if len(values) else []
        first = np.zeros(len(hashes), bool)
        first[places] = True
        return first


def encoded_chunks(rows: Iterator[Row], encoder: Encoder, in_parallel: bool) -> Iterator[Chunk]:
    """Encode `rows` a chunk at a time, in order. Only a few chunks are ever in memory."""
    chunks, workers = _chunks(rows), joblib.cpu_count()
    if not in_parallel or workers < 2:
        yield from map(encoder, chunks)
        return
    # Unlike the standard library's, these workers do not import the user's script again.
    with ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(encoder,)) as pool:
        jobs = (pool.submit(_work, chunk) for chunk in chunks)
        pending = collections.deque(itertools.islice(jobs, 2 * workers))
        while pending:
            pending.extend(itertools.islice(jobs, 1))
            yield pending.popleft().result()


def _chunks(rows: Iterator[Row]) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum(map(len, row))
        if len(chunk) == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield from [chunk] if chunk else []


def _start_worker(encoder: Encoder) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    _worker["encoder"] = encoder


def _work(chunk: list[Row]) -> Chunk:
    return _worker["encoder"](chunk)
