"""A run's folder: its plan, its prepared data, its stages and, at the end, its model."""

import collections
import contextlib
import dataclasses
import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from hf_runmt.config.recipe import FILE_KEYS, Recipe, load_recipe, to_plain, to_yaml
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.preparation import discard, fingerprint, prepare
from hf_runmt.data.survey import Survey, survey
from hf_runmt.evaluation.assessment import EvaluationSettings, assess
from hf_runmt.files import (
    CLOCK,
    DIAGNOSTICS,
    DIRECTIONS,
    ITERATIONS,
    LEXICON,
    LOCK,
    RECIPE,
    RUN,
    SCORES,
    is_ours,
    read_json,
    training_logs,
    write_directions,
    write_text,
)
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.planning.advice import describe_plan, pretrained_advice
from hf_runmt.planning.planner import plan
from hf_runmt.planning.sizes import Hardware
from hf_runmt.publishing.cards import CARD, Training, model_card
from hf_runmt.text.sources import as_given, read_aligned, set_names
from hf_runmt.training.arguments import refuse_unsupported_launch
from hf_runmt.training.budget import Budget, Clock
from hf_runmt.training.joint.settings import MIN_PAIRS, JointSettings
from hf_runmt.training.joint.stage import BOTH, JointEM, model_directions
from hf_runmt.training.sharing import SharedTranslator
from hf_runmt.training.stages import lexicon_for, stage_arguments, train_stages
from hf_runmt.translator import Translator, WordTranslator

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SCORED_A_SECOND = 8000  # characters of test text that a CPU translates and scores
# These change nothing that is learned, so they may differ when a run is resumed.
INCIDENTAL = {"disable_tqdm", "log_level", "logging_steps", "report_to", "run_name", "ddp_timeout", "use_cpu"}


class FolderInUse(UserError):
    pass


class Run:
    """Carries out `recipe` in `folder`, or whatever is left of it.

    Args:
        data_folder: For the prepared data, if it is shared with other runs.
        surveyed: The survey of its files, if there is one already.
    """

    def __init__(
        self, recipe: Recipe, folder: Path, data_folder: Path | None = None, surveyed: Survey | None = None
    ) -> None:
        self.recipe, self.folder = recipe, folder
        self._data, self._surveyed = data_folder or folder / "data", surveyed
        self._began = time.monotonic()

    def prepare(self) -> Corpora:
        """Plan the run and encode its text. Afterwards `recipe` is the whole plan."""
        with self._locked():
            return self._prepare()

    def induce_lexicon(self) -> None:
        """Ahead of training, which would otherwise begin with it."""
        if any(stage.answers == "lexicon" for stage in self.recipe.stages):
            with self._locked():
                lexicon_for(self.recipe.stages, Corpora(self._data), self.folder / LEXICON)

    def train(self, once_prepared: Callable[[], None] = lambda: None) -> bool:
        """Leaves the model and its account in `folder`. Returns whether this is the main process."""
        main = processes(self.recipe).is_main_process
        with self._locked() if main else contextlib.nullcontext():
            self._prepare_for_all(main, once_prepared)
            if not broadcast_object_list([self._finished])[0]:
                self._train(main)
            lacking = broadcast_object_list(
                [{name for name in (SCORES, CARD) if not (self.folder / name).exists()}]
            )[0]
            if lacking:
                translator = Translator.from_pretrained(self.folder, PartialState().device)
                if SCORES in lacking:
                    self.assess(SharedTranslator(translator), main)
                if main and CARD in lacking:  # The user may have edited it.
                    self._write_card(translator)
        return main

    def assess(self, translator: Translator, write: bool = True) -> None:
        """Test the trained directions, beside the lexicon alone where there is one."""
        data, backbone, lexicon = self.recipe.data, translator.backbone, self.folder / LEXICON
        names = set_names([next(iter(files.values())) for files in data.test])
        assess(
            translator,
            {name: read_aligned(files, data.encoding) for name, files in zip(names, data.test, strict=True)},
            Corpora(self._data).validation,
            EvaluationSettings(**self.recipe.evaluation),
            self.folder if write else None,
            WordTranslator(backbone.model, backbone.tokenizer, Lexicon.load(lexicon))
            if lexicon.exists()
            else None,
        )

    def _write_card(self, translator: Translator) -> None:
        corpora = Corpora(self._data)
        taken = collections.Counter[str]()  # A budget or patience may cut the plan short.
        for name, log in training_logs(self.folder):
            taken["" if name.startswith("iteration ") else name] += log[-1]["step"] if log else 0
        training = Training(
            [
                (stage.name, taken["" if stage.joint else stage.name] or stage.steps, stage.objectives)
                for stage in self.recipe.stages
            ],
            [(corpus.languages, len(corpus)) for corpus in corpora.corpora],
            iterations=read_json(self.folder / ITERATIONS, []),
            scores=read_json(self.folder / SCORES, []),
            diagnostics=read_json(self.folder / DIAGNOSTICS, []),
            dictionaries=[(list(each), max(map(len, each.values()))) for each in corpora.dictionaries],
        )
        write_text(self.folder / CARD, model_card(translator, training).content)

    def _prepare_for_all(self, main: bool, then: Callable[[], None]) -> None:
        """The other processes get the main one's plan, or fail with it."""
        outcome: Recipe | UserError = UserError("The main process could not prepare the run.")
        try:
            if main:
                self._prepare()
                then()
                outcome = self.recipe
        finally:
            outcome = broadcast_object_list([outcome])[0]
        if isinstance(outcome, UserError):
            raise outcome
        self.recipe = outcome
        if not all(gather_object([(self.folder / RUN).exists()])):
            raise UserError(
                f"Machines with separate disks are not supported. Put {self.folder} where all can see it."
            )

    @property
    def _finished(self) -> bool:
        return (self.folder / "config.json").exists() or (self.folder / DIRECTIONS).exists()

    def _data_folders(self) -> dict[str, Path]:
        """By the model's name. The second of two pretrained models needs the text in its own tokens."""
        first, *others = model_directions(JointSettings(**self.recipe.joint)) if self.recipe.joint else [BOTH]
        apart = len(self.recipe.pretrained.get("init", ())) > 1
        return {first: self._data} | {name: self._data / name if apart else self._data for name in others}

    def _budget(self) -> Budget:
        """Training's time, which leaves some for scoring the result."""
        if (seconds := self.recipe.seconds) is None:
            return Budget()
        data = self.recipe.data
        tests = (read_aligned(files, data.encoding) for files in data.test)
        characters = sum(
            len(line) * (len(texts) - 1) for texts in tests for lines in texts.values() for line in lines
        )
        scoring = 25 + 0.01 * seconds + characters / SCORED_A_SECOND
        return Budget(Clock(self.folder / CLOCK, self._began), 0, seconds - min(scoring, seconds / 2))

    def _train(self, install: bool) -> None:
        recipe, starts = self.recipe, self.recipe.starts()
        corpora = {name: Corpora(folder) for name, folder in self._data_folders().items()}
        if recipe.joint:
            loop = JointEM(
                JointSettings(**recipe.joint),
                recipe.stages,
                recipe.training,
                starts,
                corpora,
                self.folder,
                self._budget(),
            )
            models = loop.train()
        else:
            arguments = stage_arguments(recipe.stages, recipe.training, self.folder)
            models = {
                BOTH: train_stages(
                    recipe.stages, arguments, starts[BOTH], corpora[BOTH], self.folder, self._budget()
                )
            }
        if install:
            for name, model in models.items():
                _install(model, self.folder / name)
            if BOTH not in models:
                write_directions(self.folder, JointSettings(**recipe.joint).directions)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        folder = self.folder
        if (
            folder.exists()
            and not is_ours(folder / RUN, "request", "plan")
            and (folder.is_file() or set(folder.iterdir()) - {folder / LOCK, folder / f"{RUN}.incomplete"})
        ):
            raise UserError(
                f"{folder} already holds something that is not a run. Choose another --output_dir."
            )
        fresh = not folder.exists()
        try:
            with locked(folder):
                yield
        except UserError as error:
            if fresh and not isinstance(error, FolderInUse) and not self._data.exists():
                for name in (RECIPE, RUN, LOCK):
                    (folder / name).unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # The user's own files keep it.
                    folder.rmdir()
            raise

    def _prepare(self) -> Corpora:
        asked, data = self.recipe, fingerprint(self.recipe.data)
        request = _identity(asked, data)
        saved = read_json(self.folder / RUN, {})
        if saved.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise UserError(f"{self.folder} was made by a newer hf_runmt. Upgrade to resume it.")
        surveyed = self._surveyed
        if request in (saved.get("request"), saved.get("plan")):
            # The saved plan stands, even on other hardware or with the files in another place.
            self.recipe = load_recipe(
                self.folder / RECIPE,
                {key: list(map(as_given, getattr(asked.data, key))) for key in FILE_KEYS},
                {},
            )
            self.recipe.training |= {key: value for key, value in asked.training.items() if key in INCIDENTAL}
        elif (self.folder / "stages").exists() or self._finished:
            changed = next(
                key for key in request | saved["request"] if request.get(key) != saved["request"].get(key)
            )
            changed = "text or data" if changed == "data" else changed
            raise UserError(
                f"{self.folder} holds a run with different {changed} settings. "
                "Repeat its command to resume it, or choose another --output_dir."
            )
        else:
            surveyed = surveyed or survey(asked.data)
            self.recipe = checked_plan(asked, surveyed)
            self._save_plan(request, saved)
            if advice := pretrained_advice(self.recipe, surveyed.words, Hardware.here()):
                logger.info("%s", advice)
        logger.info("%s", describe_plan(self.recipe))
        starts = {} if self._finished else self.recipe.starts()  # A finished run needs its base no longer.
        for name, folder in self._data_folders().items():
            fit = starts[name].tokenizer if starts and self.recipe.pretrained else None
            corpora = prepare(self.recipe.data, folder, surveyed=surveyed, fit=fit)
        for files, corpus in zip(self.recipe.data.training, corpora.corpora, strict=True):
            dropped = "".join(f"; {count:,} {reason}" for reason, count in corpus.dropped.items())
            logger.info(
                "%s: kept %s lines%s.",
                " and ".join(dict.fromkeys(source.name for source in files.values())),
                f"{len(corpus):,}",
                dropped,
            )
        return corpora

    def _save_plan(self, request: dict[str, Any], replaced: dict[str, Any]) -> None:
        planned = _identity(self.recipe, fingerprint(self.recipe.data))
        if replaced and any(
            replaced.get("plan", {}).get(key) != planned[key] for key in ("data", "pretrained")
        ):
            for folder in [*self.folder.glob("data/*-*/"), self.folder / "data"]:
                discard(folder)
        (self.folder / LEXICON).unlink(missing_ok=True)
        # First claim the folder, and vouch for the recipe only once it is whole.
        write_text(
            self.folder / RUN, json.dumps({"format_version": FORMAT_VERSION, "request": {}, "plan": {}})
        )
        write_text(self.folder / RECIPE, to_yaml(self.recipe))
        write_text(
            self.folder / RUN,
            json.dumps({"format_version": FORMAT_VERSION, "request": request, "plan": planned}),
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        with filelock.FileLock(folder / LOCK, blocking=False):
            yield
    except filelock.Timeout:
        raise FolderInUse(
            f"Another run is using {folder}. Wait for it, or choose another --output_dir."
        ) from None


def processes(recipe: Recipe) -> PartialState:
    refuse_unsupported_launch()
    return PartialState(cpu=not Hardware.here(recipe.training.get("use_cpu", False)).accelerated)


def checked_plan(recipe: Recipe, surveyed: Survey) -> Recipe:
    """The whole plan, or whatever error it would otherwise meet once training had begun."""
    hardware = Hardware.here(recipe.training.get("use_cpu", False))
    if recipe.method == "supervised" and recipe.data.parallel:  # It will not read the plain text.
        surveyed = dataclasses.replace(surveyed, corpora=surveyed.corpora[: len(recipe.data.parallel)])
    recipe = plan(recipe, surveyed.words, hardware, surveyed.sentence_words)
    recipe.check()
    _check_pairs(recipe, surveyed)
    stage_arguments(recipe.stages, recipe.training, Path())
    return recipe


def _install(model: Path, folder: Path) -> None:
    """`config.json` comes last: it is what marks the folder as a model, and the run as finished."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("config.json"), dirs_exist_ok=True)
    write_text(folder / "config.json", (model / "config.json").read_text("utf-8"))


def _check_pairs(recipe: Recipe, surveyed: Survey) -> None:
    if recipe.joint:
        first, second = pair = recipe.joint["pair"]
        count = sum(len(set(corpus.sample)) for corpus in surveyed.corpora if set(pair) <= set(corpus.files))
        if count < MIN_PAIRS:
            raise UserError(
                f"Joint EM needs at least {MIN_PAIRS} {first}-{second} pairs to learn from, and has {count}. "
                "Add more, or use --method unmt, which needs none."
            )


def _identity(recipe: Recipe, data: dict[str, Any]) -> dict[str, Any]:
    training = {key: value for key, value in recipe.training.items() if key not in INCIDENTAL}
    plain = {key: value for key, value in to_plain(recipe).items() if value or key != "time_budget"}
    return json.loads(json.dumps({**plain, "data": data, "training": to_plain(training)}))
