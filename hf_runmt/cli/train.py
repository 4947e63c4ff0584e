"""`train`, `prepare` and `quickstart`."""

import argparse
import logging
import shlex
import statistics
from pathlib import Path

import transformers

from hf_runmt.config.recipe import load_recipe
from hf_runmt.evaluation.tables import iterations_table, scores_table, warnings
from hf_runmt.files import DIAGNOSTICS, ITERATIONS, SCORES, TRANSLATIONS, read_json
from hf_runmt.report import write_report
from hf_runmt.run.running import Run

logger = logging.getLogger(__name__)

SAMPLE = Path(__file__).parents[1] / "samples" / "quickstart"


def run(args: argparse.Namespace) -> None:
    transformers.logging.disable_progress_bar()
    if args.command == "quickstart":
        args.parallel = [{language: SAMPLE / f"train.en-fr.{language}.xz" for language in ("en", "fr")}]
        args.test = [{language: SAMPLE / f"test.{language}.xz" for language in ("en", "fr", "es")}]
        args.mono, args.recipe, args.data_dir = [{"es": SAMPLE / "mono.es.xz"}], None, None
    job = Run(load_recipe(args.recipe, vars(args), args.settings, args.data_dir), args.output_dir)
    if args.command == "prepare":
        job.prepare()
        job.induce_lexicon()
        logger.info("Prepared. To train, give the same arguments to hf-runmt train.")
    elif job.train():
        _print_account(job.folder)
        if args.command == "quickstart":
            _print_spanish(job.folder)
        for message in warnings(read_json(job.folder / DIAGNOSTICS)):
            logger.warning("%s", message)
        logger.info("The report is %s.", write_report(job.folder))
        folder = shlex.quote(str(job.folder))
        logger.info("Use the model with: hf-runmt translate %s FILE --from LANG --to LANG", folder)


def _print_account(folder: Path) -> None:
    tables = [iterations_table(read_json(folder / ITERATIONS, [])), scores_table(read_json(folder / SCORES))]
    if tables := [table for table in tables if table.rows]:
        print(*tables, sep="\n\n")


def _print_spanish(folder: Path) -> None:
    rows = [
        row for row in read_json(folder / SCORES) if "es" in (row["source"], row["target"]) and "bleu" in row
    ]
    if rows:
        print(f"\nMean BLEU to and from Spanish: {statistics.fmean(row['bleu'] for row in rows):.1f}\n")
    written = read_json(folder / TRANSLATIONS)
    spanish = [output for output in written["outputs"] if "es" in (output["source"], output["target"])]
    for line, output in enumerate(spanish):
        source, target = output["source"], output["target"]
        text = written["sets"][output["set"]][source][line]
        print(f"{source}: {text}\n{target}: {output['hypotheses'][line]}\n")
