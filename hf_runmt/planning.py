"""Picks the method, the model's size and the schedule from the data and the hardware."""

import dataclasses
import itertools
import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.data.settings import DataSettings
from hf_runmt.data.sources import as_given, describe
from hf_runmt.data.vocabulary import default_vocab_size
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import MLM, RABT, TLM, XBT, BackTranslation, Denoising, Objective, Supervised
from hf_runmt.pretrained.encoders import encoder_shape
from hf_runmt.pretrained.settings import Base, PretrainedSettings
from hf_runmt.recipe import FILE_KEYS, Method, Recipe
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.stages import Stage

# With this many words in every language, and a GPU, MLM pretraining replaces the lexicon, as in the papers.
PRETRAINING_WORDS = 100_000_000
FEW_LANGUAGES = 6
LATER_RATE = 0.43  # The learning rate of later stages, as a share of the first's.

NLLB = "facebook/nllb-200-distilled-600M"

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


def plan(recipe: Recipe, words: Mapping[str, int], hardware: Hardware, sentence_words: float = 20) -> Recipe:
    """Fill in whatever `recipe` leaves open, given about how many words each language and a sentence have."""
    data, total = recipe.data, sum(words.values())
    size = next(size for size in (GPU_SIZES if hardware.accelerated else CPU_SIZES) if total <= size.words)
    vocab_size = data.vocab_size or min(default_vocab_size(total, len(words)), size.vocabulary)
    data = dataclasses.replace(data, vocab_size=vocab_size)
    method, model, training, stages = recipe.method, dict(recipe.model), dict(recipe.training), recipe.stages
    joint, planned = dict(recipe.joint), not stages
    pretrained = PretrainedSettings(**recipe.pretrained) if recipe.pretrained else None
    base = pretrained and pretrained.bases[0]
    # A model that translates every language already has no use for a lexicon.
    fluent = bool(base and all(map(base.translates, data.languages)))
    if planned:
        if pretrained and base and (len(pretrained.init) > 1 or base.type == "marian"):
            joint.setdefault("separate_models", True)
        if pretrained and base:
            size = dataclasses.replace(size, learning_rate=_pretrained_rate(pretrained, base))
        method = method or ("joint" if joint else choose_method(data))
        if joint and method != "joint":
            raise UserError(f"{next(iter(joint))} is a setting of joint EM, not of --method {method}.")
        size = dataclasses.replace(size, round_tokens=recipe.round_tokens or size.round_tokens)
        pretrain = hardware.accelerated and min(words.values()) >= PRETRAINING_WORDS and not base
        steps = _steps(method, total, size, hardware)
        if method == "joint":
            joint.setdefault("pair", _joint_pair(data, words))
            stages, joint["batch_tokens"] = _joint_stages(data, JointSettings(**joint), size, steps, fluent)
            joint |= recipe.joint
        else:
            stages = _stages(method, data, size, steps, pretrain)
        if fluent:
            stages[0] = dataclasses.replace(stages[0], name="adapting", answers="model")
        if "learning_rate" not in training:
            for stage in stages[1:]:
                stage.training["learning_rate"] = round(size.learning_rate * LATER_RATE, 6)
        dropout = _dropout(method, total, hardware)
        model = (_pretrained_shape(base, dropout, hardware) if base else _shape(size, dropout, model)) | model
        training = {**_training(size, hardware, training), **training}
    if "max_steps" in training:
        stages = share_steps(stages, training.pop("max_steps"))
    if joint or stages[-1].joint:
        settings = JointSettings(**{"pair": joint.get("pair") or _joint_pair(data, words), **joint})
        joint = dataclasses.asdict(settings)
        if planned and "iteration_sentences" not in recipe.joint and settings.iterations:
            # Translate no more than an M-step has time to read.
            tokens = stages[-1].steps * settings.batch_tokens * hardware.processes / settings.iterations
            joint["iteration_sentences"] = math.ceil(tokens / sentence_words / settings.k)
    model = model if base else dataclasses.asdict(ModelSettings(**model))
    evaluation = dataclasses.asdict(EvaluationSettings(**recipe.evaluation))
    return Recipe(
        data,
        method,
        recipe.round_tokens,
        model,
        training,
        stages,
        joint,
        evaluation,
        dataclasses.asdict(pretrained) if pretrained else {},
    )


def choose_method(data: DataSettings) -> Method:
    if not data.parallel:
        return "unmt"
    if data.mono and _all_linked(data.languages, data.paired):
        return "joint"
    return "runmt" if _unpaired(data.languages, data.paired) else "supervised"


def _joint_pair(data: DataSettings, words: Mapping[str, int]) -> Pair:
    """The pair with plain text on the most sides and, of those, with the least text."""
    plain = [language for files in data.mono for language in files]
    if not data.paired:
        raise UserError("The joint method needs --parallel text. With plain text only, use --method unmt.")
    for language in plain:
        if not any(language in pair for pair in data.paired):
            raise UserError(
                f"Joint EM cannot use the --mono text in {language}, as no --parallel text has it. "
                "Check its code, or use --method runmt to learn it without pairs."
            )
    return max(
        data.paired, key=lambda pair: (len(set(pair) & set(plain)), -sum(map(words.__getitem__, pair)))
    )


def _unpaired(languages: Sequence[str], paired: Sequence[Pair]) -> list[Pair]:
    """Pairs grow with the square of the languages. So among many, only those with the first are learned."""
    pairs = (pair for pair in itertools.combinations(languages, 2) if pair not in paired)
    return [pair for pair in pairs if len(languages) <= FEW_LANGUAGES or pair[0] == languages[0]]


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
    agreement = _agreement(languages, paired, unpaired)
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


def _agreement(languages: Sequence[str], paired: Sequence[Pair], weak: Sequence[Pair]) -> list[Objective]:
    """Every corpus teaches each language that one of its own has a `weak` link with.

    RAT is left out: it trains on the model's own output, and makes a weak model collapse.
    """
    links = set(_both_ways(weak))
    return [
        kind(source, reference, target)
        for source, reference in paired
        for target in languages
        if {(source, target), (reference, target)} & links and target not in (source, reference)
        for kind in (RABT, XBT)
    ]


def _joint_stages(
    data: DataSettings, settings: JointSettings, size: Size, steps: int, fluent: bool
) -> tuple[list[Stage], int]:
    """The stages, and the tokens that an M-step gives to the pairs of each direction."""
    languages, paired, own = data.languages, data.paired, settings.directions
    unpaired = _unpaired(languages, paired)
    supervised = [Supervised(*direction) for direction in _both_ways(paired)]
    denoising = [Denoising(language) for language in languages]
    back = [BackTranslation(*direction) for direction in _both_ways(unpaired)]
    agreement = _agreement(languages, paired, [*unpaired, settings.pair])
    by_lexicon = back + [BackTranslation(*direction) for direction in own]
    start = _round(size, (by_lexicon, 4), (agreement, 2), (supervised, 4), (denoising, 3))
    start = _round(size, (supervised, 1)) if fluent else start
    others = [objective for objective in supervised if objective.reads not in own]
    placeholder = Supervised(*settings.pair)
    pairs, *beside = _round(size, ([placeholder], 6), (others, 2), (back, 2), (agreement, 2))
    # The pairs' weight is 1 in an M-step.
    beside = [
        dataclasses.replace(o, weight=round(o.weight_at(0) / pairs.weight_at(0), 4).item()) for o in beside
    ]
    stages = [Stage("lexicon", 1, start, answers="lexicon"), Stage("joint", 3, beside, joint=True)]
    return share_steps(stages, steps), pairs.batch_tokens // 2


def _round(size: Size, *groups: tuple[Sequence[Objective], float]) -> list[Objective]:
    """Share a round's tokens among the groups that have members, with weights to match."""
    total = sum(share for members, share in groups if members)
    objectives = []
    for members, share in groups:
        for objective in members:
            part = share / total / len(members) / objective.sides
            tokens = max(32, round(size.round_tokens * part))
            objectives.append(
                dataclasses.replace(objective, weight=round(part, 4), batch_tokens=tokens, batch_size=None)
            )
    return objectives


def _steps(method: Method, words: int, size: Size, hardware: Hardware) -> int:
    passes, most = (40, 300_000) if hardware.accelerated else (8, 20_000)
    steps = passes * words / (size.round_tokens * hardware.processes)
    if method in ("supervised", "joint"):  # The less text, the more passes it takes to reach its peak.
        steps = max(steps, 7 * math.sqrt(words))
    return int(round(min(max(steps, 500), most), -1))


def _dropout(method: Method, words: int, hardware: Hardware) -> float:
    """Stored pairs are read many times over. Those made in each round are never quite the same twice."""
    if method in ("supervised", "joint"):
        return 0.3 if words < 1e5 else 0.2 if words < 1e6 else 0.1
    return 0.1 if hardware.accelerated else 0.0


def _shape(size: Size, dropout: float, given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "d_model": size.width,
        "ffn_dim": 4 * given.get("d_model", size.width),
        "encoder_layers": size.layers,
        "decoder_layers": size.layers,
        "num_attention_heads": size.heads,
        "activation_function": "relu",
        "dropout": dropout,
    }


def _pretrained_shape(base: Base, dropout: float, hardware: Hardware) -> dict[str, Any]:
    if base.kind == "translator":
        return {"num_beams": 4}
    if base.kind == "own":
        return {"dropout": dropout}
    depth = encoder_shape(base, {}).encoder_layers
    layers = (depth, 6) if hardware.accelerated else (2, 2)
    return {"encoder_layers": min(depth, layers[0]), "decoder_layers": min(depth, layers[1])}


def _pretrained_rate(settings: PretrainedSettings, base: Base) -> float:
    if base.kind == "own":  # About what it finished its own training with.
        return round(0.4 / base.config["d_model"] * min(1, 256 / base.config["d_model"]), 6)
    return 5e-4 if settings.lora_rank else 3e-4 if base.kind == "encoder" else 5e-5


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


def pretrained_advice(recipe: Recipe, words: Mapping[str, int], hardware: Hardware) -> str | None:
    """For the commonest case in which a pretrained model is worth trying."""
    if not hardware.accelerated or recipe.pretrained or not recipe.joint or sum(words.values()) > 2e7:
        return None
    data = recipe.data
    flags = [
        word
        for key in FILE_KEYS
        for files in getattr(data, key)
        for word in (f"--{key}", *(f"{language}={path}" for language, path in as_given(files).items()))
    ]
    flags += [] if data.encoding == "utf-8" else ["--encoding", data.encoding]
    command = ["hf-runmt", "train", *flags, "--init", NLLB, "--lora_rank", "16", "--round_tokens", "2000"]
    return (
        "With this little text and a GPU, starting from NLLB is worth trying. Its licence, CC BY-NC 4.0, "
        f"allows no commercial use:\n  {shlex.join(command)} --output_dir NEW_DIR"
    )


def describe_plan(recipe: Recipe) -> str:
    if recipe.pretrained:
        rank = recipe.pretrained["lora_rank"]
        start = f"from {' and '.join(recipe.pretrained['init'])}" + (
            f", with LoRA of rank {rank}" if rank else ""
        )
        if "encoder_layers" in recipe.model:
            start += (
                f", {recipe.model['encoder_layers']} + {recipe.model.get('decoder_layers', 'all')} layers"
            )
    else:
        model = ModelSettings(**recipe.model)
        start = (
            f"width {model.d_model}, {model.encoder_layers} + {model.decoder_layers} layers, "
            f"up to {recipe.data.vocab_size:,} tokens"
        )
    lines = [f"Plan: {recipe.method or 'the recipe'} for {', '.join(recipe.data.languages)}; {start}."]
    for number, stage in enumerate(recipe.stages, 1):
        names = list(dict.fromkeys(objective.name for objective in stage.objectives))
        if stage.joint:
            pair, iterations = "-".join(recipe.joint["pair"]), recipe.joint["iterations"]
            names.insert(0, f"weighted {pair} pairs in up to {iterations} iterations")
        lines.append(f"  {number}. {stage.name}: {stage.steps:,} steps of {', '.join(names)}")
    read = [set(objective.reads) for stage in recipe.stages for objective in stage.objectives]
    read += [{language} for language in recipe.joint.get("pair", ())]
    for files in recipe.data.training:
        if not any(languages <= set(files) for languages in read):
            lines.append(f"  No objective reads {describe(files)}, so it shapes only the vocabulary.")
    return "\n".join(lines)
