"""`compare`."""

import argparse
import json
import logging

import transformers

from hf_runmt.compare.ladder import load_ladder
from hf_runmt.compare.running import run_ladder
from hf_runmt.evaluation.tables import comparison_tables
from hf_runmt.files import write_text
from hf_runmt.model.errors import UserError
from hf_runmt.report import write_report

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    transformers.logging.disable_progress_bar()
    ladder = load_ladder(args.recipe, vars(args), args.settings, args.data_dir, args.systems, args.seeds)
    comparison = run_ladder(ladder, args.output_dir)
    if comparison is None:
        return
    tables = comparison_tables(comparison)
    write_text(args.output_dir / "comparison.md", "\n\n".join(table.markdown() for table in tables) + "\n")
    print(json.dumps(comparison, indent=2) if args.json else tables[0])
    logger.info("The report is %s.", write_report(args.output_dir))
    if failed := [system["name"] for system in comparison["systems"] if system["errors"]]:
        raise UserError(
            f"{', '.join(failed)} failed. The same command tries again, and keeps the others' results."
        )
