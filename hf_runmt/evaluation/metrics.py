"""Standard sacreBLEU scores with their signatures."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language


def score(hypotheses: Sequence[str], references: Sequence[str], language: str) -> dict[str, Any]:
    """Cased, detokenised `bleu` and `chrf`, and their `signatures`."""
    if len(hypotheses) != len(references) or not references:
        raise UserError(f"Cannot score {len(hypotheses)} translations against {len(references)} references.")
    chinese = canonical_language(language).partition("-")[0] == "zh"
    metrics = {"bleu": BLEU(tokenize="zh" if chinese else "13a", force=True), "chrf": CHRF()}
    scores = {name: metric.corpus_score(hypotheses, [references]).score for name, metric in metrics.items()}
    return {**scores, "signatures": {name: str(metric.get_signature()) for name, metric in metrics.items()}}
