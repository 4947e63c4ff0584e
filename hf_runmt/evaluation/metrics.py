"""Standard sacreBLEU scores with their signatures. Nothing here imports torch."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import regex
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import estimate_ci

from hf_runmt.evaluation import sentences
from hf_runmt.evaluation.sentences import Lines, resampled_scores, score_of, sentence_statistics
from hf_runmt.evaluation.ter import TER
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language
from hf_runmt.model.normalization import UNSPACED_SCRIPTS, normalize, paper_words, without_diacritics

TITLES = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}
STANDARD = tuple(TITLES)
TITLES["tokenized_bleu"] = "tokenised BLEU"


_UNSPACED, _LETTER = regex.compile(f"[{UNSPACED_SCRIPTS}]"), regex.compile(r"[\p{L}\p{M}]")


def _composed(lines: Lines) -> Lines:
    return [line and unicodedata.normalize("NFC", line) for line in lines]  # A missing reference is None.


def _by_character(lines: Lines) -> Lines:
    return [line and " ".join("".join(line.split())) for line in _composed(lines)]


def metric_for(
    name: str, language: str, lowercase: bool = False, sample: Lines = ()
) -> tuple[Any, Callable[[Lines], Lines]]:
    """A sacreBLEU metric that suits `language`, and what must be done to text before it is scored.

    If a `sample` of references is mostly in a script with no spaces, its characters count as words.
    """
    if name not in TITLES:
        raise UserError(f"Unknown metric {name!r}. Choose from: {', '.join(TITLES)}.")
    language = canonical_language(language)
    base = language.partition("-")[0]

    def words(text: str) -> str:
        return " ".join(paper_words(without_diacritics(text) if base == "ro" else text, language))

    def as_in_the_papers(lines: Lines) -> Lines:
        return [line and words(normalize(line, language)) for line in lines]

    text = "".join(line[:200] for line in sample[:200] if line)
    unspaced = base != "zh" and len(_UNSPACED.findall(text)) > len(_LETTER.findall(text)) / 4
    if name == "tokenized_bleu":
        return BLEU(lowercase, force=True, tokenize="none", smooth_method="none"), as_in_the_papers
    if name == "bleu":
        return BLEU(
            lowercase, force=True, tokenize="zh" if base == "zh" else "char" if unspaced else "13a"
        ), _composed
    if name == "ter":
        return TER(
            normalized=base == "zh", asian_support=base == "zh"
        ), _by_character if unspaced else _composed
    return CHRF(word_order=2 * (name == "chrf++"), lowercase=lowercase), _composed


def score(
    hypotheses: Lines,
    references: Sequence[Lines],
    language: str,
    metrics: Sequence[str] = STANDARD,
    lowercase: bool = False,
    confidence: bool = False,
) -> dict[str, Any]:
    """Score detokenised text by each of `metrics`. The result also has their `signatures`.

    Args:
        references: One or more whole sets, each with a line for every hypothesis.
        lowercase: Ignore case, as TER always does.
        confidence: Add `confidence`: the half-width of each score's 95% bootstrap interval.
    """
    for lines in references or [[]]:
        if isinstance(lines, str):
            raise UserError("Give references as a list of whole sets: [lines], or [lines_a, lines_b].")
        if len(hypotheses) != len(lines) or not lines:
            counts = f"{len(hypotheses):,} translations against {len(lines):,} references"
            raise UserError(f"Cannot score {counts}.")
    scores, margins, signatures = {}, {}, {}
    recomposed = any(_composed(lines) != list(lines) for lines in (hypotheses, *references))
    for name in metrics:
        metric, prepared = metric_for(name, language, lowercase, references[0])
        statistics = sentence_statistics(metric, prepared(hypotheses), list(map(prepared, references)))
        signature = metric.get_signature()
        if confidence:
            margins[name] = float(estimate_ci(resampled_scores(metric, statistics))[1])
            signature.update("bs", sentences.RESAMPLES)
            signature.update("seed", sentences.SEED)
        scores[name], signatures[name] = score_of(metric, statistics.sum(0)), str(signature)
        signatures[name] += "|split:char" * (prepared is _by_character) + "|unicode:NFC" * recomposed
        if name == "tokenized_bleu":
            signatures[name] += "|as in the papers, and not comparable with bleu"
    return {**scores, **({"confidence": margins} if confidence else {}), "signatures": signatures}


def format_score(scores: dict[str, Any], name: str) -> str:
    margin = f" ± {scores['confidence'][name]:.1f}" if "confidence" in scores else ""
    return f"{scores[name]:.1f}{margin}"
