"""Times `Translator`, text to text, beside stock `generate` and CTranslate2 with the same model.

The peers get length-sorted batches of several sizes, and the quickest of those counts.
"""

import argparse
import functools
import itertools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from harness import ALONE, DEVICE, race

from hf_runmt import Translator
from hf_runmt.backbones.loading import load_tokenizer
from hf_runmt.text.reading import read_lines

CASES = "defaults", "fp32", "bf16", "ctranslate2", "agreement"
BATCHES = (32, 128) if DEVICE == "cpu" else (512, 2048)  # rows, counting each beam


class Contenders:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.source, self.target, self.folder = args.source, args.target, folder
        self.name = args.model
        self.translator = Translator.from_pretrained(args.model)
        self.model, self.tokenizer = self.translator.backbone.model, self.translator.backbone.tokenizer
        self.translator.backbone.trained_length = None  # Every side translates each line whole.
        self.lines = list(itertools.islice(read_lines(args.file), args.lines))
        self.order = sorted(
            range(len(self.lines)), key=lambda n: len(self.tokenized([self.lines[n]]).input_ids[0])
        )

    def tokenized(self, lines: list[str], **options: Any) -> Any:
        return self.tokenizer(lines, src_lang=self.source, **options)

    def batches(self, size: int) -> list[list[str]]:
        lines = [self.lines[number] for number in self.order]
        return [lines[start : start + size] for start in range(0, len(lines), size)]

    def ours(self, beams: int, size: int, masked: bool, bf16: bool = False) -> list[str]:
        translate = self.translator if masked else self.translator.without_mask()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
            parts = [
                translate(lines, self.source, self.target, num_beams=beams) for lines in self.batches(size)
            ]
        return list(itertools.chain(*parts))

    def stock(self, beams: int, size: int, masked: bool, bf16: bool = False) -> list[str]:
        output = []
        for lines in self.batches(size):
            batch = self.tokenized(lines, return_tensors="pt", padding=True).to(DEVICE)
            with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
                ids = self.model.generate(
                    **batch, tgt_lang=self.target, num_beams=beams, use_vocabulary_mask=masked
                )
            output += self.tokenizer.batch_decode(ids, skip_special_tokens=True)
        return output

    @functools.cached_property
    def hosts(self) -> list[ProcessPoolExecutor]:
        """For CTranslate2. In one process, its OpenMP threads and torch's would slow each other down."""
        from hf_runmt.publishing.export import export

        export(self.translator, self.folder / "export", "float32", [(self.source, self.target)])
        path, threads = str(self.folder / "export" / f"{self.source}-{self.target}"), torch.get_num_threads()
        spawn = multiprocessing.get_context("spawn")
        return [
            ProcessPoolExecutor(1, spawn, host, (self.name, self.source, path, outer, threads))
            for outer in (1, threads)
        ]

    def converted(self, beams: int, size: int, side_by_side: bool) -> list[str]:
        """With its threads inside one batch, or with a batch for each."""
        return self.hosts[side_by_side].submit(hosted, self.batches(size), beams).result()


HOSTED: list[Any] = []


def host(name: str, source: str, path: str, outer: int, threads: int) -> None:
    import ctranslate2

    model = ctranslate2.Translator(path, inter_threads=outer, intra_threads=threads // outer)
    HOSTED.extend([model, load_tokenizer(name), source, outer])


def hosted(batches: list[list[str]], beams: int) -> list[str]:
    (model, tokenizer, source, outer), output = HOSTED, []
    for lines in batches:
        tokens = list(map(tokenizer.convert_ids_to_tokens, tokenizer(lines, src_lang=source).input_ids))
        results = model.translate_batch(
            tokens,
            beam_size=beams,
            max_batch_size=min(256 // beams, -(-len(lines) // outer)),
            max_decoding_length=2 * max(map(len, tokens)) + 10,
        )
        output += [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--from", dest="source", required=True)
    parser.add_argument("--to", dest="target", required=True)
    parser.add_argument(
        "--agree", nargs=2, metavar=("LANG", "FILE"), help="the same lines in another language"
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--lines", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        each = Contenders(args, Path(folder))
        for case, beams in itertools.product(args.cases, (1, 4)):
            for title, calls in races(each, case, beams, args).items():
                if case != "agreement" and not ALONE:
                    ours, theirs = (call() for call in list(calls.values())[:2])
                    print(f"{sum(map(str.__eq__, ours, theirs))} of {len(ours)} lines are equal.", end=" ")
                race(f"{title}, beam {beams}", calls, args.repeats, args.memory and case == "defaults")


def races(each: Contenders, case: str, beams: int, args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    whole = len(each.lines)
    if case == "agreement":
        if not args.agree:
            return {}
        other, lines = args.agree[0], list(itertools.islice(read_lines(Path(args.agree[1])), whole))
        translate = partial(each.translator, target=each.target, num_beams=beams)
        return {
            case: {
                "together": lambda: translate(each.lines, each.source, agree={other: lines}),
                "one by one": lambda: [translate(each.lines, each.source), translate(lines, other)],
            }
        }
    if case == "ctranslate2":
        return {
            f"{case}, {size} lines a call": {
                "ours": partial(each.ours, beams, size, False),
                "threads within a batch": partial(each.converted, beams, size, False),
                "a batch for each thread": partial(each.converted, beams, size, True),
            }
            for size in ((32, whole) if DEVICE == "cpu" else ())
        }
    options = case != "fp32", case == "bf16"
    peers = {
        f"generate by {rows // beams}": partial(each.stock, beams, rows // beams, *options)
        for rows in BATCHES
    }
    return {case: {"ours": partial(each.ours, beams, whole, *options), **peers}}


if __name__ == "__main__":
    main()
