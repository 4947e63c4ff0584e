"""Cleans and encodes the training text, once, into Arrow."""

import collections
import hashlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import regex

from hf_runmt.data.corpora import FORMAT_VERSION, MANIFEST, Corpora
from hf_runmt.data.reading import describe, training_rows
from hf_runmt.data.settings import DataSettings, Files
from hf_runmt.data.survey import MAX_LINE_CHARACTERS, CorpusSurvey, Survey, content_digests, survey
from hf_runmt.data.vocabulary import default_vocab_size, encode_lines, train_tokenizer
from hf_runmt.data.writing import CorpusWriter
from hf_runmt.model.errors import UserError
from hf_runmt.model.normalization import normalize

CHUNK_ROWS = 20_000
HELD_OUT_ROWS = 200  # from each corpus, and at most one row in 20
_NOT_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")

Aligned = dict[str, list[str]]
Fit = Callable[[Aligned, Path], Any]  # a tokenizer, from samples of each language and a scratch folder


def fingerprint(data: DataSettings) -> dict[str, Any]:
    """Everything that the prepared data depends on."""
    files = {key: content_digests(value) for key, value in vars(data).items() if isinstance(value, list)}
    return json.loads(json.dumps(vars(data) | files))


def prepare(
    data: DataSettings,
    folder: str | Path,
    tokenizer: Any = None,
    surveyed: Survey | None = None,
    fit: Fit | None = None,
) -> Corpora:
    """Encode `data` into `folder`, or reopen what is there if it came from the same text and settings.

    A vocabulary is learned unless `tokenizer` is given, or `fit` makes one. Validation and test sentences
    are left out.
    """
    folder = Path(folder)
    identity = {"data": fingerprint(data), "tokenizer": tokenizer and _tokenizer_digest(tokenizer)}
    if (folder / MANIFEST).exists():
        if json.loads((folder / MANIFEST).read_text("utf-8"))["identity"] == identity:
            return Corpora(folder)
        raise UserError(f"{folder} was prepared from other text or settings. Choose another folder.")
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Choose another folder for the prepared data.")
    draft = folder.with_name(folder.name + ".incomplete")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        manifest = _write(data, surveyed or survey(data), tokenizer, fit, draft)
        manifest = {"format_version": FORMAT_VERSION, "identity": identity, **manifest}
        (draft / MANIFEST).write_text(json.dumps(manifest, ensure_ascii=False), "utf-8")
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Corpora(folder)


def _tokenizer_digest(tokenizer: Any) -> str:
    return hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()


def _write(
    data: DataSettings, surveyed: Survey, tokenizer: Any, fit: Fit | None, folder: Path
) -> dict[str, Any]:
    given = _Reserved([*surveyed.valid, *surveyed.test])
    held_out = [
        aligned
        for corpus in surveyed.corpora
        if not any(set(corpus.files) <= set(given_set) for given_set in surveyed.valid)
        and (aligned := _hold_out(corpus, given))
    ]
    reserved = _Reserved([*surveyed.valid, *surveyed.test, *held_out])
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if tokenizer is None:
            samples = _samples(data, surveyed, reserved)
            tokenizer = fit(samples, Path(scratch)) if fit else _learn_vocabulary(data, surveyed, samples)
        tokenizer.save_pretrained(folder / "tokenizer")
    counts = {language: np.zeros(len(tokenizer), np.int64) for language in data.languages}
    corpora = [
        _write_corpus(files, data, tokenizer, reserved, counts, folder / f"corpus-{number}")
        for number, files in enumerate(data.training)
    ]
    np.save(folder / "token_counts.npy", np.stack(list(counts.values())))
    return {"languages": data.languages, "corpora": corpora, "valid": surveyed.valid, "held_out": held_out}


class _Reserved:
    """Sentences that training must not see, matched without case, spaces or punctuation."""

    def __init__(self, sets: Iterable[Aligned]) -> None:
        self._keys: dict[str, set[str]] = collections.defaultdict(set)
        for aligned in sets:
            for language, lines in aligned.items():
                self._keys[language].update(self._key(normalize(line, language)) for line in lines)

    @staticmethod
    def _key(line: str) -> str:
        return _NOT_WORD.sub("", line.casefold()) or line

    def touches(self, row: Mapping[str, str]) -> bool:
        return any(self._key(line) in self._keys[name] for name, line in row.items() if self._keys[name])


def _clean(
    rows: Iterable[tuple[str, ...]], files: Files, reserved: _Reserved, dropped: collections.Counter[str]
) -> Iterator[dict[str, str]]:
    for raw in rows:
        if max(map(len, raw)) > MAX_LINE_CHARACTERS:
            dropped["too long"] += 1
            continue
        row = {language: normalize(line, language) for language, line in zip(files, raw, strict=True)}
        if not all(row.values()):
            dropped["blank"] += 1
        elif reserved.touches(row):
            dropped["reserved for validation or test"] += 1
        else:
            yield row


def _hold_out(corpus: CorpusSurvey, reserved: _Reserved) -> Aligned:
    clean = _clean(corpus.sample, corpus.files, reserved, collections.Counter())
    rows = list(itertools.islice(clean, min(HELD_OUT_ROWS, len(corpus.sample) // 20)))
    return {language: [row[language] for row in rows] for language in corpus.files} if rows else {}


def _nothing_left(files: Files, dropped: Mapping[str, int]) -> UserError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return UserError(f"Nothing to learn from in {describe(files)}: every line was dropped ({reasons}).")


def _samples(data: DataSettings, surveyed: Survey, reserved: _Reserved) -> Aligned:
    samples: Aligned = {language: [] for language in data.languages}
    for corpus in surveyed.corpora:
        dropped: collections.Counter[str] = collections.Counter()
        rows = list(_clean(corpus.sample, corpus.files, reserved, dropped))
        if not rows:
            raise _nothing_left(corpus.files, dropped)
        for language in corpus.files:
            samples[language] += [row[language] for row in rows]
    return samples


def _learn_vocabulary(data: DataSettings, surveyed: Survey, samples: Aligned) -> Any:
    size = data.vocab_size or default_vocab_size(surveyed.words.total(), len(samples))
    return train_tokenizer(
        samples, surveyed.words, size, data.upsampling, data.whole_words, data.moses, data.without_diacritics
    )


def _write_corpus(
    files: Files,
    data: DataSettings,
    tokenizer: Any,
    reserved: _Reserved,
    counts: dict[str, np.ndarray],
    stem: Path,
) -> dict[str, Any]:
    dropped: collections.Counter[str] = collections.Counter()
    rows = _clean(training_rows(files, data), files, reserved, dropped)
    with CorpusWriter(stem, list(files), len(tokenizer), data.max_length) as writer:
        while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
            ids = {name: encode_lines(tokenizer, [row[name] for row in chunk], name) for name in files}
            for language, column in writer.add(ids).items():
                counts[language] += np.bincount(column.flatten().to_numpy(), minlength=len(tokenizer))
    dropped.update(writer.entry["dropped"])
    if not writer.entry["rows_by_length"]:
        raise _nothing_left(files, dropped)
    return {**writer.entry, "dropped": dict(dropped)}
