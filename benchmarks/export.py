"""Compares a model's greedy output and BLEU with those of its CTranslate2 exports."""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import ctranslate2

from hf_runmt import Translator, score
from hf_runmt.publishing.export import export
from hf_runmt.text.sources import read_aligned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", metavar="LANG=FILE")
    args = parser.parse_args()
    texts = read_aligned({code: Path(path) for code, _, path in (file.partition("=") for file in args.files)})
    translator, directions = (
        Translator.from_pretrained(args.model, "cpu").unguarded(),
        list(itertools.permutations(texts, 2)),
    )
    tokenizer, limit = translator.backbone.tokenizer, 60
    outputs = {"model": [translator(texts[a], a, b, num_beams=1) for a, b in directions]}
    translator.backbone.trained_length = None
    plain = {"num_beams": 1, "length_ratio": 0, "length_slack": limit}
    outputs["model, no mask"] = [translator.without_mask()(texts[a], a, b, **plain) for a, b in directions]
    for quantization in ("float32", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            export(translator, Path(folder), quantization, directions)
            outputs[quantization] = []
            for a, b in directions:
                tokens = [
                    tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts[a], src_lang=a).input_ids
                ]
                results = ctranslate2.Translator(f"{folder}/{a}-{b}").translate_batch(
                    tokens, beam_size=1, max_decoding_length=limit, max_batch_size=128
                )
                outputs[quantization].append(
                    [tokenizer.convert_tokens_to_string(r.hypotheses[0]) for r in results]
                )
    for name, found in outputs.items():
        bleu = statistics.fmean(
            score(lines, [texts[b]], b, ["bleu"])["bleu"]
            for lines, (_, b) in zip(found, directions, strict=True)
        )
        pairs = zip(itertools.chain(*found), itertools.chain(*outputs["model, no mask"]), strict=True)
        print(
            f"{name}: mean BLEU {bleu:.2f}, {statistics.fmean(a == b for a, b in pairs):.2%} equal to no mask"
        )


if __name__ == "__main__":
    main()
