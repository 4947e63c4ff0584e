"""Translation models for language pairs with little or no parallel text.

Names are imported on first use, so that `hf-runmt --help` does not wait for torch.
"""

import importlib
from typing import Any

_HOMES = {
    "Corpora": "data.corpora",
    "DataSettings": "data.settings",
    "JointTrainer": "training.joint.trainer",
    "Lexicon": "lexicon.tables",
    "RunmtConfig": "auto",
    "RunmtForConditionalGeneration": "auto",
    "RunmtTokenizer": "auto",
    "RunmtTrainer": "training.trainer",
    "RunmtTrainingArguments": "training.arguments",
    "TranslationMetric": "evaluation.module",
    "Translator": "translator",
    "UserError": "model.errors",
    "compute_metrics_for": "evaluation.module",
    "new_model": "backbones.native.creation",
    "prepare": "data.preparation",
    "score": "evaluation.metrics",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
