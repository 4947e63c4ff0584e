"""Times a training round of MUNMT + RNMT + ALL on three languages, through RunmtTrainer.

The round is 3 denoising and 2 supervised batches of 2,000 tokens, then 4 BT, 1 RAT, 1 RABT and 2 XBT
batches of 32 sentences. RAT decodes twice, as it does in the RUNMT authors' code.

By default the model is post-norm with dropout 0.1, sentences are 22 random tokens, and every decode runs to
its limit. That is in fp32 on a CPU, and in bf16 on a GPU. With --run, the model, its settings and the
sentences are those of a finished run on a parallel corpus and a third language.
"""

import argparse
import itertools
import json
import os
import random
import shlex
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from harness import DEVICE, SHAPE, SHAPES, Clock, in_new_process, now, peak_megabytes, summary
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.flop_counter import FlopCounterMode

from hf_runmt import (
    Corpora,
    DataSettings,
    RunmtTokenizer,
    RunmtTrainer,
    RunmtTrainingArguments,
    new_model,
    prepare,
)
from hf_runmt.backbones import load_model
from hf_runmt.backbones.native.products import product
from hf_runmt.backbones.settings import SAMPLED_SOFTMAX, ModelSettings
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS
from hf_runmt.objectives import RABT, RAT, XBT, BackTranslation, Denoising, Objective, Search, Supervised
from hf_runmt.planning.planner import POOLED_ROUNDS
from hf_runmt.planning.sizes import WIDEST_MUON, Hardware

LANGUAGES = "en", "fr", "ro"
# The peer's sentences have 24 tokens, two of them special, and its decodes run for 35 steps.
WORDS, SEARCH = 22, Search(length_ratio=0, length_slack=34)


def random_corpora(folder: Path, size: int) -> Corpora:
    words = [f" {number}" for number in range(size - len(SPECIAL_TOKENS))]
    backend = Tokenizer(
        models.WordLevel({token: n for n, token in enumerate([*SPECIAL_TOKENS.values(), *words])})
    )
    backend.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    rng = random.Random(0)
    for language in LANGUAGES:
        (folder / language).write_text(
            "".join("".join(rng.choices(words, k=WORDS)) + "\n" for _ in range(20_000))
        )
    data = DataSettings([{name: folder / name for name in LANGUAGES[:2]}], [{"ro": folder / "ro"}])
    return prepare(data, folder / "data", RunmtTokenizer(LANGUAGES, tokenizer_object=backend))


def objectives(languages: list[str], real: bool) -> list[Objective]:
    source, reference, target = languages
    full: dict[str, Any] = {} if real else {"batch_size": 2000 // 24}
    generated: dict[str, Any] = (
        {"batch_tokens": 10**6} if real else {"search": SEARCH, "drop_unusable": False}
    )
    hops = [hop for name in (source, reference) for hop in [(name, target), (target, name)]]
    return [
        *(Denoising(language, **full) for language in languages),
        Supervised(source, reference, **full),
        Supervised(reference, source, **full),
        *(BackTranslation(*hop, **generated) for hop in hops),
        RAT(*languages, denoise=True, **generated),
        RABT(*languages, **generated),
        XBT(*languages, **generated),
    ]


def train(args: argparse.Namespace, data: Path, update: str, planned: bool, rounds: int) -> list[float]:
    """When each round ended."""
    corpora, (_, width, layers, heads) = Corpora(data), SHAPES[args.shape]
    if args.run:
        model = load_model(args.run)[0]
        model.config.sampled_softmax = SAMPLED_SOFTMAX if planned else 1
        model.config.use_vocabulary_mask = planned
    else:
        shape = {"pre_norm": False, "attention_dropout": 0.1, "use_vocabulary_mask": False}
        model = new_model(corpora, ModelSettings(width, 4 * width, layers, layers, heads, **shape))
        model.output_bias.data[model.config.eos_token_id] = -1e3
    each, clock = objectives(corpora.languages, bool(args.run)), Clock()
    steps = len(each) if update == "sequential" else 1
    with tempfile.TemporaryDirectory() as folder:
        arguments = RunmtTrainingArguments(
            folder,
            max_steps=steps * rounds,
            update=update,
            pooled_rounds=POOLED_ROUNDS if planned else 1,
            muon=planned and model.config.d_model <= WIDEST_MUON,
            learning_rate=1e-5,
            save_strategy="no",
            use_cpu=DEVICE == "cpu",
            bf16=Hardware.here().bf16 and (planned or DEVICE == "cuda"),
        )
        RunmtTrainer(model, arguments, train_dataset=corpora, objectives=each, callbacks=[clock]).train()
    return clock.times[steps - 1 :: steps]


def measure(args: argparse.Namespace, *case: Any) -> tuple[list[float], float]:
    pooled = POOLED_ROUNDS if args.run else 1  # Every case then reads the same sentences.
    ends = train(args, *case, pooled * (args.repeats + 1))[pooled - 1 :: pooled]  # The first is a warm-up.
    return [(after - before) / pooled for before, after in itertools.pairwise(ends)], peak_megabytes()


def round_flops(args: argparse.Namespace, data: Path) -> float:
    def linear(left: torch.Size, right: torch.Size, *_: Any, **__: Any) -> int:
        return 2 * left.numel() * right[0]

    with (
        mock.patch("hf_runmt.backbones.native.graphs.usable", return_value=False),  # Replays go uncounted,
        mock.patch("hf_runmt.decoding.engine.worker_count", return_value=1),  # and so do other threads.
        FlopCounterMode(
            display=False, custom_mapping={torch.ops.mkldnn._linear_pointwise: linear}
        ) as counter,
    ):
        train(args, data, "summed", False, 1)
    return counter.get_total_flops()


def best_flops_a_second() -> float:
    size, kind = (8192, torch.bfloat16) if DEVICE == "cuda" else (2048, torch.float32)
    left, right = torch.randn(2, size, size, device=DEVICE, dtype=kind)
    return 2 * size**3 / min(timeit.repeat(lambda: (product(left, right), now()), number=1, repeat=20))


def time_peer(command: list[str]) -> float:
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    seconds = json.loads(process.stdout.read().splitlines()[-1])["round_ms"] / 1000
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    print(f"the peer, with {shlex.join(command[-2:])}: {seconds:.2f} s in {peak:.0f} MB of main memory")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default=SHAPE)
    parser.add_argument("--run", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peer", help='a command that takes --length, times the same round, and prints {"round_ms": ...}'
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        corpora = (
            Corpora(args.run / "data") if args.run else random_corpora(Path(folder), SHAPES[args.shape][0])
        )
        length = corpora.token_counts.sum() / sum(len(each) * len(each.languages) for each in corpora.corpora)
        peer = args.peer and time_peer([*shlex.split(args.peer), "--length", str(round(length) + 2)])
        cases = {"summed": ("summed", False)}
        cases |= {"as planned": ("summed", True)} if args.run else {"sequential": ("sequential", False)}
        means = []
        for name, case in cases.items():
            seconds, peak = in_new_process(measure, args, corpora.folder, *case)
            means.append(statistics.fmean(seconds))
            ratio = f", {peer / means[-1]:.2f}x the peer" if peer else ""
            print(
                f"{name}: mean {means[-1]:.2f} s, median {summary(seconds)} in {peak:.0f} MB{ratio}",
                flush=True,
            )
        if not args.run:
            work, best = round_flops(args, corpora.folder), best_flops_a_second()
            print(
                f"{work / 1e12:.2f} TFLOP, summed at {work / means[0] / best:.0%} of {best / 1e9:.0f} GFLOP/s"
            )


if __name__ == "__main__":
    main()
