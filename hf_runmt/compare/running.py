"""Trains each system of a ladder, once for each seed, and shares the work that they have in common."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import shutil
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_runmt.backbones.native.creation import ModelSettings, new_model
from hf_runmt.compare.ladder import Ladder, Rung
from hf_runmt.compare.summary import summarise
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.preparation import fingerprint
from hf_runmt.files import COMPARISON, LEXICON, RUN, SCORES, is_ours, read_json, write_json
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.run.running import Run, locked, processes
from hf_runmt.training.stages import lexicon_pairs
from hf_runmt.translator import WordTranslator

logger = logging.getLogger(__name__)


def run_ladder(ladder: Ladder, folder: Path) -> dict[str, Any] | None:
    """The main process returns what it wrote to `comparison.json`, and the others `None`."""
    state = processes(ladder.rungs[0].recipe)
    if state.is_main_process and not is_ours(folder / COMPARISON, "systems", "seeds"):
        if folder.is_file() or (folder.exists() and any(folder.iterdir())):
            raise UserError(
                f"{folder} already holds something that is not a comparison. Choose another --output_dir."
            )
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / COMPARISON, summarise(ladder, folder, {}))
    with locked(folder) if state.is_main_process else contextlib.nullcontext():
        return _run_all(ladder, folder)


def _run_all(ladder: Ladder, folder: Path) -> dict[str, Any] | None:
    state, errors = PartialState(), dict[tuple[str, int], str]()
    for seed, rung in itertools.product(ladder.seeds, ladder.rungs):
        name = rung.system.name
        if state.is_main_process:
            logger.info("=== %s, seed %d", name, seed)
        try:
            _run(rung, seed, folder)
        except Exception as error:  # One system's failure must not cost the others their turn.
            errors[name, seed] = f"{type(error).__name__}: {error}".removeprefix("UserError: ")
            logger.error("%s failed. %s", name, errors[name, seed], exc_info=not isinstance(error, UserError))
    if not state.is_main_process:
        return None
    comparison = summarise(ladder, folder, errors)
    write_json(folder / COMPARISON, comparison)
    return comparison


def _run(rung: Rung, seed: int, folder: Path) -> None:
    recipe = dataclasses.replace(rung.recipe, training={**rung.recipe.training, "seed": seed})
    digest = hashlib.sha256(json.dumps([fingerprint(recipe.data), recipe.pretrained]).encode()).hexdigest()[
        :12
    ]
    run = Run(recipe, folder / rung.system.name / f"seed-{seed}", folder / ".data" / digest, rung.surveyed)
    if not rung.system.untrained:
        # A borrowed stage would leave its time to the others.
        run.train(lambda: None if recipe.time_budget else _borrow_stages(run.folder, folder))
    elif PartialState().is_main_process:
        corpora = run.prepare()
        if not (run.folder / SCORES).exists():
            run.assess(_untrained(corpora, run, copies=rung.system.untrained == "copy"))


def _untrained(corpora: Corpora, run: Run, copies: bool) -> WordTranslator:
    tested = (pair for files in run.recipe.data.test for pair in itertools.combinations(sorted(files), 2))
    # The plan's other pairs lend their evidence, as they do in training.
    pairs = sorted({*tested, *lexicon_pairs(run.recipe.stages)})
    # A lexicon copies the words that it lacks.
    empty = Lexicon({direction: {} for pair in pairs for direction in (pair, (pair[1], pair[0]))})
    model = new_model(corpora, ModelSettings(2, 1, 1, 1, 1, max_position_embeddings=4096))
    return WordTranslator(model, corpora.tokenizer, empty if copies else Lexicon.induce(corpora, pairs))


def _borrow_stages(run: Path, ladder: Path) -> None:
    """Copy the finished stages that another run reached by exactly the same way."""
    mine = _stage_identities(run)
    for other in sorted(path.parent for path in ladder.glob(f"*/seed-*/{RUN}")):
        for number, (identity, theirs) in enumerate(zip(mine, _stage_identities(other), strict=False), 1):
            for model in other.glob(f"stages/{number}-*/model") if identity == theirs else ():
                stage, draft = run / "stages" / model.parent.name, run / "borrowed.incomplete"
                if not stage.exists():
                    logger.info("The stage %s is that of %s.", stage.name, other.parent.name)
                    if (other / LEXICON).exists() and not (run / LEXICON).exists():
                        Lexicon.load(other / LEXICON).save(run / LEXICON)
                    shutil.copytree(model.parent, draft, dirs_exist_ok=True)
                    stage.parent.mkdir(exist_ok=True)
                    draft.replace(stage)


def _stage_identities(run: Path) -> list[Any]:
    """All that each stage's result depends on. The last one differs in keeping its best checkpoint."""
    plan = read_json(run / RUN).get("plan")
    if not plan:
        return []
    stages = [stage for stage in plan["stages"] if not stage["joint"]]
    lexicon = [stage for stage in stages if stage["answers"] == "lexicon"]
    shared = (
        plan["data"],
        plan["model"],
        plan["pretrained"],
        plan["training"],
        plan["joint"].get("separate_models"),
        lexicon,
    )
    return [(shared, stages[:number], number == len(stages)) for number in range(1, len(stages) + 1)]
