"""Picks the method, the model's size and the schedule from the data and the hardware."""

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.data.reading import describe
from hf_runmt.data.settings import DataSettings
from hf_runmt.data.vocabulary import default_vocab_size
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import MLM, RABT, TLM, XBT, BackTranslation, Denoising, Objective, Supervised
from hf_runmt.recipe import Method, Recipe
from hf_runmt.training.stages import Stage

# With this many words in every language, and a GPU, MLM pretraining replaces the lexicon, as in the papers.
PRETRAINING_WORDS = 100_000_000
LATER_RATE = 0.43  # The learning rate of later stages, as a share of the first's.

Pair = tuple[str, str]


@dataclass(frozen=True)
class Hardware:
    accelerated: bool = False
    bf16: bool = False
    processes: int = 1

    @classmethod
    def here(cls, use_cpu: bool = False) -> "Hardware":
        processes = int(os.environ.get("WORLD_SIZE", 1))
        if use_cpu or not torch.cuda.is_available():
            return cls(processes=processes)
        return cls(True, torch.cuda.is_bf16_supported(including_emulation=False), processes)


@dataclass(frozen=True)
class Size:
    """A model for up to `words` of text, with the most tokens in its vocabulary and in its rounds."""

    words: float
    width: int
    layers: int
    heads: int
    vocabulary: int
    round_tokens: int
    learning_rate: float


CPU_SIZES = Size(5e6, 128, 2, 2, 12_288, 1650, 7e-3), Size(math.inf, 256, 3, 4, 16_384, 4000, 1.5e-3)
GPU_SIZES = (
    Size(5e6, 256, 3, 4, 32_768, 8000, 2e-3),
    Size(5e8, 512, 6, 8, 32_768, 24_000, 7e-4),
    Size(math.inf, 1024, 6, 8, 60_000, 24_000, 3e-4),
)


def plan(recipe: Recipe, words: Mapping[str, int], hardware: Hardware) -> Recipe:
    """Fill in whatever `recipe` leaves open, given about how many `words` each language has."""
    data, total = recipe.data, sum(words.values())
    size = next(size for size in (GPU_SIZES if hardware.accelerated else CPU_SIZES) if total <= size.words)
    vocab_size = data.vocab_size or min(default_vocab_size(total, len(words)), size.vocabulary)
    data = dataclasses.replace(data, vocab_size=vocab_size)
    method, model, training, stages = recipe.method, dict(recipe.model), dict(recipe.training), recipe.stages
    if not stages:
        method = method or choose_method(data)
        size = dataclasses.replace(size, round_tokens=recipe.round_tokens or size.round_tokens)
        pretrain = hardware.accelerated and min(words.values()) >= PRETRAINING_WORDS
        stages = _stages(method, data, size, _steps(method, total, size, hardware), pretrain)
        if "learning_rate" not in training:
            for stage in stages[1:]:
                stage.training["learning_rate"] = round(size.learning_rate * LATER_RATE, 6)
        model = {**_shape(size, method, hardware, model), **model}
        training = {**_training(size, hardware, training), **training}
    if "max_steps" in training:
        stages = share_steps(stages, training.pop("max_steps"))
    return Recipe(
        data, method, recipe.round_tokens, dataclasses.asdict(ModelSettings(**model)), training, stages
    )


def choose_method(data: DataSettings) -> Method:
    if not data.parallel:
        return "unmt"
    return "runmt" if _unpaired(data.languages, data.paired) else "supervised"


def _unpaired(languages: Sequence[str], paired: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in itertools.combinations(languages, 2) if pair not in paired]


def _both_ways(pairs: Sequence[Pair]) -> list[Pair]:
    return [direction for pair in pairs for direction in (pair, pair[::-1])]


def _all_linked(languages: Sequence[str], paired: Sequence[Pair]) -> bool:
    """Whether parallel text leads from every language to every other, through any others."""
    reached = {languages[0]}
    for _ in languages:
        reached |= {second for first, second in _both_ways(paired) if first in reached}
    return len(reached) == len(languages)


def _stages(method: Method, data: DataSettings, size: Size, steps: int, pretrain: bool) -> list[Stage]:
    languages, paired = data.languages, [] if method == "unmt" else data.paired
    unpaired = _unpaired(languages, paired)
    if method != "unmt" and not paired:
        raise UserError(
            f"The {method} method needs --parallel text. With plain text only, use --method unmt."
        )
    if method == "runmt" and not unpaired:
        raise UserError(
            "The runmt method needs a third language, without parallel text to one of the others."
        )
    # Each entry is a group of objectives, and its share of a round's tokens.
    supervised = [Supervised(*direction) for direction in _both_ways(paired)]
    if method == "supervised":
        return [Stage("supervised", steps, _round(size, (supervised, 1)), answers="lexicon")]
    denoising = [Denoising(language) for language in languages]
    back = [BackTranslation(*direction) for direction in _both_ways(unpaired)]
    triples = [
        (source, reference, target)
        for source, reference in paired
        for target in languages
        if {(source, target), (reference, target)} & set(_both_ways(unpaired))
        and target not in (source, reference)
    ]
    # RAT is left out: it trains on the model's own output, and makes a weak model collapse.
    agreement = [kind(*triple) for triple in triples for kind in (RABT, XBT)]
    everything = _round(size, (back, 4), (agreement, 2), (supervised, 2), (denoising, 3))
    if pretrain:
        masked = _round(
            size, ([MLM(language) for language in languages], 3), ([TLM(*pair) for pair in paired], 1)
        )
        first = Stage("pretraining", steps, masked)
    elif _all_linked(languages, paired):
        first = Stage("supervised", steps, _round(size, (supervised, 4), (denoising, 1)), answers="lexicon")
    else:
        first = Stage("lexicon", steps, everything, answers="lexicon")
    return share_steps(
        [first, Stage("self-training", steps, everything, decoder_from_encoder=pretrain)], steps
    )


def _round(size: Size, *groups: tuple[Sequence[Objective], float]) -> list[Objective]:
    """Share a round's tokens among the groups that have members, with weights to match."""
    total = sum(share for members, share in groups if members)
    objectives = []
    for members, share in groups:
        for objective in members:
            part = share / total / len(members) / (2 if isinstance(objective, RABT | XBT | TLM) else 1)
            tokens = max(32, round(size.round_tokens * part))
            objectives.append(
                dataclasses.replace(objective, weight=round(part, 4), batch_tokens=tokens, batch_size=None)
            )
    return objectives


def _steps(method: Method, words: int, size: Size, hardware: Hardware) -> int:
    passes, most = (40, 300_000) if hardware.accelerated else (8, 20_000)
    steps = passes * words / (size.round_tokens * hardware.processes)
    return int(round(min(max(steps, 500), most), -1))


def _shape(size: Size, method: Method, hardware: Hardware, given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "d_model": size.width,
        "ffn_dim": 4 * given.get("d_model", size.width),
        "encoder_layers": size.layers,
        "decoder_layers": size.layers,
        "num_attention_heads": size.heads,
        "activation_function": "relu",
        "dropout": 0.1 if hardware.accelerated or method == "supervised" else 0.0,
    }


def _training(size: Size, hardware: Hardware, given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "learning_rate": size.learning_rate,
        "warmup_steps": 0.1,
        "adam_beta2": 0.98,
        "weight_decay": 0.01,
        "label_smoothing_factor": 0.1,
        **({"bf16": True} if hardware.bf16 and not given.get("fp16") else {}),
    }


def share_steps(stages: Sequence[Stage], steps: int) -> list[Stage]:
    """Exactly `steps` in the stages' proportions, and at least one each."""
    if steps < len(stages):
        raise UserError(f"max_steps must be at least {len(stages)}, one for each stage.")
    ends = list(itertools.accumulate(stage.steps for stage in stages))
    marks = [0]
    for done, end in enumerate(ends, 1):
        marks.append(min(max(round(steps * end / ends[-1]), marks[-1] + 1), steps - len(stages) + done))
    return [
        dataclasses.replace(stage, steps=b - a)
        for stage, (a, b) in zip(stages, itertools.pairwise(marks), strict=True)
    ]


def describe_plan(recipe: Recipe) -> str:
    model = ModelSettings(**recipe.model)
    lines = [
        f"Plan: {recipe.method or 'the recipe'} for {', '.join(recipe.data.languages)}; "
        f"width {model.d_model}, {model.encoder_layers} + {model.decoder_layers} layers, "
        f"up to {recipe.data.vocab_size:,} tokens."
    ]
    for number, stage in enumerate(recipe.stages, 1):
        names = dict.fromkeys(objective.name for objective in stage.objectives)
        lines.append(f"  {number}. {stage.name}: {stage.steps:,} steps of {', '.join(names)}")
    read = [set(objective.reads) for stage in recipe.stages for objective in stage.objectives]
    for files in recipe.data.training:
        if not any(languages <= set(files) for languages in read):
            lines.append(f"  No objective reads {describe(files)}, so it shapes only the vocabulary.")
    return "\n".join(lines)
