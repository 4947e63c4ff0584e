"""Encodes a `datasets.Dataset` of weighted pairs into corpora."""

import collections
import contextlib
import math
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Dataset

from hf_runmt.data.corpora import Corpus
from hf_runmt.data.vocabulary import encode_lines
from hf_runmt.data.writing import CorpusWriter
from hf_runmt.files import read_json, write_json
from hf_runmt.model.errors import UserError
from hf_runmt.model.normalization import normalize

MANIFEST = "manifest.json"
CHUNK_ROWS = 10_000
COLUMNS = ("source", "target", "source_language", "target_language")


class Kind(NamedTuple):
    source: str
    target: str
    synthetic: bool


Rows = list[tuple[str, str, float]]  # source, target and weight
Namer = Callable[[str], str]  # checks a language code, and gives the form to store


def read_pairs(dataset: Dataset, find: Namer) -> Iterator[tuple[Kind, Rows]]:
    """Normalised pairs, a chunk of one kind at a time. Those with a blank side or no weight are left out."""
    if missing := [name for name in COLUMNS if name not in dataset.column_names]:
        raise UserError(f"The pairs have no column {missing[0]!r}. They need {', '.join(COLUMNS)}.")
    for chunk in dataset.with_format(None).iter(CHUNK_ROWS):
        size = len(chunk["source"])
        codes = {*chunk["source_language"], *chunk["target_language"]}
        known = {code: find(str(code)) for code in codes}
        optional = chunk.get("weight", [1.0] * size), chunk.get("synthetic", [False] * size)
        kinds: dict[Kind, Rows] = collections.defaultdict(list)
        given = zip(*(chunk[name] for name in COLUMNS), *optional, strict=True)
        for source, target, first, second, weight, synthetic in given:
            # Joining real pairs to synthetic ones with `datasets` leaves their missing columns empty.
            kind, weight = Kind(known[first], known[second], bool(synthetic)), 1 if weight is None else weight
            if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
                raise UserError(f"The pair {source!r} has weight {weight!r}. Weights are numbers from 0 up.")
            if kind.source == kind.target:
                raise UserError(f"The pair {source!r} has {kind.source} on both sides.")
            row = normalize(source or "", kind.source), normalize(target or "", kind.target), weight
            if all(row):
                kinds[kind].append(row)
        yield from kinds.items()


def write_pairs(dataset: Dataset, tokenizer: Any, find: Namer, max_length: int, folder: Path) -> None:
    """Replace `folder` with a corpus for each kind of pair."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    writers: dict[Kind, CorpusWriter] = {}
    with contextlib.ExitStack() as stack:
        for kind, rows in read_pairs(dataset, find):
            if kind not in writers:
                writer = CorpusWriter(folder / str(len(writers)), kind[:2], len(tokenizer), max_length)
                writers[kind] = stack.enter_context(writer)
            sources, targets, weights = zip(*rows, strict=True)
            sides = {kind.source: sources, kind.target: targets}
            writers[kind].add({code: encode_lines(tokenizer, sides[code], code) for code in sides}, weights)
    write_json(folder / MANIFEST, [(kind, writer.entry) for kind, writer in writers.items()])


def open_pairs(folder: Path) -> dict[Kind, Corpus]:
    entries = read_json(folder / MANIFEST)
    return {Kind(*kind): Corpus(folder, entry) for kind, entry in entries if entry["rows_by_length"]}
