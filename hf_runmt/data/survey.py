"""Reads the training files once, to refuse bad ones early and to measure and sample the rest."""

import collections
import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hf_runmt.data.cleaning import MAX_LINE_CHARACTERS
from hf_runmt.data.settings import DataSettings
from hf_runmt.model.errors import UserError
from hf_runmt.text.inspection import LINES, check_script, report_processing
from hf_runmt.text.sources import Files, describe, read_aligned

SAMPLE_ROWS, SAMPLE_CHARACTERS = 200_000, 30_000_000  # the most sampled from a corpus: a judgement
BYTES_PER_WORD = 5.5  # A judgement. UTF-8 bytes measure text across scripts better than spaces do.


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
    dictionaries: list[dict[str, list[str]]]

    @property
    def words(self) -> collections.Counter[str]:
        return sum((collections.Counter(corpus.words) for corpus in self.corpora), collections.Counter())

    @property
    def sentence_words(self) -> float:
        return self.words.total() / sum(corpus.lines * len(corpus.files) for corpus in self.corpora)


def survey(data: DataSettings) -> Survey:
    """Check every file of `data`. Corpora are sampled, and the small sets are read whole."""
    given = data.valid, data.test, data.dictionary
    read = [[read_aligned(files, data.encoding) for files in groups] for groups in given]
    for files, texts in zip(itertools.chain(*given), itertools.chain(*read), strict=True):
        _inspect(files, texts.values())
    return Survey([_survey_corpus(files, data) for files in data.training], *read)


def _inspect(files: Files, columns: Iterable[Sequence[str]]) -> None:
    for (language, source), lines in zip(files.items(), columns, strict=True):
        check_script(lines, language, source)
        report_processing(lines, source)


def _survey_corpus(files: Files, data: DataSettings) -> CorpusSurvey:
    rng = random.Random(0)
    sample: list[tuple[str, ...]] = []
    lines = usable = size = 0
    for row in data.rows(files):
        lines += 1
        if not all(len(line) <= MAX_LINE_CHARACTERS and line.replace("\ufeff", "").strip() for line in row):
            continue
        usable += 1
        if len(sample) < SAMPLE_ROWS and size < SAMPLE_CHARACTERS:
            sample.append(row)
            size += sum(map(len, row))
        elif (slot := int(rng.random() * usable)) < len(sample):
            sample[slot] = row
    if not sample:
        reason = f"every line is blank or over {MAX_LINE_CHARACTERS:,} characters" if lines else "it is empty"
        raise UserError(f"Nothing to learn from in {describe(files)}: {reason}. Give one sentence a line.")
    rng.shuffle(sample)
    _inspect(files, zip(*sample[:LINES], strict=True))
    scale = usable / len(sample) / BYTES_PER_WORD
    sizes = (sum(len(line.strip("\ufeff ").encode()) for line in side) for side in zip(*sample, strict=True))
    words = {language: max(1, round(scale * size)) for language, size in zip(files, sizes, strict=True)}
    return CorpusSurvey(files, lines, words, sample)
