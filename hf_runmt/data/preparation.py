"""Cleans and encodes the training text, once, into Arrow."""

import collections
import contextlib
import functools
import hashlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hf_runmt.data.cleaning import Encoder, Reserved, Seen, clean, encoded_chunks
from hf_runmt.data.corpora import FORMAT_VERSION, MANIFEST, Corpora
from hf_runmt.data.settings import DataSettings
from hf_runmt.data.survey import CorpusSurvey, Survey, survey
from hf_runmt.data.vocabulary import default_vocab_size, encode_lines, train_tokenizer
from hf_runmt.data.writing import CorpusWriter
from hf_runmt.files import flush, is_ours, read_json, write_json
from hf_runmt.model.errors import UserError
from hf_runmt.model.line_encoder import LineEncoder
from hf_runmt.model.normalization import normalize
from hf_runmt.text.sources import Files, content_digest, describe

PARALLEL_ROWS = 100_000  # With fewer, starting workers costs more than it saves.
HELD_OUT_ROWS = 200  # from each corpus, and at most one row in 20
_PREPARED = re.compile(r"corpus-\d+\.(arrow|order\.npy)|token_counts\.npy|tokenizer")

Aligned = dict[str, list[str]]
Fit = Callable[[Aligned, Path], Any]  # a tokenizer, from samples of each language and a scratch folder


def fingerprint(data: DataSettings) -> dict[str, Any]:
    """Everything that the prepared data depends on."""
    digest = functools.cache(content_digest)  # The languages of a table share it.
    files = {
        key: [[(language, digest(source)) for language, source in group.items()] for group in groups]
        for key, groups in vars(data).items()
        if isinstance(groups, list)
    }
    settings = {key: value for key, value in (vars(data) | files).items() if value or key != "dictionary"}
    return json.loads(json.dumps(settings))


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
    if is_ours(folder / MANIFEST, "identity", "corpora"):
        if read_json(folder / MANIFEST)["identity"] == identity:
            return Corpora(folder)
        raise UserError(f"{folder} was prepared from other text or settings. Choose another folder.")
    discard(folder)
    if in_the_way := [*_prepared_files(folder), *folder.glob(MANIFEST)]:
        raise UserError(f"Preparing would overwrite {in_the_way[0]}. Move it, or choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {"format_version": FORMAT_VERSION, "identity": identity}
    write_json(folder / MANIFEST, manifest)  # It claims the files' names, and lacks "corpora" until the end.
    try:
        manifest |= _write(data, surveyed or survey(data), tokenizer, fit, folder)
    except BaseException:
        discard(folder)
        raise
    flush(_prepared_files(folder))
    write_json(folder / MANIFEST, manifest)
    return Corpora(folder)


def discard(folder: Path) -> None:
    """Delete the prepared data in `folder`, whole or half-written, and nothing else that lies there."""
    if is_ours(folder / MANIFEST, "identity"):
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "identity": None})
        for path in _prepared_files(folder):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        (folder / MANIFEST).unlink()
        with contextlib.suppress(OSError):  # The user's own files keep it.
            folder.rmdir()


def _prepared_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _PREPARED.fullmatch(path.name)]


def _tokenizer_digest(tokenizer: Any) -> str:
    return hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()


def _write(
    data: DataSettings, surveyed: Survey, tokenizer: Any, fit: Fit | None, folder: Path
) -> dict[str, Any]:
    given = Reserved([*surveyed.valid, *surveyed.test])
    held_out = [
        aligned
        for corpus in surveyed.corpora
        if not any(set(corpus.files) <= set(given_set) for given_set in surveyed.valid)
        and (aligned := _hold_out(corpus, given))
    ]
    reserved = Reserved([*surveyed.valid, *surveyed.test, *held_out])
    with tempfile.TemporaryDirectory() as scratch:
        if tokenizer is None:
            samples = _samples(data, surveyed, reserved)
            tokenizer = fit(samples, Path(scratch)) if fit else _learn_vocabulary(data, surveyed, samples)
        tokenizer.save_pretrained(folder / "tokenizer")
    counts = {language: np.zeros(len(tokenizer), np.int64) for language in data.languages}
    encode = getattr(tokenizer, "line_encoder", None) or functools.partial(encode_lines, tokenizer)
    seen: dict[frozenset[str], Seen] = collections.defaultdict(Seen)  # across the files of the same languages
    corpora = [
        _write_corpus(
            corpus,
            data,
            Encoder(list(corpus.files), reserved, encode),
            seen[frozenset(corpus.files)],
            counts,
            folder / f"corpus-{number}",
        )
        for number, corpus in enumerate(surveyed.corpora)
    ]
    np.save(folder / "token_counts.npy", np.stack(list(counts.values())))
    dictionaries = [
        {language: [normalize(entry, language) for entry in column] for language, column in columns.items()}
        for columns in surveyed.dictionaries
    ]
    texts = {"valid": surveyed.valid, "held_out": held_out, "dictionaries": dictionaries}
    return {"languages": data.languages, "corpora": corpora, **texts}


def _hold_out(corpus: CorpusSurvey, reserved: Reserved) -> Aligned:
    cleaned = clean(corpus.sample, list(corpus.files), reserved, collections.Counter())
    rows = list(itertools.islice(cleaned, min(HELD_OUT_ROWS, len(corpus.sample) // 20)))
    return dict(zip(corpus.files, map(list, zip(*rows, strict=True)), strict=False))


def _nothing_left(files: Files, dropped: Mapping[str, int]) -> UserError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return UserError(f"Nothing to learn from in {describe(files)}: every line was dropped ({reasons}).")


def _samples(data: DataSettings, surveyed: Survey, reserved: Reserved) -> Aligned:
    samples: Aligned = {language: [] for language in data.languages}
    for corpus in surveyed.corpora:
        dropped: collections.Counter[str] = collections.Counter()
        rows = list(clean(corpus.sample, list(corpus.files), reserved, dropped))
        if not rows:
            raise _nothing_left(corpus.files, dropped)
        for side, language in enumerate(corpus.files):
            samples[language] += [row[side] for row in rows]
    return samples


def _learn_vocabulary(data: DataSettings, surveyed: Survey, samples: Aligned) -> Any:
    size = data.vocab_size or default_vocab_size(surveyed.words.total(), len(samples))
    return train_tokenizer(
        samples, surveyed.words, size, data.upsampling, data.whole_words, data.moses, data.without_diacritics
    )


def _write_corpus(
    corpus: CorpusSurvey,
    data: DataSettings,
    encoder: Encoder,
    seen: Seen,
    counts: dict[str, np.ndarray],
    stem: Path,
) -> dict[str, Any]:
    dropped: collections.Counter[str] = collections.Counter()
    size = len(counts[encoder.languages[0]])
    # Other families' tokenizers would load torch in every worker, and the fast ones use every core anyway.
    in_parallel = corpus.lines >= PARALLEL_ROWS and isinstance(encoder.encode, LineEncoder)
    with CorpusWriter(stem, encoder.languages, size, data.max_length) as writer:
        for chunk in encoded_chunks(data.rows(corpus.files), encoder, in_parallel):
            new = seen.add(chunk.hashes) if data.deduplicate else np.ones(len(chunk.hashes), bool)
            dropped += chunk.dropped + collections.Counter(duplicate=int((~new).sum()))
            for language, column in writer.add(
                {name: ids.filter(new) for name, ids in chunk.ids.items()}
            ).items():
                counts[language] += np.bincount(column.flatten().to_numpy(), minlength=size)
    dropped.update(writer.entry["dropped"])
    if not writer.entry["rows_by_length"]:
        raise _nothing_left(corpus.files, dropped)
    return {**writer.entry, "dropped": dict(sorted(dropped.items()))}
