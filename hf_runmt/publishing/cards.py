"""A model's card, written from what is known of its training."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from hf_runmt.evaluation import tables
from hf_runmt.evaluation.account import Account
from hf_runmt.evaluation.metrics import TITLES
from hf_runmt.objectives import Objective
from hf_runmt.publishing.templates import render
from hf_runmt.translator import Translator

HERE = 'name = "."'  # The line of a card's example that says where the model is.
JOINT_CITATION = "Ahmadnia, Aranovich and Dorr 2021"


@dataclass
class Training:
    """What a card says of how a model was made.

    Attributes:
        stages: The name, steps and objectives of each.
        data, dictionaries: The languages and number of lines of each corpus, and of each word list.
    """

    stages: Sequence[tuple[str, int, Sequence[Objective]]] = ()
    data: Sequence[tuple[Sequence[str], int]] = ()
    dictionaries: Sequence[tuple[Sequence[str], int]] = ()
    account: Account = field(default_factory=Account)
    verdict: Sequence[str] = ()


def model_card(translator: Translator, training: Training) -> ModelCard:
    account, base = training.account, getattr(translator.backbone.model.config, "pretrained_from", None)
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
        for row in account.scores
        for name, signature in row["signatures"].items()
    ]
    metadata = ModelCardData(
        language=list(dict.fromkeys(code.partition("-")[0] for code in languages)),  # as the Hub takes them
        library_name="transformers",
        pipeline_tag="translation",
        tags=["hf_runmt"],
        base_model=base["name"] if base and base["on_hub"] else None,
        license=base and base["license"],
        model_name="-".join(languages[:8]) if results else None,
        eval_results=results or None,
    )
    objectives = [objective for _, _, members in training.stages for objective in members]
    citations = {JOINT_CITATION: {"joint EM": None}} if account.iterations else {}
    for objective in filter(lambda objective: objective.citation, objectives):
        citations.setdefault(objective.citation, {})[objective.name] = None
    text = render(
        "card.md",
        translator,
        translator.directions[0],
        here=HERE,
        languages=languages,
        directions=translator.directions,
        separate=len(translator.backbones) > 1,
        parameters=sum(parameter.numel() for parameter in translator.backbone.model.parameters()),
        base=base,
        training=training,
        citations=citations,
        tables=[table.markdown() for table in account.tables()],
        problems=list(tables.warnings(account.diagnostics)),
    )
    return ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{text}")
