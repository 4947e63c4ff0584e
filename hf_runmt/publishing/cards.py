"""A model's card, written from what is known of its training."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from hf_runmt.evaluation import tables
from hf_runmt.evaluation.metrics import TITLES
from hf_runmt.objectives import Objective
from hf_runmt.publishing.templates import render
from hf_runmt.translator import SeparateModels, Translator

CARD = "README.md"
HERE = 'name = "."'  # The line of a card's example that says where the model is.
JOINT_CITATION = "Ahmadnia, Aranovich and Dorr 2021"


@dataclass
class Training:
    """Attributes:
    stages: The name, steps and objectives of each.
    data: The languages and number of lines of each corpus.
    iterations, scores, diagnostics: As a run saves them.
    dictionaries: The languages and number of entries of each.
    """

    stages: Sequence[tuple[str, int, Sequence[Objective]]] = ()
    data: Sequence[tuple[Sequence[str], int]] = ()
    iterations: Sequence[Mapping[str, Any]] = ()
    scores: Sequence[Mapping[str, Any]] = ()
    diagnostics: Sequence[Mapping[str, Any]] = ()
    dictionaries: Sequence[tuple[Sequence[str], int]] = ()


def model_card(translator: Translator, training: Training) -> ModelCard:
    config = translator.backbone.model.config
    base = getattr(config, "pretrained_from", None)
    languages = list(dict.fromkeys(itertools.chain(*translator.directions)))
    results = [
        EvalResult(
            task_type="translation",
            dataset_type="custom",
            dataset_name=row["set"],
            dataset_config=tables.route(row),
            metric_type=name,
            metric_name=TITLES[name],
            metric_value=round(float(row[name]), 2),
            metric_args={"signature": signature},
        )
        for row in training.scores
        for name, signature in row["signatures"].items()
    ]
    metadata = ModelCardData(
        language=list(
            dict.fromkeys(code.partition("-")[0] for code in languages)
        ),  # The Hub takes only these.
        library_name="transformers",
        pipeline_tag="translation",
        tags=["hf_runmt"],
        base_model=base["name"] if base and base["on_hub"] else None,
        license=base and base["license"],
        model_name="-".join(languages[:8]) if results else None,
        eval_results=results or None,
    )
    objectives = [objective for _, _, members in training.stages for objective in members]
    citations: dict[str, dict[str, None]] = (
        {JOINT_CITATION: {"joint EM": None}} if training.iterations else {}
    )
    for objective in filter(lambda objective: objective.citation, objectives):
        citations.setdefault(objective.citation, {})[objective.name] = None
    shown = tables.scores_table(training.scores), tables.iterations_table(training.iterations)
    text = render(
        "card.md",
        translator,
        translator.directions[0],
        here=HERE,
        languages=languages,
        directions=translator.directions,
        separate=isinstance(translator, SeparateModels),
        parameters=sum(parameter.numel() for parameter in translator.backbone.model.parameters()),
        base=base,
        training=training,
        citations=citations,
        tables=[table.markdown() for table in shown if table.rows],
        problems=list(tables.warnings(training.diagnostics)),
    )
    return ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{text}")
