"""Times the E-step beside stock `generate`, both with beam 4 and the 4 best, and then at ten times the text.

The E-step goes from prepared ids to weighted text on disk. `generate` takes length-sorted batches, and its
output is decoded but neither weighed nor stored. Both are in fp32.
"""

import argparse
import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import DEVICE, in_new_process, peak_megabytes, race

from hf_runmt import Corpora, DataSettings, Translator, prepare
from hf_runmt.backbones import Backbone
from hf_runmt.text.reading import read_lines
from hf_runmt.training.joint.e_step import e_step
from hf_runmt.training.joint.settings import JointSettings

BEAM, BATCHES = 4, (32, 128)


def prepared(args: argparse.Namespace, backbone: Backbone, count: int, folder: Path) -> Corpora:
    text = folder / f"{count}.txt"
    text.write_text("\n".join(itertools.islice(itertools.cycle(read_lines(args.file)), count)), "utf-8")
    other = folder / "other.txt"
    other.write_text("other", "utf-8")
    data = DataSettings(mono=[{args.source: text}, {args.target: other}], deduplicate=False)
    return prepare(data, folder / str(count), backbone.tokenizer)


def run(args: argparse.Namespace, backbone: Backbone, corpora: Corpora) -> None:
    settings = JointSettings((args.source, args.target), k=BEAM, beam=BEAM)
    with tempfile.TemporaryDirectory() as folder:
        e_step(
            backbone,
            corpora.covering([args.source]),
            args.source,
            args.target,
            settings,
            Path(folder),
            quiet=True,
        )


def alone(args: argparse.Namespace, data: Path) -> str:
    backbone, corpora = Translator.from_pretrained(args.model).backbone, Corpora(data)
    start = time.perf_counter()
    run(args, backbone, corpora)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    return f"{len(corpora.corpora[0]):,} sentences: {seconds:.1f} s, peak memory {peak:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--from", dest="source", required=True)
    parser.add_argument("--to", dest="target", required=True)
    parser.add_argument("--lines", type=int, default=400 if DEVICE == "cpu" else 4000)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    backbone = Translator.from_pretrained(args.model).backbone
    model, tokenizer = backbone.model, backbone.tokenizer
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            prepared(args, backbone, count, Path(folder)) for count in (args.lines, 10 * args.lines)
        )
        for corpora in (small, large):
            print(in_new_process(alone, args, corpora.folder), flush=True)
        corpus = small.corpora[0]
        lines = tokenizer.batch_decode(
            [ids.tolist() for ids in corpus.read(args.source, corpus.order.astype(int))]
        )

        def stock(size: int) -> None:
            for at in range(0, len(lines), size):
                batch = tokenizer(
                    lines[at : at + size], src_lang=args.source, return_tensors="pt", padding=True
                )
                ids = model.generate(
                    **batch.to(DEVICE), tgt_lang=args.target, num_beams=BEAM, num_return_sequences=BEAM
                )
                tokenizer.batch_decode(ids, skip_special_tokens=True)

        peers = {f"generate by {size}": partial(stock, size) for size in BATCHES}
        race("E-step", {"ours": partial(run, args, backbone, small), **peers}, args.repeats)


if __name__ == "__main__":
    main()
