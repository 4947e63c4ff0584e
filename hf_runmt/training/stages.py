"""Trains a run's models stage by stage, and picks up where it stopped."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from transformers import set_seed

from hf_runmt.answerers import ANSWERERS, Answerer, Material
from hf_runmt.backbones import load_model
from hf_runmt.backbones.loading import save_model
from hf_runmt.backbones.lora import merged
from hf_runmt.backbones.start import Start
from hf_runmt.data.batches import Direction
from hf_runmt.data.corpora import Corpora
from hf_runmt.files import commit
from hf_runmt.formats import LEXICON
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import BackTranslation, Objective, Supervised
from hf_runmt.training.arguments import DEFAULT_SEED, Arguments, RunmtTrainingArguments
from hf_runmt.training.budget import Budget
from hf_runmt.training.checkpoints import discard_all, newest_whole
from hf_runmt.training.processes import on_main
from hf_runmt.training.rounds import Timetable
from hf_runmt.training.trainer import RoundTrainer, RunmtTrainer

# A stage is validated and saved this many times, or else every so many steps. Both are rules of thumb.
EVALUATIONS, MOST_STEPS_UNSAVED = 5, 2000
HELD_RATE = "warmup_stable_decay"  # a schedule, whose rate falls by default through a stage's second half
STAGES: dict[str, type["Stage"]] = {}  # the further kinds, which a recipe marks with `KIND: true`

Models = dict[str, Path]  # the folder of each learner's latest weights, by its name


@dataclass(frozen=True)
class Learner:
    """A model that a run trains. Most runs have one. With one for each direction, each has its own text."""

    start: Start
    data_folder: Path

    @property
    def name(self) -> str:
        """Its direction, as in `fa-es`, or nothing if it serves them all."""
        return "-".join(self.start.direction or ())

    @functools.cached_property
    def corpora(self) -> Corpora:
        return Corpora(self.data_folder)


@dataclass(frozen=True)
class Context:
    """What a stage knows of its run. `arguments` are for every stage, and `number` is this one's, from 0."""

    stages: Sequence["Stage"]
    arguments: Arguments
    learners: Sequence[Learner]
    folder: Path
    budget: Budget = field(default_factory=Budget)
    number: int = 0

    def turns(self, budget: Budget) -> Iterator[tuple[Learner, Budget]]:
        """Each learner, with an equal share of the time that `budget` has left."""
        for done, learner in enumerate(self.learners):
            yield learner, budget.part(learner.name, 1 / (len(self.learners) - done))

    @property
    def lexicon(self) -> Lexicon | None:
        """The run's word translations, if a stage has had them induced."""
        return Lexicon.load(self.folder / LEXICON) if (self.folder / LEXICON).exists() else None

    def teachers(self) -> dict[type[Answerer], Material]:
        """The answerers that the stages name, each with what it may learn from."""
        asking: dict[str, list[Objective]] = {}
        for stage in self.stages:
            asking.setdefault(stage.answers, []).extend(stage.objectives)
        corpora = self.learners[0].corpora
        return {ANSWERERS[name]: Material(corpora, asking[name], self.folder) for name in asking}


@dataclass(frozen=True)
class Stage:
    """One part of a run, with its own schedule. Another kind has a `kind`, and overrides `train`.

    Attributes:
        steps: Optimiser updates.
        answers: The name of the `Answerer` that translates for the objectives.
        decoder_from_encoder: Begin by copying the encoder into the decoder, as XLM does after MLM.
        training: Training arguments for this stage alone.
    """

    name: str
    steps: int
    objectives: list[Objective] = field(default_factory=list)
    answers: str = "model"
    decoder_from_encoder: bool = False
    training: dict[str, Any] = field(default_factory=dict)

    kind: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            STAGES[cls.kind] = cls

    def __post_init__(self) -> None:
        if not self.name.replace("-", "").replace("_", "").isalnum():
            raise UserError(f"The stage name {self.name!r} names a folder: use letters, digits and hyphens.")
        if self.steps < 1 or not (self.objectives or self.kind):
            raise UserError(f"The stage {self.name} needs at least one step and one objective.")
        if self.answers not in ANSWERERS:
            raise UserError(f"Unknown answers {self.answers!r}. Choose from: {', '.join(ANSWERERS)}.")

    @property
    def separate_directions(self) -> Sequence[Direction]:
        """The directions that it needs a model each for. With none, one model serves them all."""
        return ()

    def check(self, context: Context) -> None:
        """Refuse what would otherwise fail only once training had begun."""
        args = self.arguments(context, Path())
        if not self.kind:
            Timetable(self.objectives, args.update == "summed", self.steps)

    def train(self, models: Models, context: Context) -> Models:
        """Go on from `models`, which is empty in the first stage. Work that is on disk is not done again."""
        # The last stage of its kind keeps its best checkpoint, if it translates. Others keep their latest.
        last = all(later.kind != self.kind for later in context.stages[context.number + 1 :])
        results = {}
        for learner, budget in context.turns(context.budget):
            stage = self.part_for(learner)
            folder = context.folder / "stages" / f"{context.number + 1}-{stage.name}"
            args = stage.arguments(context, folder, last and any(o.translates for o in stage.objectives))
            build = functools.partial(stage._trainer, models.get(learner.name), learner, args, context)
            results[learner.name] = train_once(build, args, budget)
        return results

    def _trainer(
        self, previous: Path | None, learner: Learner, args: Any, context: Context, **options: Any
    ) -> RoundTrainer:
        teacher, start = ANSWERERS[self.answers], learner.start
        material = context.teachers()[teacher]._replace(corpora=learner.corpora)
        # It starts from files even when the stage before has just run, so that resuming changes nothing.
        if previous:
            model = load_model(previous)[0]
        else:
            model = start.first_model(learner.corpora, teacher.starting_lexicon(material))
        if self.decoder_from_encoder:
            model.copy_encoder_to_decoder()
        return RunmtTrainer(
            start.trainable(model),
            args,
            train_dataset=learner.corpora,
            objectives=self.objectives,
            answerer=functools.partial(teacher.for_training, material),
            title=f"[{context.number + 1}/{len(context.stages)}] {self.name}",
            links=context.lexicon,
            **options,
        )

    def part_for(self, learner: Learner) -> Self:
        """This stage, with only the objectives that concern a model of one direction."""
        if (direction := learner.start.direction) is None:
            return self

        def concerns(objective: Objective) -> bool:
            if isinstance(objective, Supervised):
                return objective.reads == direction
            if isinstance(objective, BackTranslation) and self.answers != "model":
                return (objective.via, objective.language) == direction
            if objective.translates:
                raise UserError(
                    f"{objective.label} needs one model for every direction. Leave out separate_models."
                )
            return direction[1] in objective.languages

        objectives = list(filter(concerns, self.objectives))
        return dataclasses.replace(self, name=f"{self.name}-{learner.name}", objectives=objectives)

    def arguments(
        self, context: Context, folder: Path, keeps_best: bool = False, **defaults: Any
    ) -> RunmtTrainingArguments:
        """The trainer's settings: those of the stage, then of the run, then `defaults`, then our own."""
        given, steps = {"seed": DEFAULT_SEED, **context.arguments, **self.training}, self.steps
        interval = min(-(-self.steps // EVALUATIONS), MOST_STEPS_UNSAVED)
        interval = given.get("save_steps", given.get("eval_steps", interval))
        ours = {
            "save_steps": interval,
            "eval_steps": interval,
            "eval_strategy": "steps",
            "load_best_model_at_end": keeps_best
            and "no" not in (given.get("save_strategy"), given.get("eval_strategy")),
            "save_total_limit": 2,
            "logging_steps": max(1, min(self.steps // 10, 100)),
            "use_cpu": not torch.cuda.is_available(),
            "ddp_broadcast_buffers": False,
            "disable_tqdm": False,
        }
        if given.get("lr_scheduler_type") == HELD_RATE:
            ours["lr_scheduler_kwargs"] = {"num_decay_steps": -(-steps // 2), "decay_type": "linear"}
        # Each stage reads the data in an order of its own.
        seeds = {k: given[k] + context.number for k in ("seed", "data_seed") if given.get(k) is not None}
        try:
            return RunmtTrainingArguments(str(folder), **ours | defaults | given | seeds, max_steps=steps)
        except (ValueError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise UserError(f"Training arguments of the stage {self.name}: {reason}") from None


def train_stages(context: Context) -> Models:
    """Carry out every stage in turn. Each gets the share of the remaining time that its steps have."""
    models: Models = {}
    for number, stage in enumerate(context.stages):
        share = stage.steps / sum(later.steps for later in context.stages[number:])
        budget = context.budget.part(str(number), share)
        models = stage.train(models, dataclasses.replace(context, number=number, budget=budget))
    return models


def train_once(build: Callable[..., RoundTrainer], args: RunmtTrainingArguments, budget: Budget) -> Path:
    """The folder of the model that the trainer from `build` ends with. It trains only what is left."""
    folder, result = Path(args.output_dir), Path(args.output_dir, "model")
    if not on_main(result.exists):
        set_seed(args.seed)
        trainer = build(callbacks=budget.callbacks())
        trainer.train(resume_from_checkpoint=on_main(newest_whole, folder))
        on_main(_keep, trainer, result)
    on_main(discard_all, folder)
    return result


def _keep(trainer: RoundTrainer, result: Path) -> None:
    """Save a finished trainer's log, and then its model."""
    draft = result.with_suffix(".incomplete")
    save_model(merged(trainer.model), trainer.processing_class, draft)
    trainer.save_state()
    commit(draft, result)
