"""How large a model, and how long a schedule, suit the text and the hardware."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from hf_runmt.backbones.native.products import FAST_BF16
from hf_runmt.backbones.pretrained import Pretrained
from hf_runmt.backbones.settings import SAMPLED_SOFTMAX, ModelSettings
from hf_runmt.backbones.start import PretrainedSettings
from hf_runmt.training.arguments import Arguments
from hf_runmt.training.stages import HELD_RATE

CORE_FLOPS, GPU_FLOPS = 5e10, 5e13  # operations a second in training: a rough figure for each
FEWEST_STEPS = 500  # of any plan. With fewer, AdamW also beats Muon, as it is quicker off the mark.
WIDEST_MUON = 256  # In a wider model, Muon takes too much of a step's time.
TOKENS_A_WEIGHT = 10  # With time for fewer, a smaller model is planned. A rule of thumb.
MANY_PASSES = 12  # over the shortest text, after which a plan has dropout. A rule of thumb.
NARROWEST_BF16 = 128  # On a CPU, a narrower model spends more on converting than it saves.
WARMUP, MUON_WARMUP = 0.1, 0.03  # the share of a stage's steps in which its learning rate rises
SOFTMAX_TOKENS = 1024  # that a new model's loss draws on a CPU, beside each batch's labels and their rivals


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
    layers: float  # the mean of the encoder's and the decoder's
    heads: int
    vocabulary: int
    round_tokens: int
    learning_rate: float

    def step_tokens(self, hardware: Hardware) -> int:
        """The target tokens that one step trains on, in all processes together."""
        return self.round_tokens * hardware.processes

    @property
    def weights(self) -> float:
        """How many weights each token is multiplied by. The sampled softmax skips half of the vocabulary."""
        return 28 * self.layers * self.width**2 + self.vocabulary * self.width // 2


# The CPU's were tuned on the quick start and Multi30k. The GPU's are customary, and have not been tuned.
CPU_SIZES = Size(5e6, 128, 2, 2, 20_480, 1650, 7e-3), Size(math.inf, 256, 3, 4, 20_480, 4000, 1.5e-3)
GPU_SIZES = (
    Size(5e6, 256, 3, 4, 32_768, 8000, 2e-3),
    Size(5e8, 512, 6, 8, 32_768, 24_000, 7e-4),
    Size(math.inf, 1024, 6, 8, 60_000, 24_000, 3e-4),
)


def size_for(words: int, seconds: float | None, hardware: Hardware) -> Size:
    """The largest size that the text can fill, and that there is time to train."""
    chosen, *larger = GPU_SIZES if hardware.accelerated else CPU_SIZES
    for size in larger:
        steps = steps_within(seconds, size, hardware) if seconds else math.inf
        if words <= chosen.words or steps * size.step_tokens(hardware) < TOKENS_A_WEIGHT * size.weights:
            break
        chosen = size
    return chosen


def shape(size: Size, width: int, dropout: float) -> ModelSettings:
    """A new model of this size. It has 2 to 8 heads, each 64 wide if its `width` allows."""
    heads = size.heads if width % 64 else min(max(2, width // 64), 8)
    sizes = width, 4 * width, int(size.layers), int(size.layers), math.gcd(heads, width)
    return ModelSettings(*sizes, "relu", dropout=dropout, sampled_softmax=SAMPLED_SOFTMAX)


def fitted(size: Size, model: ModelSettings, pretrained: PretrainedSettings, hardware: Hardware) -> Size:
    """The size of the model that will train, with a rate and a batch between those of the nearest widths."""

    def interpolated(table: tuple[Size, ...], name: str) -> float:
        widths, values = np.log([[each.width, getattr(each, name)] for each in table]).T
        return math.exp(np.interp(math.log(model.d_model), widths, values))

    table = GPU_SIZES if hardware.accelerated else CPU_SIZES
    rate = interpolated(table if hardware.accelerated else table + GPU_SIZES[1:], "learning_rate")
    tokens = round(interpolated(table, "round_tokens"))
    width, layers = model.d_model, (model.encoder_layers + model.decoder_layers) / 2
    if base := pretrained.base:  # Fine-tuning takes no larger a batch than its text would by itself.
        rate, tokens = base.learning_rate(bool(pretrained.lora_rank)), min(tokens, size.round_tokens)
        size = size if base.becomes_native else replace(size, vocabulary=2 * base.config.vocab_size)
    return replace(size, width=width, layers=layers, round_tokens=tokens, learning_rate=round(rate, 6))


def steps_for(from_pairs: bool, words: int, size: Size, hardware: Hardware) -> int:
    """How many steps a run takes when it has no time budget. One that learns `from_pairs` takes more."""
    passes, most = (40, 300_000) if hardware.accelerated else (8, 20_000)
    steps = passes * words / size.step_tokens(hardware)
    if from_pairs:  # The less text, the more passes it takes to reach its peak.
        steps = max(steps, 7 * math.sqrt(words))
    return int(round(min(max(steps, FEWEST_STEPS), most), -1))


def steps_within(seconds: float, size: Size, hardware: Hardware) -> int:
    """How many steps fit in `seconds`, roughly, from their arithmetic. The clock decides in the end."""
    cpu_speed = CORE_FLOPS * hardware.threads**0.6 * (1 + 0.4 * hardware.bf16)
    speed = GPU_FLOPS if hardware.accelerated else cpu_speed
    return max(10, round(seconds * speed / (8 * size.weights * size.round_tokens)))


def dropout_for(from_pairs: bool, words: Mapping[str, int], tokens: float, hardware: Hardware) -> float:
    """The dropout for `tokens` of training. Stored pairs are learned by heart sooner than fresh ones."""
    if from_pairs:
        total = sum(words.values())
        return 0.3 if total < 1e5 else 0.2 if total < 1e6 else 0.1
    if tokens / len(words) > MANY_PASSES * min(words.values()):
        return 0.15
    return 0.1 if hardware.accelerated else 0.0


def training_arguments(
    size: Size, steps: float, base: Pretrained | None, hardware: Hardware, given: Arguments
) -> Arguments:
    """The optimiser and precision of a planned run, where they do not clash with the `given` arguments."""
    # On a CPU, the stock families' attention is slow in bf16.
    bf16_pays = hardware.accelerated or (size.width >= NARROWEST_BF16 and (not base or base.becomes_native))
    switches = {
        "bf16": hardware.bf16 and bf16_pays and not given.get("fp16"),
        "muon": size.width <= WIDEST_MUON and steps >= FEWEST_STEPS and not base and "optim" not in given,
    }
    arguments: Arguments = {"learning_rate": size.learning_rate, "warmup_steps": WARMUP}
    arguments |= {"adam_beta2": 0.98, "weight_decay": 0.01, "label_smoothing_factor": 0.1}  # as is customary
    arguments |= {key: True for key in switches if switches[key]}
    if not given.get("muon", switches["muon"]) or base:
        return arguments
    quicker: Arguments = {"shared_spelling": True, "mixed_lengths": True, "warmup_steps": MUON_WARMUP}
    return arguments | quicker | {"lr_scheduler_type": HELD_RATE}
