"""The stage that alternates E-steps and M-steps."""

import dataclasses
import functools
import itertools
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, concatenate_datasets

from hf_runmt.backbones import backbone_for, load_model
from hf_runmt.data.batches import Direction
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import Supervised
from hf_runmt.training.budget import Budget
from hf_runmt.training.joint.e_step import e_step
from hf_runmt.training.joint.history import History, Synthetic
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.joint.trainer import ENCODED, JointTrainer
from hf_runmt.training.processes import on_main
from hf_runmt.training.stages import MOST_STEPS_UNSAVED, Context, Learner, Models, Stage, train_once

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class JointStage(Stage):
    """Joint EM. `steps` counts all its M-steps together, and `objectives` train beside their pairs."""

    settings: JointSettings = field(default_factory=JointSettings)

    kind = "joint"

    @property
    def separate_directions(self) -> Sequence[Direction]:
        return self.settings.directions if self.settings.separate_models else ()

    def check(self, context: Context) -> None:
        settings, data, (*before, last) = self.settings, context.learners[0].start.data, context.stages
        if not before or last is not self:
            raise UserError("Joint EM needs a stage to start from, and `joint: true` only on the last.")
        if self.answers != "model" or self.decoder_from_encoder:
            raise UserError(f"The joint stage {self.name} takes neither answers nor decoder_from_encoder.")
        first, second = settings.pair
        if not set(settings.directions) & set(data.paired):
            raise UserError(f"Joint EM needs --parallel text in {first} and {second}.")
        if not any((first in files) != (second in files) for files in data.training):
            raise UserError(f"Joint EM needs --mono text in {first} or {second}. Or use --method supervised.")
        if self.steps < (most := settings.iterations):
            raise UserError(f"{most} iterations cannot share {self.steps} steps. Raise max_steps.")
        parts = [stage.part_for(learner) for stage in context.stages for learner in context.learners]
        earlier = itertools.chain(*(part.objectives for part in parts if part.kind != self.kind))
        if missing := set(settings.directions) - {o.reads for o in earlier if isinstance(o, Supervised)}:
            raise UserError(f"Joint EM needs an earlier stage with supervised {'-'.join(min(missing))}.")
        super().check(context)

    def train(self, models: Models, context: Context) -> Models:
        """Iterate until the scores stop rising, and return each model's best iteration."""
        history, settings = History(context, self.settings.iterations), self.settings
        if not history.records:
            history.add(models, {})
        for number in range(len(history.records), settings.iterations + 1):
            if number - 1 - max(history.best().values()) >= settings.patience:
                logger.info("Validation scores have stopped rising.")
                break
            budget = context.budget.part(str(number), 1 / (settings.iterations - number + 1))
            history.add(*self._iterate(history.models(number - 1), number, context, budget))
        return {name: history.models(best)[name] for name, best in history.best().items()}

    def _iterate(self, models: Models, at: int, context: Context, time: Budget) -> tuple[Models, Synthetic]:
        """The iteration numbered `at`: one E-step, and then an M-step for each model."""
        settings, folder = self.settings, context.folder / "iterations" / str(at)
        steps = self.steps * at // settings.iterations - self.steps * (at - 1) // settings.iterations
        stage = dataclasses.replace(self, steps=steps)
        seeded = dataclasses.replace(context, number=len(context.stages) + at)
        # Each iteration is scored anyway, so an M-step is validated only for its diagnostics.
        arguments = functools.partial(stage.arguments, seeded, eval_steps=min(steps, MOST_STEPS_UNSAVED))
        pairs: Synthetic = {}
        for learner in context.learners:  # What a direction writes is for the opposite one to learn from.
            pairs |= self._e_step(models[learner.name], learner, at, arguments(folder))
        results = dict(models)
        for learner, share in context.turns(time):
            args = arguments(folder / learner.name)
            if shards := [shard for each in self._directions(learner) for shard in pairs.get(each, ())]:
                build = functools.partial(self._m_step, models[learner.name], learner, at, args, shards)
                results[learner.name] = train_once(
                    functools.partial(build, links=context.lexicon), args, share
                )
                on_main(shutil.rmtree, Path(args.output_dir, ENCODED), True)
        return results, pairs

    def _directions(self, learner: Learner) -> list[Direction]:
        return [learner.start.direction] if learner.start.direction else self.settings.directions

    def _e_step(self, model: Path, learner: Learner, number: int, args: Any) -> Synthetic:
        backbone = backbone_for(load_model(model)[0].to(args.device), learner.corpora.tokenizer)
        settings, folder, pairs = self.settings, Path(args.output_dir, "pairs"), {}
        precision = torch.float16 if args.fp16 else torch.bfloat16
        for language, into in self._directions(learner):
            if texts := learner.corpora.unpaired(language, into):
                title = f"[iteration {number}/{settings.iterations}]"
                on_main(logger.info, "%s translating %s into %s", title, language, into)
                with torch.autocast(args.device.type, precision, enabled=args.fp16 or args.bf16):
                    where = folder, number, args.seed, args.disable_tqdm
                    pairs[into, language] = e_step(backbone, texts, language, into, settings, *where)
        return pairs

    def _m_step(
        self, model: Path, learner: Learner, number: int, args: Any, shards: list[Dataset], **options: Any
    ) -> JointTrainer:
        settings = self.settings
        return JointTrainer(
            learner.start.trainable(load_model(model)[0]),
            args,
            train_dataset=concatenate_datasets(shards),
            real_share=settings.real_share,
            tagged=settings.tagged,
            batch_tokens=settings.batch_tokens,
            batch_size=settings.batch_size,
            corpora=learner.corpora,
            directions=self._directions(learner),
            objectives=self.part_for(learner).objectives,
            title=f"[iteration {number}/{settings.iterations}] {learner.name or 'training'}",
            **options,
        )
