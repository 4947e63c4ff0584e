"""Trains a model stage by stage, and picks up where it stopped."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from accelerate import PartialState
from transformers import set_seed

from hf_runmt.backbones.loading import load_model
from hf_runmt.backbones.lora import merged
from hf_runmt.backbones.start import Start
from hf_runmt.data.corpora import Corpora
from hf_runmt.files import LEXICON, commit
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import Objective
from hf_runmt.training.arguments import RunmtTrainingArguments
from hf_runmt.training.budget import Budget
from hf_runmt.training.checkpoints import checkpoints, discard_all
from hf_runmt.training.trainer import RoundTrainer, RunmtTrainer

logger = logging.getLogger(__name__)

EVALUATIONS = 5  # and as many checkpoints, in a stage
MOST_STEPS_UNSAVED = 2000


@dataclass
class Stage:
    """One `train()` of a recipe.

    Attributes:
        steps: Optimiser updates.
        answers: What translates for the objectives: the model, or an induced lexicon. In the first
            stage, the lexicon also sets the first weights.
        decoder_from_encoder: Begin by copying the encoder into the decoder, as XLM does after MLM.
        joint: Run joint EM, with `objectives` beside its pairs. `steps` counts all its M-steps together.
        training: Training arguments for this stage alone.
    """

    name: str
    steps: int
    objectives: list[Objective]
    answers: Literal["model", "lexicon"] = "model"
    decoder_from_encoder: bool = False
    joint: bool = False
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.name.replace("-", "").replace("_", "").isalnum():
            raise UserError(f"The stage name {self.name!r} names a folder: use letters, digits and hyphens.")
        if self.steps < 1 or not (self.objectives or self.joint):
            raise UserError(f"The stage {self.name} needs at least one step and one objective.")

    def arguments(
        self, folder: Path, shared: dict[str, Any], number: int, last: bool
    ) -> RunmtTrainingArguments:
        """The last stage, if it translates, keeps its best checkpoint. The others keep their latest."""
        interval = max(1, min(-(-self.steps // EVALUATIONS), MOST_STEPS_UNSAVED))
        given = {**shared, **self.training}
        interval = given.get("save_steps", given.get("eval_steps", interval))
        defaults: dict[str, Any] = {
            "save_steps": interval,
            "save_total_limit": 2,
            "logging_steps": max(1, min(self.steps // 10, 100)),
            "use_cpu": not torch.cuda.is_available(),
            "ddp_broadcast_buffers": False,
            "disable_tqdm": False,
        }
        if given.get("eval_strategy") != "no":
            chooses = last and any(objective.translates for objective in self.objectives)
            defaults |= {
                "eval_strategy": "steps",
                # Joint EM scores each iteration anyway, so an M-step needs only its diagnostics.
                "eval_steps": min(self.steps, MOST_STEPS_UNSAVED) if self.joint else interval,
                "load_best_model_at_end": chooses and given.get("save_strategy") != "no",
            }
        # Each stage reads the data in an order of its own.
        seeds = {key: given[key] + number for key in ("seed", "data_seed") if given.get(key) is not None}
        try:
            return RunmtTrainingArguments(
                **{**defaults, **given, **seeds, "output_dir": str(folder), "max_steps": self.steps}
            )
        except (ValueError, RuntimeError) as error:
            raise UserError(
                f"Training arguments of the stage {self.name}: {str(error).splitlines()[0]}"
            ) from None


def stage_arguments(
    stages: Sequence[Stage], shared: dict[str, Any], folder: Path
) -> list[RunmtTrainingArguments]:
    return [
        stage.arguments(
            folder / "stages" / f"{number + 1}-{stage.name}",
            {"seed": 42, **shared},
            number,
            stage is stages[-1],
        )
        for number, stage in enumerate(stages)
    ]


def train_stages(
    stages: Sequence[Stage],
    arguments: Sequence[RunmtTrainingArguments],
    start: Start,
    corpora: Corpora,
    folder: Path,
    budget: Budget,
    following: int = 0,
) -> Path:
    """Train whatever is unfinished, and return the folder of the last stage's model.

    `following` counts the plan's later stages, which the caller trains.
    """

    def build(number: int, previous: Path | None) -> RunmtTrainer:
        stage, args = stages[number], arguments[number]
        lexicon = lexicon_for(stages, corpora, folder / LEXICON) if stage.answers == "lexicon" else None
        set_seed(args.seed)
        # A stage starts from files even when the stage before has just run, so resuming changes nothing.
        model = load_model(previous)[0] if previous else start.first_model(corpora, lexicon)
        if stage.decoder_from_encoder:
            model.copy_encoder_to_decoder()
        title = f"[{number + 1}/{len(stages) + following}] {stage.name}"
        share = stage.steps / sum(later.steps for later in stages[number:])
        return RunmtTrainer(
            start.trainable(model),
            args,
            train_dataset=corpora,
            objectives=stage.objectives,
            lexicon=lexicon,
            title=title,
            callbacks=budget.part(str(number), share).callbacks(),
        )

    previous = None
    for number, args in enumerate(arguments):
        previous = train_once(args, functools.partial(build, number, previous))
    assert previous is not None
    return previous


def train_once(args: RunmtTrainingArguments, build: Callable[[], RoundTrainer]) -> Path:
    """The folder of the model that the trainer from `build` ends with. It trains only what is left."""
    state, result = PartialState(), Path(args.output_dir) / "model"
    if not result.exists():
        trainer = build()
        trainer.train(resume_from_checkpoint=next(map(str, reversed(checkpoints(result.parent))), None))
        if state.is_main_process:
            _finish(trainer, result)
    state.wait_for_everyone()
    if state.is_main_process:
        discard_all(result.parent)
    return result


def _asking_lexicon(stages: Sequence[Stage]) -> list[Objective]:
    return [objective for stage in stages if stage.answers == "lexicon" for objective in stage.objectives]


def lexicon_pairs(stages: Sequence[Stage]) -> list[tuple[str, str]]:
    return sorted({(min(hop), max(hop)) for objective in _asking_lexicon(stages) for hop in objective.hops})


def lexicon_for(stages: Sequence[Stage], corpora: Corpora, path: Path) -> Lexicon:
    state = PartialState()
    if state.is_main_process and not path.exists():
        parallel = any(len(objective.reads) > 1 for objective in _asking_lexicon(stages))
        pairs = lexicon_pairs(stages)
        logger.info("Inducing a lexicon for %s.", ", ".join(map("-".join, pairs)))
        Lexicon.induce(corpora, pairs, parallel).save(path)
    state.wait_for_everyone()
    return Lexicon.load(path)


def _finish(trainer: RoundTrainer, result: Path) -> None:
    """Keep the stage's model and log."""
    draft = result.with_suffix(".incomplete")
    merged(trainer.model).save_pretrained(draft)
    trainer.processing_class.save_pretrained(draft)
    trainer.save_state()
    commit(draft, result)
