"""The scores as an `evaluate` module, which works offline, and as a Trainer's `compute_metrics`."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import datasets
import evaluate

from hf_runmt.evaluation.metrics import STANDARD, metric_for, score


class TranslationMetric(evaluate.Metric):
    """`compute(predictions=..., references=..., language=...)` gives each of `metrics`, with signatures.

    Each reference is a string, or a list of them. Other options of `compute` are those of `score`.
    """

    def __init__(self, *metrics: str, **options: Any) -> None:
        self.metrics = metrics or STANDARD
        for name in self.metrics:
            metric_for(name, "en")
        super().__init__(**{"keep_in_memory": True, "experiment_id": uuid.uuid4().hex, **options})

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        references = datasets.Sequence(text), text
        return evaluate.MetricInfo(
            description="sacreBLEU's scores, tokenised to suit the language.",
            citation="Post 2018, arXiv:1804.08771",
            features=[datasets.Features({"predictions": text, "references": kind}) for kind in references],
        )

    def _compute(self, predictions: list[str], references: list[Any], language: str, **options: Any) -> Any:
        rows = [[row] if isinstance(row, str) else row for row in references]
        # sacreBLEU takes None for a sentence that has fewer references than the others.
        sets = [list(lines) for lines in itertools.zip_longest(*rows)]
        return score(predictions, sets, language, self.metrics, **options)


def compute_metrics_for(
    tokenizer: Any, language: str, metrics: Sequence[str] = STANDARD
) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` for a stock `Seq2SeqTrainer` with `predict_with_generate`."""

    def decoded(rows: Any) -> list[str]:  # The trainer pads both sides with -100.
        ids = [[int(token) for token in row if token >= 0] for row in rows]
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    def compute_metrics(prediction: Any) -> dict[str, float]:
        scores = score(decoded(prediction.predictions), [decoded(prediction.label_ids)], language, metrics)
        return {name: scores[name] for name in metrics}

    return compute_metrics
