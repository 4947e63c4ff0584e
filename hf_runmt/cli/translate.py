"""`translate`."""

import argparse
import collections
import json
import math
import sys

from hf_runmt.model.errors import UserError
from hf_runmt.text.reading import LONGEST_LINE, WatchedInput, check_encoding, zip_lines
from hf_runmt.translator import LINES_AT_ONCE, Translation, Translator
from hf_runmt.translator.glossary import Glossary


def load_translator(args: argparse.Namespace) -> Translator:
    use_vocabulary_mask = False if args.no_vocabulary_mask else None
    translator = Translator.from_pretrained(args.model, args.device, use_vocabulary_mask, args.bf16)
    translator.glossary = Glossary(args.glossary, translator.find, args.encoding)
    return translator


def run(args: argparse.Namespace) -> None:
    others = [item for files in args.agree for item in files.items()]
    if len(dict(others)) < len(others):
        raise UserError("--agree names one language twice.")
    files = [path for _, path in others]
    glossaries = [path for group in args.glossary for path in group.values()]
    check_encoding(args.encoding, [args.file, *files, *glossaries])
    if args.file and all(path.is_file() or not path.exists() for path in [args.file, *files]):
        collections.deque(zip_lines([args.file, *files], args.encoding), 0)  # Bad input stops all output.
    translator = load_translator(args)
    rows: list[tuple[str, ...]] = []

    def write() -> None:
        agree = {language: [row[side] for row in rows] for side, (language, _) in enumerate(others, 1)}
        options = {"agree": agree, "via": args.via, "num_beams": args.num_beams, "n_best": args.n_best}
        for found in translator.candidates([row[0] for row in rows], args.source, args.target, **options):
            print(_as_json(found, args.scores) if args.n_best or args.scores else found[0].text)
        sys.stdout.flush()
        rows.clear()

    write()  # Refuses bad languages and settings without waiting for input.
    size = 0
    for row in zip_lines([args.file or WatchedInput(write), *files], args.encoding):
        size = sum(map(len, row)) + (size if rows else 0)
        rows.append(row)
        if len(rows) == LINES_AT_ONCE or size > LONGEST_LINE:
            write()
    write()


def _as_json(found: list[Translation], scores: bool) -> str:
    """One line of JSON, which has no infinity: a translation with no probability has the score `null`."""
    fields = [vars(each) | ({} if math.isfinite(each.score) else {"score": None}) for each in found]
    fields = fields if scores else [{"text": translation.text} for translation in found]
    return json.dumps({"translations": fields}, ensure_ascii=False)
