"""How a model copes with real text: what it keeps, other styles of the same lines, and a glossary.

python benchmarks/real_text.py MODEL fr=test.fr bam=test.bam --checks kept generate glossary
"""

import argparse
import collections
import itertools
import logging
import time
from pathlib import Path

import regex
import transformers

from hf_runmt import Translator, score
from hf_runmt.evaluation.kept import shares_kept
from hf_runmt.text.numbers import digit_runs
from hf_runmt.text.sources import read_aligned

STYLES = {
    "clean": str,
    "capitals": str.upper,
    "Title Case": str.title,
    "lower case, no final mark": lambda line: regex.sub(r"[\p{P} ]+$", "", line.lower()),
    "quotation marks": "“{}”".format,
    "the other apostrophe": lambda line: line.translate(str.maketrans("'’", "’'")),
}
_LOOP = regex.compile(r"(?:^| )((?:\w+ ){1,8})\1\1|(\p{L}{2,8})\2\2")


def bare(line: str) -> str:
    return " ".join(regex.findall(r"\w+", line.lower())) + " "


def describe(name: str, sources: list[str], output: list[str], references: list[str], target: str) -> None:
    scores, rows = (
        score(output, [references], target, ["chrf", "bleu"]),
        list(zip(sources, output, strict=True)),
    )
    shares = shares_kept(sources, output, references)
    shares["new_numbers"] = sum(not {*digit_runs(b)} <= {*digit_runs(a)} for a, b in rows) / len(rows)
    shares["loops"] = sum(bool(_LOOP.search(bare(b)) and not _LOOP.search(bare(a))) for a, b in rows) / len(
        rows
    )
    figures = ", ".join(f"{key} {share:.1%}" for key, share in shares.items())
    print(
        f"{name}, {len(rows)} lines: chrF {scores['chrf']:.1f}, BLEU {scores['bleu']:.1f}, {figures}",
        flush=True,
    )


def generated(translator: Translator, lines: list[str], source: str, target: str) -> list[str]:
    model, tokenizer, found = translator.backbone.model, translator.backbone.tokenizer, {}
    options = {
        "return_tensors": "pt",
        "padding": True,
        "truncation": True,
        "max_length": translator.backbone.positions,
    }
    ordered = sorted(set(lines), key=len)
    for batch in (ordered[at : at + 16] for at in range(0, len(ordered), 16)):
        output = model.generate(**tokenizer(batch, src_lang=source, **options), tgt_lang=target)
        found |= zip(batch, tokenizer.batch_decode(output, skip_special_tokens=True), strict=True)
    return [found[line] for line in lines]


def terms_from(sources: list[str], references: list[str], count: int) -> dict[str, str]:
    """The pairs of longer words that most surely go together, by the Dice coefficient. No word is in two."""
    rows = [
        [set(regex.findall(r"\b\p{Ll}{4,}\b", line)) for line in row]
        for row in zip(sources, references, strict=True)
    ]
    uses = [collections.Counter(itertools.chain(*side)) for side in zip(*rows, strict=True)]
    both = collections.Counter(pair for row in rows for pair in itertools.product(*row))
    terms: dict[str, str] = {}
    for a, b in sorted(
        both, key=lambda pair: (-both[pair] / (uses[0][pair[0]] + uses[1][pair[1]] + 2), pair)
    ):
        if len(terms) < count and a != b and a not in terms and b not in terms.values():
            terms[a] = b
    return terms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs=2, metavar="LANG=FILE", help="the source, and then its reference")
    parser.add_argument(
        "--checks",
        nargs="+",
        default=["kept"],
        choices=["kept", "unguarded", "generate", "glossary", "styles"],
    )
    parser.add_argument("--every", type=int, default=1, help="read only every n-th line")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    logging.getLogger("hf_runmt").setLevel(logging.ERROR)
    texts = read_aligned({code: Path(file) for code, file in (each.split("=", 1) for each in args.files)})
    (source, target), (lines, references) = texts, (side[:: args.every] for side in texts.values())
    translator = Translator.from_pretrained(args.model)
    for name, each in (("kept", translator), ("unguarded", translator.unguarded())):
        if name in args.checks:
            start, output = time.process_time(), each(lines, source, target)
            describe(f"{name} ({time.process_time() - start:.1f} s)", lines, output, references, target)
    if "generate" in args.checks:
        rows = [
            row
            for row in zip(lines, references, strict=True)
            if "numbers_kept" in shares_kept(row[:1], [""], row[1:])
        ]
        numbered, theirs = map(list, zip(*rows, strict=True))
        describe(
            "generate, where a number is copied",
            numbered,
            generated(translator, numbered, source, target),
            theirs,
            target,
        )
    if "glossary" in args.checks:
        terms = terms_from(lines, references, 200)
        output = Translator.from_pretrained(args.model, glossary=terms)(lines, source, target)
        shown = [
            terms[word] in out.lower()
            for line, out in zip(lines, output, strict=True)
            for word in bare(line).split()
            if word in terms
        ]
        describe(
            f"{len(terms)} terms, {sum(shown) / len(shown):.1%} of {len(shown)} appear",
            lines,
            output,
            references,
            target,
        )
    if "styles" in args.checks:
        cases = {name: (list(map(style, lines)), references) for name, style in STYLES.items()}
        threes = [
            [" ".join(side[at : at + 3]) for at in range(0, len(side), 3)] for side in (lines, references)
        ]
        for name, (given, wanted) in (cases | {"three sentences a line": threes}).items():
            # Case and punctuation do not count.
            output, wanted = (list(map(bare, side)) for side in (translator(given, source, target), wanted))
            print(f"{name}: BLEU {score(output, [wanted], target, ['bleu'])['bleu']:.1f}")


if __name__ == "__main__":
    main()
