"""`train`, `prepare` and `quickstart`."""

import argparse
import logging
import shlex
import statistics
from pathlib import Path

from hf_runmt.config.reading import RecipeSource
from hf_runmt.evaluation.account import Account
from hf_runmt.evaluation.tables import warnings
from hf_runmt.evaluation.verdict import verdict
from hf_runmt.report import write_report
from hf_runmt.run.folder import RunFolder
from hf_runmt.run.running import Run
from hf_runmt.training.processes import process_group

logger = logging.getLogger(__name__)

SAMPLE = Path(__file__).parents[1] / "samples" / "quickstart"


def run(args: argparse.Namespace) -> None:
    if args.command == "quickstart":
        args.parallel = [{language: SAMPLE / f"train.en-fr.{language}.xz" for language in ("en", "fr")}]
        args.test = [{language: SAMPLE / f"test.{language}.xz" for language in ("en", "fr", "es")}]
        args.mono, args.recipe, args.data_dir = [{"es": SAMPLE / "mono.es.xz"}], None, None
    recipe = RecipeSource.read(args.recipe, vars(args), args.settings, args.data_dir).recipe()
    if args.command == "prepare":
        Run(recipe, RunFolder(args.output_dir)).prepare()
        logger.info("Prepared. To train, give the same arguments to hf-runmt train.")
        return
    with process_group(recipe.training.get("use_cpu", False)) as main:
        Run(recipe, RunFolder(args.output_dir)).train()
        if main:
            _print_account(args.output_dir, args.command == "quickstart")


def _print_account(folder: Path, quickstart: bool) -> None:
    account = Account.read(folder)
    if tables := account.tables():
        print(*tables, sep="\n\n")
    if quickstart:
        _print_spanish(account)
    for message in warnings(account.diagnostics):
        logger.warning("%s", message)
    for line in verdict(folder):
        logger.info("%s", line)
    logger.info("The report is %s.", write_report(folder))
    logger.info("Use it with: hf-runmt translate %s FILE --from LANG --to LANG", shlex.quote(str(folder)))


def _print_spanish(account: Account) -> None:
    scores = [row for row in account.scores if "es" in (row["source"], row["target"])]
    outputs = [row for row in account.outputs if "es" in (row["source"], row["target"])]
    if bleu := [row["bleu"] for row in scores if "bleu" in row]:
        print(f"\nMean BLEU to and from Spanish: {statistics.fmean(bleu):.1f}\n")
    for line, output in enumerate(outputs):
        source, target, texts = output["source"], output["target"], account.sets[output["set"]]
        print(f"{source}: {texts[source][line]}\n{target}: {output['hypotheses'][line]}\n")
