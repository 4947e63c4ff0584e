"""`translate`."""

import argparse
import collections
import itertools
import json
import sys

import transformers

from hf_runmt.data.reading import zip_lines
from hf_runmt.model.errors import UserError
from hf_runmt.translator import LINES_AT_ONCE, Translation, Translator


def load_translator(args: argparse.Namespace) -> Translator:
    transformers.logging.disable_progress_bar()
    return Translator.from_pretrained(args.model, args.device, False if args.no_vocabulary_mask else None)


def run(args: argparse.Namespace) -> None:
    others = [item for files in args.agree for item in files.items()]
    if len(dict(others)) < len(others):
        raise UserError("--agree names one language twice.")
    paths = [args.file, *(path for _, path in others)]
    if all(path and (path.is_file() or not path.exists()) for path in paths):
        collections.deque(zip_lines(paths, args.encoding), 0)  # Find bad input before writing anything.
    translator = load_translator(args)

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
