"""Times one training round of MUNMT + RNMT + ALL on three languages, through RunmtTrainer.

The round is 3 denoising and 2 supervised batches of 2,000 tokens, then 4 BT, 1 RAT, 1 RABT and 2 XBT
batches of 32 sentences, in fp32 on a post-norm model with dropout 0.1. Sentences are 22 random tokens,
and every decode runs to its limit. RAT decodes twice, as it does in the RUNMT authors' code.
"""

import argparse
import itertools
import json
import random
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from harness import DEVICE, SHAPES, summary
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import TrainerCallback

from hf_runmt import (
    Corpora,
    DataSettings,
    RunmtTokenizer,
    RunmtTrainer,
    RunmtTrainingArguments,
    new_model,
    prepare,
)
from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS
from hf_runmt.objectives import RABT, RAT, XBT, BackTranslation, Denoising, Objective, Search, Supervised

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


def objectives() -> list[Objective]:
    full: dict[str, Any] = {"batch_size": 2000 // 24}
    generated: dict[str, Any] = {"search": SEARCH, "drop_unusable": False}
    return [
        *(Denoising(language, **full) for language in LANGUAGES),
        Supervised("en", "fr", **full),
        Supervised("fr", "en", **full),
        *(
            BackTranslation(*hop, **generated)
            for name in ("en", "fr")
            for hop in [(name, "ro"), ("ro", name)]
        ),
        RAT(*LANGUAGES, denoise=True, **generated),
        RABT(*LANGUAGES, **generated),
        XBT(*LANGUAGES, **generated),
    ]


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())


def time_rounds(corpora: Corpora, shape: str, update: str, repeats: int) -> list[float]:
    _, width, layers, heads = SHAPES[shape]
    settings = ModelSettings(
        width,
        4 * width,
        layers,
        layers,
        heads,
        pre_norm=False,
        attention_dropout=0.1,
        use_vocabulary_mask=False,
    )
    model = new_model(corpora, settings)
    model.output_bias.data[model.config.eos_token_id] = -1e3
    steps, clock = len(objectives()) if update == "sequential" else 1, Clock()
    args = RunmtTrainingArguments(
        str(corpora.folder.parent),
        max_steps=steps * (repeats + 1),
        update=update,
        learning_rate=1e-4,
        save_strategy="no",
    )
    RunmtTrainer(model, args, train_dataset=corpora, objectives=objectives(), callbacks=[clock]).train()
    ends = clock.times[steps - 1 :: steps]  # The first round is a warm-up.
    return [after - before for before, after in itertools.pairwise(ends)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="small")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peer", help='a command that times the same round elsewhere and prints {"round_ms": ...}'
    )
    args = parser.parse_args()
    peer = None
    if args.peer:
        printed = subprocess.run(shlex.split(args.peer), check=True, stdout=subprocess.PIPE, text=True).stdout
        peer = json.loads(printed.splitlines()[-1])["round_ms"] / 1000
        print(f"peer: {peer:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        corpora = random_corpora(Path(folder), SHAPES[args.shape][0])
        for update in ("sequential", "summed"):
            seconds = time_rounds(corpora, args.shape, update, args.repeats)
            ratio = f", {peer / statistics.median(seconds):.2f}x the peer" if peer else ""
            print(f"{update}: {summary(seconds)}{ratio}")


if __name__ == "__main__":
    main()
