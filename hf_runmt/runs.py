"""A run's folder: its plan, its prepared data, its stages and, at the end, its model."""

import contextlib
import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.lexicon import Lexicon
from hf_runmt.data.preparation import fingerprint, prepare
from hf_runmt.data.reading import read_aligned
from hf_runmt.data.storage import read_json, write_text
from hf_runmt.data.survey import Survey, survey
from hf_runmt.decoding import WordByWord
from hf_runmt.evaluation.testing import score_directions
from hf_runmt.model.errors import UserError
from hf_runmt.planning import Hardware, describe_plan, plan
from hf_runmt.recipe import FILE_KEYS, Recipe, load_recipe, to_plain, to_yaml
from hf_runmt.training.joint.driver import BOTH, JointEM
from hf_runmt.training.joint.settings import MIN_PAIRS, JointSettings
from hf_runmt.training.stages import LEXICON, stage_arguments, train_stages
from hf_runmt.translator import DIRECTIONS, Translator

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
RUN, RECIPE, SCORES, LOCK = "run.json", "recipe.yaml", "scores.json", ".lock"
# These change nothing that is learned, so they may differ when a run is resumed.
INCIDENTAL = {"disable_tqdm", "log_level", "logging_steps", "report_to", "run_name", "ddp_timeout", "use_cpu"}


class Run:
    """Carries out `recipe` in `folder`, or whatever is left of it."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe, self.folder = recipe, folder

    def prepare(self) -> Corpora:
        """Plan the run and encode its text. Afterwards `recipe` is the whole plan."""
        with self._locked():
            return self._prepare()

    def train(self) -> list[dict[str, Any]] | None:
        """Leaves the model in `folder`. The main process returns its test scores, and the others `None`."""
        state = PartialState(cpu=not Hardware.here(self.recipe.training.get("use_cpu", False)).accelerated)
        with self._locked() if state.is_main_process else contextlib.nullcontext():
            if state.is_main_process:
                self._prepare()
            self.recipe = broadcast_object_list([self.recipe])[0]
            if not self._finished:
                self._train(state.is_main_process)
            return self._test() if state.is_main_process else None

    @property
    def _finished(self) -> bool:
        return (self.folder / "config.json").exists() or (self.folder / DIRECTIONS).exists()

    def _train(self, install: bool) -> None:
        recipe, corpora = self.recipe, Corpora(self.folder / "data")
        shape, serves = ModelSettings(**recipe.model), {}
        if recipe.joint:
            loop = JointEM(
                JointSettings(**recipe.joint), recipe.stages, recipe.training, corpora, self.folder
            )
            models, serves = loop.train(shape), loop.serves
        else:
            arguments = stage_arguments(recipe.stages, recipe.training, self.folder)
            models = {BOTH: train_stages(recipe.stages, arguments, shape, corpora, self.folder)}
        if install:
            for name, model in models.items():
                _install(model, self.folder / name)
            if BOTH not in models:
                entries = [{"source": a, "target": b, "folder": name} for name, [(a, b)] in serves.items()]
                write_text(self.folder / DIRECTIONS, json.dumps(entries, indent=2))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        folder = self.folder
        if (
            folder.exists()
            and not (folder / RUN).exists()
            and (folder.is_file() or set(folder.iterdir()) - {folder / LOCK})
        ):
            raise UserError(
                f"{folder} already holds something that is not a run. Choose another --output_dir."
            )
        fresh = not folder.exists()
        try:
            with filelock.FileLock(folder / LOCK, blocking=False):
                yield
        except filelock.Timeout:
            raise UserError(
                f"Another run is using {folder}. Wait for it, or choose another --output_dir."
            ) from None
        except UserError:
            if fresh and not (folder / "data").exists():
                shutil.rmtree(folder)
            raise

    def _prepare(self) -> Corpora:
        asked, data = self.recipe, fingerprint(self.recipe.data)
        request = _identity(asked, data)
        saved = read_json(self.folder / RUN, {})
        if saved.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise UserError(f"{self.folder} was made by a newer hf_runmt. Upgrade to resume it.")
        surveyed = None
        if request in (saved.get("request"), saved.get("plan")):
            # The saved plan stands, even on other hardware or with the files in another place.
            self.recipe = load_recipe(
                self.folder / RECIPE, {key: getattr(asked.data, key) for key in FILE_KEYS}, {}
            )
            self.recipe.training |= {key: value for key, value in asked.training.items() if key in INCIDENTAL}
        elif (self.folder / "stages").exists() or self._finished:
            changed = next(key for key in request if request[key] != saved["request"].get(key))
            changed = "text or data" if changed == "data" else changed
            raise UserError(
                f"{self.folder} holds a run with different {changed} settings. "
                "Repeat its command to resume it, or choose another --output_dir."
            )
        else:
            surveyed = survey(asked.data)
            hardware = Hardware.here(asked.training.get("use_cpu", False))
            self.recipe = plan(asked, surveyed.words, hardware, surveyed.sentence_words)
            self.recipe.check()
            _check_pairs(self.recipe, surveyed)
            stage_arguments(self.recipe.stages, self.recipe.training, self.folder)
            self._save_plan(request, saved)
        logger.info("%s", describe_plan(self.recipe))
        corpora = prepare(self.recipe.data, self.folder / "data", surveyed=surveyed)
        for files, corpus in zip(self.recipe.data.training, corpora.corpora, strict=True):
            dropped = "".join(f"; {count:,} {reason}" for reason, count in corpus.dropped.items())
            logger.info(
                "%s: kept %s lines%s.",
                " and ".join(path.name for path in files.values()),
                f"{len(corpus):,}",
                dropped,
            )
        return corpora

    def _save_plan(self, request: dict[str, Any], replaced: dict[str, Any]) -> None:
        planned = _identity(self.recipe, fingerprint(self.recipe.data))
        if replaced and replaced.get("plan", {}).get("data") != planned["data"]:
            shutil.rmtree(self.folder / "data", ignore_errors=True)
        (self.folder / LEXICON).unlink(missing_ok=True)
        # First claim the folder, and vouch for the recipe only once it is whole.
        write_text(self.folder / RUN, json.dumps({"format_version": FORMAT_VERSION}))
        write_text(self.folder / RECIPE, to_yaml(self.recipe))
        write_text(
            self.folder / RUN,
            json.dumps({"format_version": FORMAT_VERSION, "request": request, "plan": planned}),
        )

    def _test(self) -> list[dict[str, Any]]:
        """Score the trained directions, beside the lexicon alone where there is one."""
        if (self.folder / SCORES).exists():
            return read_json(self.folder / SCORES)
        translator = Translator.from_pretrained(self.folder, PartialState().device)
        backbone = translator.backbone
        rows: list[dict[str, Any]] = []
        lexicon = Lexicon.load(self.folder / LEXICON) if (self.folder / LEXICON).exists() else None
        for files in self.recipe.data.test:
            texts = read_aligned(files, self.recipe.data.encoding)
            scored = {
                (row["source"], row["target"]): row
                for row in score_directions(translator, texts, translator.directions)
            }
            if lexicon:
                alone = Translator(
                    backbone.model, backbone.tokenizer, responder=WordByWord(lexicon, backbone.positions)
                )
                for row in score_directions(
                    alone, texts, [key for key in scored if key in lexicon.tables], num_beams=1
                ):
                    scored[row["source"], row["target"]]["lexicon_bleu"] = row["bleu"]
            rows += scored.values()
        if rows:
            write_text(self.folder / SCORES, json.dumps(rows, indent=2))
        return rows


def _install(model: Path, folder: Path) -> None:
    """`config.json` comes last: it is what marks the folder as a model, and the run as finished."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("config.json"), dirs_exist_ok=True)
    write_text(folder / "config.json", (model / "config.json").read_text("utf-8"))


def _check_pairs(recipe: Recipe, surveyed: Survey) -> None:
    if recipe.joint:
        first, second = pair = recipe.joint["pair"]
        count = sum(len(corpus.sample) for corpus in surveyed.corpora if set(pair) <= set(corpus.files))
        if count < MIN_PAIRS:
            raise UserError(
                f"Joint EM needs at least {MIN_PAIRS} {first}-{second} pairs to learn from, and has {count}. "
                "Add more, or use --method unmt, which needs none."
            )


def _identity(recipe: Recipe, data: dict[str, Any]) -> dict[str, Any]:
    training = {key: value for key, value in recipe.training.items() if key not in INCIDENTAL}
    return json.loads(json.dumps({**to_plain(recipe), "data": data, "training": to_plain(training)}))
