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
from hf_runmt.data.survey import survey
from hf_runmt.decoding import WordByWord
from hf_runmt.evaluation.testing import score_directions
from hf_runmt.model.errors import UserError
from hf_runmt.planning import Hardware, describe_plan, plan
from hf_runmt.recipe import FILE_KEYS, Recipe, load_recipe, to_plain, to_yaml
from hf_runmt.training.stages import LEXICON, stage_arguments, train_stages
from hf_runmt.translator import Translator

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
            self.recipe = recipe = broadcast_object_list([self.recipe])[0]
            if not (self.folder / "config.json").exists():
                arguments = stage_arguments(recipe.stages, recipe.training, self.folder)
                corpora, settings = Corpora(self.folder / "data"), ModelSettings(**recipe.model)
                model = train_stages(recipe.stages, arguments, settings, corpora, self.folder)
                if state.is_main_process:
                    self._install(model)
            return self._test() if state.is_main_process else None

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
        saved = json.loads((self.folder / RUN).read_text("utf-8")) if (self.folder / RUN).exists() else {}
        if saved.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise UserError(f"{self.folder} was made by a newer hf_runmt. Upgrade to resume it.")
        surveyed = None
        if request in (saved.get("request"), saved.get("plan")):
            # The saved plan stands, even on other hardware or with the files in another place.
            self.recipe = load_recipe(
                self.folder / RECIPE, {key: getattr(asked.data, key) for key in FILE_KEYS}, {}
            )
            self.recipe.training |= {key: value for key, value in asked.training.items() if key in INCIDENTAL}
        elif (self.folder / "stages").exists() or (self.folder / "config.json").exists():
            changed = next(key for key in request if request[key] != saved["request"].get(key))
            changed = "text or data" if changed == "data" else changed
            raise UserError(
                f"{self.folder} holds a run with different {changed} settings. "
                "Repeat its command to resume it, or choose another --output_dir."
            )
        else:
            surveyed = survey(asked.data)
            self.recipe = plan(asked, surveyed.words, Hardware.here(asked.training.get("use_cpu", False)))
            self.recipe.check()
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
        _write(self.folder / RUN, json.dumps({"format_version": FORMAT_VERSION}))
        _write(self.folder / RECIPE, to_yaml(self.recipe))
        _write(
            self.folder / RUN,
            json.dumps({"format_version": FORMAT_VERSION, "request": request, "plan": planned}),
        )

    def _install(self, model: Path) -> None:
        """`config.json` comes last: it is what marks the folder as a model, and the run as finished."""
        shutil.copytree(model, self.folder, ignore=shutil.ignore_patterns("config.json"), dirs_exist_ok=True)
        _write(self.folder / "config.json", (model / "config.json").read_text("utf-8"))

    def _test(self) -> list[dict[str, Any]]:
        """Score the trained directions, beside the lexicon alone where there is one."""
        if (self.folder / SCORES).exists():
            return json.loads((self.folder / SCORES).read_text("utf-8"))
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
            _write(self.folder / SCORES, json.dumps(rows, indent=2))
        return rows


def _identity(recipe: Recipe, data: dict[str, Any]) -> dict[str, Any]:
    training = {key: value for key, value in recipe.training.items() if key not in INCIDENTAL}
    return json.loads(json.dumps({**to_plain(recipe), "data": data, "training": to_plain(training)}))


def _write(path: Path, text: str) -> None:
    draft = path.with_name(path.name + ".incomplete")
    draft.write_text(text, "utf-8")
    draft.replace(path)
