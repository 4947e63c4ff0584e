"""What each command does. Results go to standard output, and everything else to the log."""

import argparse
import collections
import io
import itertools
import json
import logging
import shlex
import statistics
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers

from hf_runmt.data.reading import read_aligned, zip_lines
from hf_runmt.data.storage import read_json
from hf_runmt.evaluation.testing import format_scores, score_directions
from hf_runmt.model.errors import UserError
from hf_runmt.translator import LINES_AT_ONCE, Translation, Translator

if TYPE_CHECKING:
    from hf_runmt.runs import Run

logger = logging.getLogger(__name__)

SAMPLE = Path(__file__).parent / "samples" / "quickstart"


def run(args: argparse.Namespace) -> None:
    transformers.logging.disable_progress_bar()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    {f.__name__: f for f in (quickstart, prepare, train, translate, evaluate)}[args.command](args)


def _run(args: argparse.Namespace) -> "Run":
    # Imported here, so that translating does not wait for the trainer to load.
    from hf_runmt.recipe import load_recipe
    from hf_runmt.runs import Run

    return Run(load_recipe(args.recipe, vars(args), args.settings, args.data_dir), args.output_dir)


def prepare(args: argparse.Namespace) -> None:
    _run(args).prepare()
    logger.info("Prepared. To train, give the same arguments to hf-runmt train.")


def train(args: argparse.Namespace) -> list[dict[str, Any]] | None:
    from hf_runmt.training.joint.driver import ITERATIONS, format_iterations

    scores = _run(args).train()
    if scores is not None and (records := read_json(args.output_dir / ITERATIONS)):
        print(format_iterations(records) + "\n\nTest scores:" * bool(scores))
    if scores:
        print(format_scores(scores))
    if scores is not None:
        folder = shlex.quote(str(args.output_dir))
        logger.info(
            "The model is in %s. Use it with: hf-runmt translate %s FILE --from LANG --to LANG",
            folder,
            folder,
        )
    return scores


def quickstart(args: argparse.Namespace) -> None:
    test = {language: SAMPLE / f"test.{language}.xz" for language in ("en", "fr", "es")}
    args.parallel = [{language: SAMPLE / f"train.en-fr.{language}.xz" for language in ("en", "fr")}]
    args.mono, args.test, args.recipe, args.data_dir = [{"es": SAMPLE / "mono.es.xz"}], [test], None, None
    scores = train(args)
    if not scores:
        return
    if spanish := [row["bleu"] for row in scores if "es" in (row["source"], row["target"])]:
        print(f"\nMean BLEU to and from Spanish: {statistics.fmean(spanish):.1f}\n")
    translator, texts = Translator.from_pretrained(args.output_dir), read_aligned(test)
    for row, (source, target) in enumerate([("en", "es"), ("fr", "es"), ("es", "en"), ("es", "fr")]):
        line = texts[source][row]
        print(f"{source}: {line}\n{target}: {translator([line], source, target)[0]}\n")


def _translator(args: argparse.Namespace) -> Translator:
    return Translator.from_pretrained(args.model, args.device, False if args.no_vocabulary_mask else None)


def translate(args: argparse.Namespace) -> None:
    others = [item for files in args.agree for item in files.items()]
    if len(dict(others)) < len(others):
        raise UserError("--agree names one language twice.")
    paths = [args.file, *(path for _, path in others)]
    if all(path and (path.is_file() or not path.exists()) for path in paths):
        collections.deque(zip_lines(paths, args.encoding), 0)  # Find bad input before writing anything.
    translator = _translator(args)

    def write(rows: list[tuple[str, ...]]) -> None:
        agree = {language: [row[side] for row in rows] for side, (language, _) in enumerate(others, 1)}
        options = {"agree": agree, "via": args.via, "num_beams": args.num_beams, "n_best": args.n_best}
        for found in translator.candidates([row[0] for row in rows], args.source, args.target, **options):
            print(_as_json(found, args.scores) if args.n_best or args.scores else found[0].text)
        sys.stdout.flush()

    write([])  # Refuses bad languages and settings without waiting for input.
    lines = zip_lines(paths, args.encoding)
    at_once = 1 if args.file is None and sys.stdin.isatty() else LINES_AT_ONCE
    while rows := list(itertools.islice(lines, at_once)):
        write(rows)


def _as_json(found: list[Translation], scores: bool) -> str:
    fields = [vars(translation) if scores else {"text": translation.text} for translation in found]
    return json.dumps({"translations": fields}, ensure_ascii=False)


def evaluate(args: argparse.Namespace) -> None:
    sets = [read_aligned(files, args.encoding) for files in args.test]
    translator = _translator(args)
    rows = [row for texts in sets for row in score_directions(translator, texts, num_beams=args.num_beams)]
    print(json.dumps(rows, indent=2) if args.json else format_scores(rows))
