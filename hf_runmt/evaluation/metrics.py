"""Standard sacreBLEU scores with their signatures."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF, TER

from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language

METRICS = ("bleu", "chrf", "ter")


def score(
    hypotheses: Sequence[str], references: Sequence[str], language: str, names: Sequence[str] = METRICS
) -> dict[str, Any]:
    """Scores of detokenised text, and their `signatures`. Only `ter` ignores case."""
    if len(hypotheses) != len(references) or not references:
        raise UserError(f"Cannot score {len(hypotheses)} translations against {len(references)} references.")
    chinese = canonical_language(language).partition("-")[0] == "zh"
    metrics = {
        "bleu": BLEU(tokenize="zh" if chinese else "13a", force=True),
        "chrf": CHRF(),
        "ter": TER(normalized=chinese, asian_support=chinese),
    }
    scores = {name: metrics[name].corpus_score(hypotheses, [references]).score for name in names}
    return {**scores, "signatures": {name: str(metrics[name].get_signature()) for name in names}}
