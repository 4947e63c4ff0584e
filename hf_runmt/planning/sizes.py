"""How large a model, and how long a schedule, suit the text and the hardware."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from hf_runmt.backbones.encoders.weights import encoder_shape
from hf_runmt.backbones.native.products import FAST_BF16
from hf_runmt.backbones.pretrained import Base, PretrainedSettings
from hf_runmt.config.recipe import Method

SAMPLED_SOFTMAX = 0.1
CORE_FLOPS, GPU_FLOPS = 5e10, 5e13  # roughly, in training
FEWEST_STEPS, WIDEST_MUON = 500, 256
TOKENS_A_WEIGHT = 10  # With time for fewer, a smaller model is planned.
MANY_PASSES = 12  # over the shortest text
NARROWEST_BF16 = 128  # On a CPU, a narrower model spends more on converting than it saves.


@dataclass(frozen=True)
class Hardware:
    accelerated: bool = False
    bf16: bool = False
    processes: int = 1
    threads: int = 2

    @classmethod
    def here(cls, use_cpu: bool = False) -> "Hardware":
        processes = int(os.environ.get("WORLD_SIZE", 1))
        if use_cpu or not torch.cuda.is_available():
            return cls(False, FAST_BF16, processes, torch.get_num_threads())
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

    def step_tokens(self, hardware: Hardware) -> int:
        """Those of all processes together."""
        return self.round_tokens * hardware.processes

    def weights(self, vocabulary: int) -> int:
        """Those that a token meets. The sampled softmax spares it about half of the vocabulary."""
        return 28 * self.layers * self.width**2 + vocabulary * self.width // 2


CPU_SIZES = Size(5e6, 128, 2, 2, 20_480, 1650, 7e-3), Size(math.inf, 256, 3, 4, 20_480, 4000, 1.5e-3)
GPU_SIZES = (
    Size(5e6, 256, 3, 4, 32_768, 8000, 2e-3),
    Size(5e8, 512, 6, 8, 32_768, 24_000, 7e-4),
    Size(math.inf, 1024, 6, 8, 60_000, 24_000, 3e-4),
)


def size_for(words: int, seconds: float | None, hardware: Hardware) -> Size:
    """The largest that the text can fill, and that there is time to train."""
    chosen, *larger = GPU_SIZES if hardware.accelerated else CPU_SIZES
    for size in larger:
        steps = steps_within(seconds, size, size.vocabulary, hardware) if seconds else math.inf
        tokens = steps * size.step_tokens(hardware)
        if words <= chosen.words or tokens < TOKENS_A_WEIGHT * size.weights(size.vocabulary):
            break
        chosen = size
    return chosen


def steps_for(method: Method, words: int, size: Size, hardware: Hardware) -> int:
    passes, most = (40, 300_000) if hardware.accelerated else (8, 20_000)
    steps = passes * words / size.step_tokens(hardware)
    if method in ("supervised", "joint"):  # The less text, the more passes it takes to reach its peak.
        steps = max(steps, 7 * math.sqrt(words))
    return int(round(min(max(steps, FEWEST_STEPS), most), -1))


def steps_within(seconds: float, size: Size, vocabulary: int, hardware: Hardware) -> int:
    """A rough guess from the arithmetic. The clock decides in the end."""
    speed = (
        GPU_FLOPS if hardware.accelerated else CORE_FLOPS * hardware.threads**0.6 * (1 + 0.4 * hardware.bf16)
    )
    return max(10, round(seconds * speed / (8 * size.weights(vocabulary) * size.round_tokens)))


def dropout_for(method: Method, words: Mapping[str, int], tokens: float, hardware: Hardware) -> float:
    """For `tokens` of training in all. Stored pairs are learned by heart sooner than fresh ones."""
    if method in ("supervised", "joint"):
        total = sum(words.values())
        return 0.3 if total < 1e5 else 0.2 if total < 1e6 else 0.1
    if tokens / len(words) > MANY_PASSES * min(words.values()):
        return 0.15
    return 0.1 if hardware.accelerated else 0.0


def shape(size: Size, dropout: float, given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "d_model": size.width,
        "ffn_dim": 4 * given.get("d_model", size.width),
        "encoder_layers": size.layers,
        "decoder_layers": size.layers,
        "num_attention_heads": size.heads,
        "activation_function": "relu",
        "dropout": dropout,
        "sampled_softmax": SAMPLED_SOFTMAX,
    }


def pretrained_shape(base: Base, dropout: float, hardware: Hardware) -> dict[str, Any]:
    if base.kind == "translator":
        return {"num_beams": 4}
    if base.kind == "own":
        return {"dropout": dropout, "sampled_softmax": SAMPLED_SOFTMAX}
    depth = encoder_shape(base, {}).encoder_layers
    layers = (depth, 6) if hardware.accelerated else (2, 2)
    return {
        "encoder_layers": min(depth, layers[0]),
        "decoder_layers": min(depth, layers[1]),
        "sampled_softmax": SAMPLED_SOFTMAX,
    }


def pretrained_rate(settings: PretrainedSettings, base: Base) -> float:
    if base.kind == "own":  # About what it finished its own training with.
        return round(0.4 / base.config["d_model"] * min(1, 256 / base.config["d_model"]), 6)
    return 5e-4 if settings.lora_rank else 3e-4 if base.kind == "encoder" else 5e-5


def suits_muon(width: int, steps: float) -> bool:
    """Its share of a step's time grows with the width, and AdamW is quicker off the mark."""
    return width <= WIDEST_MUON and steps >= FEWEST_STEPS


def training_arguments(
    size: Size, hardware: Hardware, width: int, given: Mapping[str, Any]
) -> dict[str, Any]:
    """`width` is 0 for the stock families, whose attention is slow in bf16 on a CPU."""
    bf16 = hardware.bf16 and not given.get("fp16") and (hardware.accelerated or width >= NARROWEST_BF16)
    return {
        "learning_rate": size.learning_rate,
        "warmup_steps": 0.1,
        "adam_beta2": 0.98,
        "weight_decay": 0.01,
        "label_smoothing_factor": 0.1,
        **({"bf16": True} if bf16 else {}),
    }
