"""Scores a translator on aligned test text."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from hf_runmt.evaluation.metrics import METRICS, score
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import find_language
from hf_runmt.translator import Translator


def score_directions(
    translator: Translator,
    texts: Mapping[str, Sequence[str]],
    directions: Sequence[tuple[str, str]] | None = None,
    **search: Any,
) -> list[dict[str, Any]]:
    """A row of scores for each direction; by default, every one that `texts` and the model allow."""
    sides = {find_language(code, translator.languages): lines for code, lines in texts.items()}
    if len(sides) < 2:
        raise UserError("Scoring needs aligned files in two or more languages, as en=FILE fr=FILE.")
    rows = []
    for source, target in itertools.permutations(sides, 2):
        if translator.serves(source, target) and (directions is None or (source, target) in directions):
            hypotheses = translator(sides[source], source, target, **search)
            scores = score(hypotheses, sides[target], target)
            rows.append({"source": source, "target": target, "sentences": len(hypotheses), **scores})
    return rows


def format_scores(rows: Sequence[Mapping[str, Any]]) -> str:
    """A table for people. Rows with a `lexicon_bleu` show it beside the model's."""
    lexicon = any("lexicon_bleu" in row for row in rows)
    lines = [
        f"{'direction':<16}{'sentences':>9}{'BLEU':>7}{'chrF':>7}{'TER':>7}" + "  word-by-word BLEU" * lexicon
    ]
    for row in rows:
        direction = f"{row['source']} -> {row['target']}"
        baseline = f"{row['lexicon_bleu']:>19.1f}" if "lexicon_bleu" in row else ""
        scores = "".join(f"{row[name]:>7.1f}" for name in METRICS)
        lines.append(f"{direction:<16}{row['sentences']:>9}{scores}{baseline}")
    signatures = dict.fromkeys(f"{name}: {text}" for row in rows for name, text in row["signatures"].items())
    return "\n".join([*lines, *signatures])
