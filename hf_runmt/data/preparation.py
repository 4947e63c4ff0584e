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
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from hf_runmt.data.cleaning import Encoder, Reserved, Seen, clean, encoded_chunks
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.observing import observe
from hf_runmt.data.settings import DataSettings
from hf_runmt.data.survey import CorpusSurvey, Survey, survey
from hf_runmt.data.vocabulary import default_vocab_size, encode_lines, train_tokenizer
from hf_runmt.data.writing import CorpusWriter
from hf_runmt.files import flush
from hf_runmt.formats import FILE_KEYS, PREPARED, Stored
from hf_runmt.model.errors import UserError
from hf_runmt.model.line_encoder import LineEncoder
from hf_runmt.model.normalization import normalize
from hf_runmt.text.habits import merged
from hf_runmt.text.sources import Files, describe

PARALLEL_ROWS = 100_000  # With fewer, starting workers costs more than it saves.
# Fewer pairs would hold out under 10, which chose worse checkpoints on Multi30k than plain text did.
FEW_PAIRS = 200
HELD_OUT_ROWS = 200  # from each corpus, and at most one row in 20
_OUR_NAMES = re.compile(r"corpus-\d+\.(arrow|order\.npy)|token_counts\.npy|tokenizer")

Aligned = dict[str, list[str]]
Counts = dict[str, np.ndarray]  # how often each token occurs, by language
Fit = Callable[[Aligned, Path], Any]  # a tokenizer, from samples of each language and a scratch folder


def fingerprint(data: DataSettings) -> Stored:
    """Everything that prepared data depends on, as JSON: the settings, with digests in place of files."""
    return json.loads(json.dumps(vars(data) | dict.fromkeys(FILE_KEYS, ()) | data.digests()))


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
    if "corpora" in (stored := PREPARED.read(folder)):
        # A setting that is newer than the data had no effect on it, as is true of its default.
        defaults = json.loads(json.dumps({f.name: f.default for f in fields(data)}, default=lambda _: []))
        if stored["identity"] | {"data": defaults | stored["identity"]["data"]} == identity:
            return Corpora(folder)
        raise UserError(f"{folder} was prepared from other text or settings. Choose another folder.")
    discard(folder)
    if in_the_way := [*_prepared_files(folder), *folder.glob(PREPARED.name)]:
        raise UserError(f"Preparing would overwrite {in_the_way[0]}. Move it, or choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    PREPARED.write(folder, {"identity": None})  # From here on, files with our names are ours.
    try:
        contents = _write(data, surveyed or survey(data), tokenizer, fit, folder)
    except BaseException:
        discard(folder)
        raise
    flush(_prepared_files(folder))
    PREPARED.write(folder, {"identity": identity, **contents})
    return Corpora(folder)


def discard(folder: Path) -> None:
    """Delete the prepared data in `folder`, whole or half-written, and nothing else that lies there."""
    if PREPARED.read(folder):
        PREPARED.write(folder, {"identity": None})
        for path in _prepared_files(folder):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        (folder / PREPARED.name).unlink()
        with contextlib.suppress(OSError):  # The user's own files keep it.
            folder.rmdir()


def _prepared_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if _OUR_NAMES.fullmatch(path.name)]


def _tokenizer_digest(tokenizer: Any) -> str:
    return hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()


def _write(data: DataSettings, surveyed: Survey, tokenizer: Any, fit: Fit | None, folder: Path) -> Stored:
    """Write the tokenizer and every corpus, and return what the manifest says of them."""
    given = Reserved([*surveyed.valid, *surveyed.test])
    wanting = [c for c in surveyed.corpora if not any(set(c.files) <= set(texts) for texts in surveyed.valid)]
    held_out = [aligned for corpus in wanting if (aligned := _hold_out(corpus, given, data))]
    reserved = Reserved([*surveyed.valid, *surveyed.test, *held_out])
    with tempfile.TemporaryDirectory() as scratch:
        if tokenizer is None:
            texts = [_sample(corpus, reserved) for corpus in surveyed.corpora]
            samples = {
                code: [line for each in texts for line in each.get(code, ())] for code in data.languages
            }
            tokenizer = fit(samples, Path(scratch)) if fit else _learn_vocabulary(data, surveyed, samples)
            habits = observe(texts, functools.partial(encode_lines, tokenizer))
            tokenizer.init_kwargs["habits"] = merged(tokenizer.init_kwargs.get("habits", {}), habits)
        tokenizer.save_pretrained(folder / "tokenizer")
    counts = {language: np.zeros(len(tokenizer), np.int64) for language in data.languages}
    encode = getattr(tokenizer, "line_encoder", None) or functools.partial(encode_lines, tokenizer)
    seen: dict[frozenset[str], Seen] = collections.defaultdict(Seen)  # across the files of the same languages
    corpora = []
    for number, corpus in enumerate(surveyed.corpora):
        encoder, stem = Encoder(list(corpus.files), reserved, encode), folder / f"corpus-{number}"
        corpora.append(_write_corpus(corpus, data, encoder, seen[frozenset(corpus.files)], counts, stem))
    np.save(folder / "token_counts.npy", np.stack(list(counts.values())))
    lists = surveyed.dictionaries
    dictionaries = [{code: [normalize(word, code) for word in each[code]] for code in each} for each in lists]
    kept = {"valid": surveyed.valid, "held_out": held_out, "dictionaries": dictionaries}
    return {"languages": data.languages, "corpora": corpora, **kept}


def _hold_out(corpus: CorpusSurvey, reserved: Reserved, data: DataSettings) -> Aligned:
    """The rows of a corpus that are set aside for validation."""
    if len(corpus.files) > 1 and corpus.lines < FEW_PAIRS and set().union(*data.mono) & set(corpus.files):
        return {}
    cleaned = clean(corpus.sample, list(corpus.files), reserved, collections.Counter())
    rows = list(itertools.islice(cleaned, min(HELD_OUT_ROWS, len(corpus.sample) // 20)))
    return dict(zip(corpus.files, map(list, zip(*rows, strict=True)), strict=False))


def _nothing_left(files: Files, dropped: Mapping[str, int]) -> UserError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
    return UserError(f"Nothing to learn from in {describe(files)}: every line was dropped ({reasons}).")


def _sample(corpus: CorpusSurvey, reserved: Reserved) -> Aligned:
    """The sampled rows of a corpus that training may see."""
    dropped: collections.Counter[str] = collections.Counter()
    if not (rows := list(clean(corpus.sample, list(corpus.files), reserved, dropped))):
        raise _nothing_left(corpus.files, dropped)
    return dict(zip(corpus.files, map(list, zip(*rows, strict=True)), strict=True))


def _learn_vocabulary(data: DataSettings, surveyed: Survey, samples: Aligned) -> Any:
    size = data.vocab_size or default_vocab_size(surveyed.words.total(), len(samples))
    rules = data.whole_words, data.moses, data.without_diacritics
    return train_tokenizer(samples, surveyed.words, size, data.upsampling, *rules)


def _write_corpus(
    corpus: CorpusSurvey, data: DataSettings, encoder: Encoder, seen: Seen, counts: Counts, stem: Path
) -> Stored:
    """Encode one corpus, add its tokens to `counts`, and return its entry in the manifest."""
    dropped: collections.Counter[str] = collections.Counter()
    size = len(counts[encoder.languages[0]])
    # Other families' tokenizers would load torch in every worker, and the fast ones use every core anyway.
    in_parallel = corpus.lines >= PARALLEL_ROWS and isinstance(encoder.encode, LineEncoder)
    with CorpusWriter(stem, encoder.languages, size, data.max_length) as writer:
        for chunk in encoded_chunks(data.rows(corpus.files), encoder, in_parallel):
            new = seen.add(chunk.hashes) if data.deduplicate else np.ones(len(chunk.hashes), bool)
            dropped += chunk.dropped + collections.Counter(duplicate=int((~new).sum()))
            written = writer.add({name: ids.filter(new) for name, ids in chunk.ids.items()})
            for language, column in written.items():
                counts[language] += np.bincount(column.flatten().to_numpy(), minlength=size)
    dropped.update(writer.entry["dropped"])
    if not writer.entry["rows_by_length"]:
        raise _nothing_left(corpus.files, dropped)
    return {**writer.entry, "dropped": dict(sorted(dropped.items()))}
