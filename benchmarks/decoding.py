"""Times the engine beside stock `generate`.

With no arguments: random weights and tokens, 35 steps for every row, fp32 and no vocabulary mask. Stock
`generate` runs both our model and a Marian model of the same shape.

With a trained model and a file: `Translator` beside `generate` on length-sorted batches, text to text.
"""

import argparse
import dataclasses
import statistics
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from harness import DEVICE, SHAPES, summary, take_turns
from training_round import SEARCH, WORDS, random_corpora
from transformers import MarianConfig, MarianMTModel

from hf_runmt import Translator, new_model
from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.batches import Request, Sentences
from hf_runmt.data.reading import read_lines
from hf_runmt.decoding import Engine


def report(case: str, contenders: Mapping[str, Callable[[], object]], repeats: int) -> None:
    times = take_turns(contenders, repeats)
    ours, *peers = map(statistics.median, times.values())
    cells = "; ".join(f"{name} {summary(seconds)}" for name, seconds in times.items())
    print(f"{case}: {cells}; {min(peers) / ours:.2f}x the faster peer", flush=True)


def random_tokens(shape: str, repeats: int, folder: Path) -> None:
    size, width, layers, heads = SHAPES[shape]
    corpora = random_corpora(folder, size)
    model = new_model(
        corpora, ModelSettings(width, 4 * width, layers, layers, heads, use_vocabulary_mask=False)
    )
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    both = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
    special = {"pad_token_id": 0, "decoder_start_token_id": 1, "eos_token_id": 2, "forced_eos_token_id": None}
    marian = MarianMTModel(MarianConfig(vocab_size=size, d_model=width, **both, **special)).to(DEVICE).eval()
    model.output_bias.data[2] = marian.final_logits_bias[0, 2] = -1e3
    engine = Engine(backbone_for(model.to(DEVICE).eval(), corpora.tokenizer))
    for rows, beams, count in [(1, 1, 1), (32, 1, 1), (256, 1, 1), (1, 4, 1), (32, 4, 1), (32, 1, 2)]:
        sources = [
            Sentences.of(torch.randint(4, size, (rows, WORDS)).tolist(), name, corpora.vocabulary)
            for name in ("en", "fr")[:count]
        ]
        first, *others = (
            {
                "input_ids": source.closed().ids.to(DEVICE),
                "src_lang_ids": torch.full((rows,), n, device=DEVICE),
            }
            for n, source in enumerate(sources)
        )
        search = {"num_beams": beams, "max_new_tokens": SEARCH.length_slack + 1}
        contenders = {
            "engine": partial(engine, [Request(sources, "ro", dataclasses.replace(SEARCH, num_beams=beams))]),
            "generate": partial(model.generate, **first, agree=others, tgt_lang="ro", **search),
        }
        if count == 1:
            contenders["Marian"] = partial(marian.generate, first["input_ids"], **search)
        report(f"{rows} rows, beam {beams}, {count} source{'s' * (count > 1)}", contenders, repeats)


def real_text(args: argparse.Namespace) -> None:
    translator, lines = Translator.from_pretrained(args.model), sorted(read_lines(args.file), key=len)
    model, tokenizer = translator.backbone.model, translator.backbone.tokenizer
    model.config.trained_length = None  # Both sides translate each line whole.

    def stock(beams: int, rows: int) -> list[str]:
        output = []
        for start in range(0, len(lines), rows):
            batch = tokenizer(
                lines[start : start + rows], src_lang=args.source, return_tensors="pt", padding=True
            )
            ids = model.generate(**batch.to(DEVICE), tgt_lang=args.target, num_beams=beams)
            output += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return output

    for beams in (1, 4):
        ours = partial(translator, lines, args.source, args.target, num_beams=beams)
        same = sum(a == b for a, b in zip(ours(), stock(beams, 128), strict=True))
        contenders = {
            "Translator": ours,
            **{f"generate by {rows}": partial(stock, beams, rows) for rows in (32, 128)},
        }
        report(f"{len(lines)} lines, beam {beams}, {same} equal", contenders, args.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--from", dest="source")
    parser.add_argument("--to", dest="target")
    parser.add_argument("--shape", choices=SHAPES, default="small")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.model:
        real_text(args)
    else:
        with tempfile.TemporaryDirectory() as folder:
            random_tokens(args.shape, args.repeats, Path(folder))


if __name__ == "__main__":
    main()
