"""`evaluate`."""

import argparse
import itertools
import json
import logging
from collections.abc import Iterator
from typing import Any

from hf_runmt.answerers.wrappers import Remembering
from hf_runmt.cli.translate import load_translator
from hf_runmt.evaluation.diagnostics import Row, diagnose
from hf_runmt.evaluation.metrics import STANDARD, metric_for
from hf_runmt.evaluation.tables import diagnostics_table, scores_table, warnings
from hf_runmt.evaluation.testing import score_output, translate_directions
from hf_runmt.model.errors import UserError
from hf_runmt.text.reading import check_encoding
from hf_runmt.text.sources import Source, read_columns, set_names, sides
from hf_runmt.translator import Translator

logger = logging.getLogger(__name__)

DIAGNOSED_LINES = 1000  # of each file

Versions = dict[str, list[list[str]]]  # each language's files: the first is its source, and all references


def run(args: argparse.Namespace) -> None:
    if not args.test and not args.mono:
        raise UserError("Give aligned files with --test, or plain text with --mono.")
    for name in args.metrics or ():
        metric_for(name, "en")
    args.test = [[side for entry in files for side in sides(*entry)] for files in args.test]
    named = [source for files in args.test for _, source in files]
    check_encoding(
        args.encoding, [*named, *(path for files in args.mono + args.glossary for path in files.values())]
    )
    columns = [read_columns(files, args.encoding) for files in args.test]
    mono = [sides(code, path) for files in args.mono for code, path in files.items()]
    plain = [(given[0][0], read_columns(given, args.encoding, DIAGNOSED_LINES)[0]) for given in mono]
    translator = load_translator(args).wrapped(Remembering)
    sets = [_versions(translator, *given) for given in zip(args.test, columns, strict=True)]
    names = set_names([files[0][1] for files in args.test])
    scores = list(_scores(translator, dict(zip(names, sets, strict=True)), args))
    texts = [{translator.find(code): lines} for code, lines in plain] + list(map(_sources, sets))
    diagnostics = diagnose(translator, texts, DIAGNOSED_LINES, args.num_beams)
    if args.json:
        print(json.dumps({"scores": scores, "diagnostics": diagnostics}, indent=2))
    else:
        tables = [scores_table(scores), diagnostics_table(diagnostics)]
        print(*(table for table in tables if table.rows), sep="\n\n")
    for message in warnings(diagnostics):
        logger.warning("%s", message)


def _versions(translator: Translator, files: list[tuple[str, Source]], columns: list[list[str]]) -> Versions:
    versions: Versions = {}
    for (code, _), lines in zip(files, columns, strict=True):
        versions.setdefault(translator.find(code), []).append(lines)
    if len(versions) < 2:
        raise UserError("--test needs aligned files in two or more languages. Give plain text with --mono.")
    return versions


def _sources(versions: Versions) -> dict[str, list[str]]:
    return {language: files[0] for language, files in versions.items()}


def _scores(translator: Translator, sets: dict[str, Versions], args: argparse.Namespace) -> Iterator[Row]:
    """Every direction directly, and then by each other route that was asked for."""
    via, agree = ([translator.find(code) for code in codes] for codes in (args.via, args.agree))
    for language in agree:
        if not any(language in versions and len(versions) > 2 for versions in sets.values()):
            raise UserError(f"--agree {language} needs a --test set in {language} and two other languages.")
    routes: list[Any] = [{}, *({"via": name} for name in via), *({"agree": [name]} for name in agree)]
    options = {"metrics": args.metrics or STANDARD, "lowercase": args.lowercase, "confidence": True}
    for (name, versions), route in itertools.product(sets.items(), routes):
        for output in translate_directions(translator, _sources(versions), num_beams=args.num_beams, **route):
            sources = versions[output["source"]][0]
            yield score_output({"set": name, **output}, versions[output["target"]], sources, **options)
