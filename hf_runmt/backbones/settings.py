"""The settings that describe a model, and what it starts from."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from hf_runmt.model.errors import UserError

# The share of other languages' tokens that a planned run's loss draws. docs/performance.md has its effect.
SAMPLED_SOFTMAX = 0.1


@dataclass(frozen=True)
class ModelSettings:
    """The `model` section of a recipe. `RunmtConfig` explains the fields."""

    d_model: int = 256
    ffn_dim: int = 1024
    encoder_layers: int = 3
    decoder_layers: int = 3
    num_attention_heads: int = 4
    activation_function: Literal["gelu", "relu"] = "gelu"
    pre_norm: bool = True
    dropout: float = 0.1
    attention_dropout: float = 0.0
    max_position_embeddings: int = 256
    use_vocabulary_mask: bool = True
    sampled_softmax: float = 1.0
    num_beams: int = 4
    length_penalty: float = 1.0
    rotary_positions: bool = False
    beam_repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        sizes = self.d_model, self.ffn_dim, self.encoder_layers, self.decoder_layers, self.num_attention_heads
        if min(*sizes, self.num_beams) < 1:
            raise UserError("The model's sizes and num_beams must be at least 1.")
        if self.d_model % self.num_attention_heads or self.d_model % 2:
            raise UserError(f"d_model must be even and a multiple of the heads, not {self.d_model}.")
        if self.rotary_positions and not self.can_rotate:
            raise UserError("rotary_positions needs pre_norm, and heads of even width. Set it to false.")
        if not (0 <= self.dropout < 1 and 0 <= self.attention_dropout < 1):
            raise UserError("Dropout must be at least 0 and below 1.")
        if not 1 <= self.beam_repetition_penalty < math.inf:
            raise UserError(f"beam_repetition_penalty must be 1 or more, not {self.beam_repetition_penalty}.")
        if not 0 < self.sampled_softmax <= 1:
            raise UserError(f"sampled_softmax must be above 0 and at most 1, not {self.sampled_softmax}.")

    @property
    def can_rotate(self) -> bool:
        """Whether `rotary_positions` suits this shape. They turn pairs of numbers, and export as pre-norm."""
        return self.pre_norm and self.d_model // self.num_attention_heads % 2 == 0


def save_search(model: Any, settings: ModelSettings) -> None:
    """Make the search of `settings` the model's own. Transformers saves no beam settings with one beam."""
    beam_search: dict[str, Any] = {"length_penalty": settings.length_penalty}
    if settings.num_beams == 1:
        beam_search = dict.fromkeys(["length_penalty", "early_stopping"])
    model.generation_config.update(num_beams=settings.num_beams, **beam_search)
