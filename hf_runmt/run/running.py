"""Carries out a recipe: files, survey, plan, prepared data, stages, model, and its account."""

import functools
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from accelerate import PartialState
from accelerate.utils import gather_object, patch_environment

from hf_runmt.answerers import WordByWord
from hf_runmt.answerers.wrappers import Shared
from hf_runmt.backbones.loading import load_tokenizer
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.config.recipe import Recipe, to_yaml
from hf_runmt.data.preparation import Fit, prepare
from hf_runmt.data.survey import Survey, survey
from hf_runmt.evaluation.account import Account, training_logs
from hf_runmt.evaluation.assessment import assess
from hf_runmt.evaluation.verdict import verdict
from hf_runmt.files import write_text
from hf_runmt.formats import CARD, SCORES
from hf_runmt.model.errors import UserError
from hf_runmt.planning.advice import describe_plan, pretrained_advice
from hf_runmt.planning.planner import plan
from hf_runmt.planning.plans import Plan
from hf_runmt.planning.sizes import Hardware
from hf_runmt.publishing.cards import Training, model_card
from hf_runmt.run import identity
from hf_runmt.run.folder import RunFolder
from hf_runmt.text.sources import read_aligned, set_names
from hf_runmt.training.budget import Budget, Clock, seconds_in
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.processes import on_main, only_on_main
from hf_runmt.training.stages import Context, Learner, train_stages
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)

SCORED_A_SECOND = 5000  # characters of test text that a CPU translates and scores, roughly


class Run:
    """Carries out `recipe` in `folder`, or whatever is left of it. `surveyed` saves a pass over its files."""

    def __init__(self, recipe: Recipe, folder: RunFolder, surveyed: Survey | None = None) -> None:
        self.recipe, self.folder, self._surveyed, self._began = recipe, folder, surveyed, time.monotonic()

    def train(self, once_prepared: Callable[[], None] = lambda: None) -> None:
        """Leave the model and its account in the folder. Every process of the run calls this."""
        folder = self.folder
        with only_on_main(folder.held()):
            on_main(self._make_plan)
            if not all(gather_object([bool(folder.saved)])):
                raise UserError(f"Machines with separate disks are not supported. Share {folder.path}.")
            on_main(self._prepare_data)
            if not on_main(lambda: folder.trained):
                on_main(once_prepared)
                on_main(self._prepare_teachers)
                models = train_stages(replace(self.context(), budget=self._budget()))
                on_main(folder.install, models, self.plan.stages[-1].separate_directions)
            if not on_main((folder.path / SCORES).exists):
                self.assess(Translator.from_pretrained(folder.path, PartialState().device).wrapped(Shared))
            on_main(self._write_card)

    def prepare(self, teachers: bool = True) -> None:
        """The steps before training. They take one process, however many `WORLD_SIZE` says will train."""
        hardware = Hardware.here(self.recipe.training.get("use_cpu", False))
        with self.folder.held(), patch_environment(world_size=1):
            self._make_plan(hardware)
            self._prepare_data()
            if teachers:
                self._prepare_teachers()

    @functools.cached_property
    def plan(self) -> Plan:
        """The saved plan, which stands even on other hardware or with the files in another place."""
        recipe = identity.restored(self.folder.saved["plan"], self.recipe)
        base = None if self.folder.trained else recipe.pretrained.base  # A finished run needs it no longer.
        return Plan.of(recipe, base.shape() if base else ModelSettings(), JointSettings())

    @functools.cached_property
    def _digests(self) -> dict[str, list[list[list[str]]]]:
        return self.recipe.data.digests()

    def context(self) -> Context:
        return self.plan.context(self.folder.path, self.folder.data)

    def resumes(self) -> bool:
        """Whether the folder holds this very run. Another one that has begun to train is refused."""
        difference = identity.difference(self.folder.saved, self.recipe, self._digests)
        if difference and self.folder.started:
            raise UserError(
                f"{self.folder.path} holds a run with different {difference}. "
                "Repeat its command to resume it, or choose another --output_dir."
            )
        return not difference

    def _make_plan(self, hardware: Hardware | None = None) -> None:
        if not self.resumes():
            hardware = hardware or Hardware.here(self.recipe.training.get("use_cpu", False))
            self._surveyed = self._surveyed or survey(self.recipe.data)
            planned = plan(self.recipe, self._surveyed, hardware)
            recipe = planned.as_recipe()
            self.folder.begin(identity.record(self.recipe, recipe, self._digests), to_yaml(recipe))
            if advice := pretrained_advice(planned, self._surveyed.words.total(), hardware):
                logger.info("%s", advice)
        self.folder.check_weights()
        logger.info("%s", "Training has finished." if self.folder.trained else describe_plan(self.plan))

    def _prepare_data(self) -> None:
        for learner in self.context().learners:
            corpora = prepare(self.plan.data, learner.data_folder, None, self._surveyed, self._fit(learner))
        for files, corpus in zip(self.plan.data.training, corpora.corpora, strict=True):
            names = " and ".join(dict.fromkeys(source.name for source in files.values()))
            dropped = "".join(f"; {count:,} {reason}" for reason, count in corpus.dropped.items())
            logger.info("%s: kept %s lines%s.", names, f"{len(corpus):,}", dropped)

    def _fit(self, learner: Learner) -> Fit | None:
        """What makes its tokenizer, unless one is to be learned. Deleted data gets the trained one."""
        if saved := self.folder.trained_tokenizer(learner.name):
            return lambda *_: load_tokenizer(saved)
        return learner.start.tokenizer if self.plan.pretrained.init else None

    def _prepare_teachers(self) -> None:
        for teacher, material in self.context().teachers().items():
            teacher.learn(material)

    def _tests(self) -> dict[str, dict[str, list[str]]]:
        data = self.plan.data
        names = set_names([next(iter(files.values())) for files in data.test])
        return dict(zip(names, (read_aligned(files, data.encoding) for files in data.test), strict=True))

    def _budget(self) -> Budget:
        """Training's time, which leaves some for scoring the result."""
        if self.plan.time_budget is None:
            return Budget()
        seconds, tests = seconds_in(self.plan.time_budget), self._tests().values()
        characters = sum(len("".join(texts[code])) * (len(texts) - 1) for texts in tests for code in texts)
        scoring = 25 + 0.01 * seconds + characters / SCORED_A_SECOND
        return Budget(Clock(self.folder.path, self._began), 0, seconds - min(scoring, seconds / 2))

    def assess(self, translator: Translator) -> None:
        """Test the trained directions, beside the lexicon alone where there is one."""
        folder, context = self.folder.path, self.context()
        lexicon, corpora = context.lexicon, context.learners[0].corpora
        baseline = Translator(WordByWord(translator.backbone, lexicon)).unguarded() if lexicon else None
        into = folder if PartialState().is_main_process else None
        assess(translator, self._tests(), corpora, self.plan.evaluation, into, baseline)

    def _write_card(self) -> None:
        folder = self.folder.path
        if (folder / CARD).exists():  # The user may have edited it.
            return
        corpora, logs, stages = self.context().learners[0].corpora, training_logs(folder), []
        for number, stage in enumerate(self.plan.stages, 1):  # A budget or patience may have cut one short.
            place = "iterations/" if stage.kind == "joint" else f"stages/{number}-"
            steps = sum(log[-1]["step"] for name, log in logs.items() if log and name.startswith(place))
            stages.append((stage.name, steps or stage.steps, stage.objectives))
        data = [(corpus.languages, len(corpus)) for corpus in corpora.corpora]
        dictionaries = [(list(each), max(map(len, each.values()))) for each in corpora.dictionaries]
        training = Training(stages, data, dictionaries, Account.read(folder), verdict(folder))
        write_text(folder / CARD, model_card(Translator.from_pretrained(folder, "cpu"), training).content)
