"""A first pass over the training files: it finds bad ones early, and measures and samples the rest."""

import collections
import hashlib
import random
from dataclasses import dataclass

from hf_runmt.data.reading import describe, read_aligned, training_rows
from hf_runmt.data.settings import DataSettings, Files
from hf_runmt.model.errors import UserError

SAMPLE_ROWS = 200_000
MAX_LINE_CHARACTERS = 10_000  # Training drops longer lines without encoding them.
BYTES_PER_WORD = 5.5  # Bytes measure text across scripts better than spaces or characters do.


@dataclass
class CorpusSurvey:
    files: Files
    lines: int
    words: dict[str, int]  # estimated, by language
    sample: list[tuple[str, ...]]  # in random order


@dataclass
class Survey:
    corpora: list[CorpusSurvey]
    valid: list[dict[str, list[str]]]
    test: list[dict[str, list[str]]]

    @property
    def words(self) -> collections.Counter[str]:
        return sum((collections.Counter(corpus.words) for corpus in self.corpora), collections.Counter())

    @property
    def sentence_words(self) -> float:
        return self.words.total() / sum(corpus.lines * len(corpus.files) for corpus in self.corpora)


def survey(data: DataSettings) -> Survey:
    valid = [read_aligned(files, data.encoding) for files in data.valid]
    test = [read_aligned(files, data.encoding) for files in data.test]
    return Survey([_survey_corpus(files, data) for files in data.training], valid, test)


def _survey_corpus(files: Files, data: DataSettings) -> CorpusSurvey:
    rng = random.Random(0)
    sample: list[tuple[str, ...]] = []
    lines = usable = 0
    for row in training_rows(files, data):
        lines += 1
        if not all(len(line) <= MAX_LINE_CHARACTERS and line.replace("\ufeff", "").strip() for line in row):
            continue
        usable += 1
        if len(sample) < SAMPLE_ROWS:
            sample.append(row)
        elif (slot := int(rng.random() * usable)) < SAMPLE_ROWS:
            sample[slot] = row
    if not sample:
        reason = f"every line is blank or over {MAX_LINE_CHARACTERS:,} characters" if lines else "it is empty"
        raise UserError(f"Nothing to learn from in {describe(files)}: {reason}. Give one sentence a line.")
    rng.shuffle(sample)
    scale = usable / len(sample) / BYTES_PER_WORD
    words = {
        language: max(1, round(scale * sum(len(row[side].strip("\ufeff ").encode()) for row in sample)))
        for side, language in enumerate(files)
    }
    return CorpusSurvey(files, lines, words, sample)


def content_digests(groups: list[Files]) -> list[dict[str, str]]:
    """Identifies files by what they hold, so that a run notices edits and survives a move."""
    digests: list[dict[str, str]] = []
    for files in groups:
        digests.append({})
        for language, path in files.items():
            try:
                if path.is_fifo():
                    raise UserError(
                        f"{path} is a pipe, and training reads its text twice. Save it to a file."
                    )
                with path.open("rb") as file:
                    digests[-1][language] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return digests
