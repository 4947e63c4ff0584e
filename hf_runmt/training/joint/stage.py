"""Trains both directions on the real pairs, and then alternates E-steps and M-steps."""

import dataclasses
import logging
import shutil
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from datasets import Dataset, concatenate_datasets
from transformers import set_seed

from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.loading import load_model
from hf_runmt.backbones.start import Start
from hf_runmt.data.corpora import Corpora
from hf_runmt.evaluation.testing import score_output, translate_directions
from hf_runmt.files import ITERATIONS, read_json, write_json
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import BackTranslation, Objective, Supervised
from hf_runmt.training.arguments import RunmtTrainingArguments
from hf_runmt.training.budget import Budget
from hf_runmt.training.joint.e_step import e_step
from hf_runmt.training.joint.settings import Direction, JointSettings
from hf_runmt.training.joint.trainer import ENCODED, JointTrainer
from hf_runmt.training.sharing import SharedTranslator
from hf_runmt.training.stages import Stage, stage_arguments, train_once, train_stages
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)

BOTH = ""  # The name of a model that serves both directions. Separate ones are named after their own.

Record = dict[str, Any]


class JointEM:
    """Carries out `stages`, whose last is the joint one, in `folder`, or whatever is left of them.

    `starts` and `corpora` are by the model's name, as two pretrained models have a tokenizer each.
    """

    def __init__(
        self,
        settings: JointSettings,
        stages: Sequence[Stage],
        training: dict[str, Any],
        starts: Mapping[str, Start],
        corpora: Mapping[str, Corpora],
        folder: Path,
        budget: Budget,
    ) -> None:
        self.settings, self.stages, self.training = settings, stages, training
        self.starts, self.corpora, self.folder, self.budget = starts, corpora, folder, budget
        self.serves = model_directions(settings)

    def train(self) -> dict[str, Path]:
        """The folder of each model's best iteration, by the model's name."""
        records: list[Record] = broadcast_object_list([read_json(self.folder / ITERATIONS, [])])[0]
        if not records:
            steps = [stage.steps for stage in self.stages]
            budget = self.budget.part("0", 1 - steps[-1] / sum(steps))
            self._record(
                records, {name: self._start(name, self._turn(name, budget)) for name in self.serves}, {}
            )
        while len(records) <= self.settings.iterations:
            if len(records) - 1 - max(best_iterations(records).values()) >= self.settings.patience:
                logger.info("Validation scores have stopped rising.")
                break
            self._iterate(records)
        return {name: self._model(records[best], name) for name, best in best_iterations(records).items()}

    def _model(self, record: Record, name: str) -> Path:
        return self.folder / record["models"][name]["folder"]

    def _turn(self, name: str, budget: Budget) -> Budget:
        return budget.part(name, 1 / (len(self.serves) - list(self.serves).index(name)))

    def _start(self, name: str, budget: Budget) -> Path:
        stages = [stage_for(stage, name, self.serves[name]) for stage in self.stages[:-1]]
        return train_stages(
            stages,
            stage_arguments(stages, self.training, self.folder),
            self.starts[name],
            self.corpora[name],
            self.folder,
            budget,
            following=1,
        )

    def _iterate(self, records: list[Record]) -> None:
        number, settings = len(records), self.settings
        folder, stage = self.folder / "iterations" / str(number), self.stages[-1]
        steps = (
            stage.steps * number // settings.iterations - stage.steps * (number - 1) // settings.iterations
        )
        stage = dataclasses.replace(stage, steps=steps)
        budget = self.budget.part(str(number), 1 / (settings.iterations - number + 1))
        previous = {name: self._model(records[-1], name) for name in self.serves}
        arguments = {
            name: stage.arguments(folder / name, self.training, len(self.stages) + number, last=False)
            for name in self.serves
        }
        pairs: dict[Direction, list[Dataset]] = {}
        for name, directions in self.serves.items():
            for (
                language,
                into,
            ) in directions:  # What a direction writes is for the opposite one to learn from.
                pairs[into, language] = self._e_step(
                    previous[name], self.corpora[name], language, into, number, arguments[name]
                )
        models = {
            name: self._m_step(
                previous[name],
                pairs,
                stage_for(stage, name, directions),
                name,
                number,
                arguments[name],
                budget,
            )
            for name, directions in self.serves.items()
        }
        self._record(records, models, pairs)

    def _e_step(
        self,
        model: Path,
        corpora: Corpora,
        language: str,
        into: str,
        number: int,
        args: RunmtTrainingArguments,
    ) -> list[Dataset]:
        texts = corpora.unpaired(language, into)
        if not texts:
            return []
        if args.process_index == 0:
            logger.info(
                "[iteration %d/%d] translating %s into %s", number, self.settings.iterations, language, into
            )
        backbone = backbone_for(load_model(model)[0].to(args.device), corpora.tokenizer)
        folder = self.folder / "iterations" / str(number) / "pairs"
        precision = torch.float16 if args.fp16 else torch.bfloat16
        with torch.autocast(args.device.type, precision, enabled=args.fp16 or args.bf16):
            return e_step(
                backbone, texts, language, into, self.settings, folder, number, args.seed, args.disable_tqdm
            )

    def _m_step(
        self,
        model: Path,
        pairs: Mapping[Direction, list[Dataset]],
        stage: Stage,
        name: str,
        number: int,
        args: RunmtTrainingArguments,
        budget: Budget,
    ) -> Path:
        settings, directions = self.settings, self.serves[name]
        shards = [shard for direction in directions for shard in pairs[direction]]
        if not shards:  # Only the other direction has plain text to learn from.
            return model
        set_seed(args.seed)
        result = train_once(
            args,
            lambda: JointTrainer(
                self.starts[name].trainable(load_model(model)[0]),
                args,
                train_dataset=concatenate_datasets(shards),
                real_share=settings.real_share,
                tagged=settings.tagged,
                batch_tokens=settings.batch_tokens,
                batch_size=settings.batch_size,
                corpora=self.corpora[name],
                directions=directions,
                objectives=stage.objectives,
                title=f"[iteration {number}/{settings.iterations}] {name or 'training'}",
                callbacks=self._turn(name, budget).callbacks(),
            ),
        )
        if args.process_index == 0:
            shutil.rmtree(Path(args.output_dir) / ENCODED, ignore_errors=True)
        return result

    def _record(
        self, records: list[Record], models: Mapping[str, Path], pairs: Mapping[Direction, list[Dataset]]
    ) -> None:
        """Score an iteration and write it down, which is what marks it as finished."""
        record: Record = {}
        scored = {name: self._validate(folder, self.corpora[name]) for name, folder in models.items()}
        if PartialState().is_main_process:
            record = {
                "iteration": len(records),
                "models": {
                    name: {
                        "folder": models[name].relative_to(self.folder).as_posix(),
                        "score": statistics.fmean(row[key] for row in rows for key in ("bleu", "chrf")),
                    }
                    for name, rows in scored.items()
                },
                "validation": [
                    row | _counts(pairs.get((row["source"], row["target"]), []))
                    for rows in scored.values()
                    for row in rows
                ],
            }
            best = best_iterations([*records, record])
            for each in [*records, record]:
                for row in each["validation"]:
                    row["kept"] = each["iteration"] == best.get(
                        f"{row['source']}-{row['target']}", best.get(BOTH)
                    )
            write_json(self.folder / ITERATIONS, [*records, record])
            for row in record["validation"]:
                logger.info(
                    "[iteration %d/%d] %s -> %s: validation BLEU %.1f, chrF %.1f, TER %.1f",
                    len(records),
                    self.settings.iterations,
                    *(row[key] for key in ("source", "target", "bleu", "chrf", "ter")),
                )
        records.append(broadcast_object_list([record])[0])

    def _validate(self, model: Path, corpora: Corpora) -> list[dict[str, Any]]:
        """A row for each trained direction that has references."""
        translator = SharedTranslator(Translator.from_pretrained(model, PartialState().device))
        left, rows = set(translator.directions), []
        for texts in corpora.validation:
            for output in translate_directions(translator, texts, left):
                left.remove((output["source"], output["target"]))
                rows.append(score_output(output, [texts[output["target"]]], metrics=("bleu", "chrf", "ter")))
        return rows


def model_directions(settings: JointSettings) -> dict[str, list[Direction]]:
    """The directions that each model serves, by its name."""
    if settings.separate_models:
        return {"-".join(direction): [direction] for direction in settings.directions}
    return {BOTH: settings.directions}


def stage_for(stage: Stage, name: str, directions: Sequence[Direction]) -> Stage:
    """The part of `stage` that concerns one model."""
    if name == BOTH:
        return stage

    def concerns(objective: Objective) -> bool:
        if isinstance(objective, Supervised):
            return (objective.source, objective.target) in directions
        if isinstance(objective, BackTranslation) and stage.answers == "lexicon":
            return (objective.via, objective.language) in directions
        if objective.translates:
            raise UserError(
                f"{objective.label} needs one model for every direction. Leave out separate_models."
            )
        return directions[0][1] in objective.languages

    return dataclasses.replace(
        stage, name=f"{stage.name}-{name}", objectives=list(filter(concerns, stage.objectives))
    )


def _counts(shards: Sequence[Dataset]) -> dict[str, int]:
    pairs = sum(map(len, shards))
    usable = sum(pc.sum(shard.data.column("usable")).as_py() for shard in shards)
    return {"synthetic_pairs": pairs, "unusable_pairs": pairs - usable}


def best_iterations(records: Sequence[Record]) -> dict[str, int]:
    """For each model, the first iteration with its highest score."""
    return {
        name: max(records, key=lambda record: record["models"][name]["score"])["iteration"]
        for name in records[0]["models"]
    }
