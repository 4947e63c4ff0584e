"""The scores as an `evaluate` module, which works offline."""

import uuid
from typing import Any

import datasets
import evaluate

from hf_runmt.evaluation.metrics import score


class TranslationMetric(evaluate.Metric):
    """`compute(predictions=..., references=..., language=...)` gives BLEU and chrF with signatures."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"keep_in_memory": True, "experiment_id": uuid.uuid4().hex, **options})

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="sacreBLEU's BLEU and chrF, tokenised to suit the language.",
            citation="Post 2018, arXiv:1804.08771",
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(self, predictions: list[str], references: list[str], language: str) -> dict[str, Any]:
        return score(predictions, references, language, ("bleu", "chrf"))
