"""`compare`."""

import argparse
import json
import logging

from hf_runmt.compare.ladder import load_ladder
from hf_runmt.compare.running import run_ladder
from hf_runmt.config.reading import RecipeSource
from hf_runmt.evaluation.tables import Table, comparison_tables
from hf_runmt.files import write_text
from hf_runmt.model.errors import UserError
from hf_runmt.report import write_report
from hf_runmt.training.processes import process_group

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    source = RecipeSource.read(args.recipe, vars(args), args.settings, args.data_dir)
    with process_group(source.recipe().training.get("use_cpu", False)) as main:
        comparison = run_ladder(load_ladder(source, args.systems, args.seeds), args.output_dir)
        if main:
            tables = comparison_tables(comparison)
            write_text(args.output_dir / "comparison.md", "\n\n".join(map(Table.markdown, tables)) + "\n")
            print(json.dumps(comparison, indent=2) if args.json else tables[0])
            logger.info("The report is %s.", write_report(args.output_dir))
    if main and (failed := [system["name"] for system in comparison["systems"] if system["errors"]]):
        raise UserError(f"{', '.join(failed)} failed. The same command tries again, and keeps the rest.")
