"""Trains each system of a ladder, once for each seed, and shares the work that they have in common."""

import functools
import itertools
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_runmt.answerers.word_by_word import WordByWord, lexicon_pairs
from hf_runmt.compare.earlier import as_it_began
from hf_runmt.compare.ladder import Ladder, Rung
from hf_runmt.compare.summary import summarise
from hf_runmt.data.codec import Codec
from hf_runmt.formats import COMPARISON, RUN, SCORES
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.run.folder import RunFolder, claimed
from hf_runmt.run.running import Run
from hf_runmt.training.processes import on_main, only_on_main
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)


def run_ladder(ladder: Ladder, folder: Path) -> dict[str, Any]:
    """Train and score what is left of the ladder, and return what it writes to `comparison.json`."""
    ladder = as_it_began(ladder, folder)
    runs = {(r.system.name, seed): _run(r, seed, folder) for seed in ladder.seeds for r in ladder.rungs}
    untrained, errors = {rung.system.name: rung.system.untrained for rung in ladder.rungs}, dict[Any, str]()

    def summarised() -> dict[str, Any]:
        before, summary = COMPARISON.read(folder), summarise(ladder, folder, errors)
        if "given" in before or not before.get(
            "systems"
        ):  # One that began without this record cannot gain it.
            summary["given"] = {rung.system.name: sorted(rung.given) for rung in ladder.rungs} | before.get(
                "given", {}
            )
        COMPARISON.write(folder, summary)
        return {"format_version": COMPARISON.version, **COMPARISON.read(folder)}

    with only_on_main(claimed(folder, COMPARISON, "a comparison")):
        for run in runs.values():  # Other settings must not replace the results that are there.
            on_main(run.resumes)
        if not on_main(COMPARISON.read, folder):
            on_main(summarised)
        for (name, seed), run in runs.items():
            on_main(logger.info, "=== %s, seed %d", name, seed)
            try:
                if untrained[name]:
                    on_main(_assess_untrained, run, untrained[name] == "copy")
                else:
                    run.train(functools.partial(_borrow_stages, run, folder))
            except Exception as error:  # One system's failure must not cost the others their turn.
                errors[name, seed] = message = f"{type(error).__name__}: {error}".removeprefix("UserError: ")
                logger.error("%s failed. %s", name, message, exc_info=not isinstance(error, UserError))
        return on_main(summarised)


def _run(rung: Rung, seed: int, ladder: Path) -> Run:
    recipe = replace(rung.plan, training=rung.plan.training | {"seed": seed}).as_recipe()
    return Run(recipe, RunFolder(ladder / rung.system.name / f"seed-{seed}", ladder / ".data"), rung.surveyed)


def _assess_untrained(run: Run, copies: bool) -> None:
    """Score copying, which is what an empty lexicon does, or translating word by word."""
    run.prepare(teachers=False)
    if not (run.folder.path / SCORES).exists():
        context = run.context()
        corpora, teaching = context.learners[0].corpora, context.teachers().get(WordByWord)
        tested = (pair for files in run.recipe.data.test for pair in itertools.combinations(sorted(files), 2))
        # The plan's other pairs lend their evidence, as they do in training.
        pairs = sorted({*tested, *lexicon_pairs(teaching.objectives if teaching else ())})
        empty = Lexicon({direction: {} for a, b in pairs for direction in ((a, b), (b, a))})
        codec = Codec(corpora.tokenizer, corpora.languages)
        run.assess(
            Translator(WordByWord(codec, empty if copies else Lexicon.induce(corpora, pairs))).unguarded()
        )


def _borrow_stages(run: Run, ladder: Path) -> None:
    """Copy the finished stages that another run reached by exactly the same way."""
    mine = [] if run.recipe.time_budget else _ways(run.folder.path)  # Their time would go to later stages.
    for other in sorted(path.parent for path in ladder.glob(f"*/seed-*/{RUN.name}")):
        for number, (way, theirs) in enumerate(zip(mine, _ways(other), strict=False), 1):
            if way == theirs:
                run.folder.borrow_stage(number, other)


def _ways(run: Path) -> list[Any]:
    """All that each stage's result depends on. The last one differs in keeping its best checkpoint."""
    saved = RUN.read(run)
    plan = saved.get("plan") or {}
    stages = [stage for stage in plan.get("stages", ()) if not stage.get("joint")]
    shared = [saved.get("files"), *map(plan.get, ("data", "model", "pretrained", "training"))]
    shared += [plan.get("joint", {}).get("separate_models"), [s for s in stages if s["answers"] != "model"]]
    return [(shared, stages[:number], number == len(stages)) for number in range(1, len(stages) + 1)]
