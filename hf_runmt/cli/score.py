"""`score`, which imports no torch."""

import argparse
import json

from hf_runmt.evaluation.metrics import STANDARD, TITLES, format_score, score
from hf_runmt.evaluation.tables import Table
from hf_runmt.model.errors import UserError
from hf_runmt.text.reading import check_encoding, zip_lines


def run(args: argparse.Namespace) -> None:
    check_encoding(args.encoding, [args.hypotheses, *args.references])
    read = zip_lines([args.hypotheses, *args.references], args.encoding)
    rows = [[line.replace("\ufeff", "") for line in row] for row in read]
    if not rows:
        raise UserError(f"{args.hypotheses} is empty.")
    hypotheses, sets = [row[0] for row in rows], [row[1:] for row in rows]
    # A blank line in one of several references is a missing one, and not one that is very short.
    given = [[line if line.strip() or not "".join(row).strip() else None for line in row] for row in sets]
    references, metrics = list(zip(*given, strict=True)), args.metrics or STANDARD
    scores = score(hypotheses, references, args.lang, metrics, args.lowercase, confidence=True)
    if args.json:
        print(json.dumps({"sentences": len(rows), **scores}, indent=2))
        return
    cells = [
        {"metric": TITLES[name], "signature": signature, "score": format_score(scores, name)}
        for name, signature in scores["signatures"].items()
    ]
    print(Table(f"Scores of {len(rows):,} sentences, with 95% intervals", cells, 2))
