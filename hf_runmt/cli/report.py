"""`report`."""

import argparse
import logging

from hf_runmt.report import write_report

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    logger.info("The report is %s.", write_report(args.folder))
