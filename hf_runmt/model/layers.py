"""Transformer layers, pre-norm or post-norm."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import Context
from .configuration_runmt import RunmtConfig
from .products import Linear, working_type

ROTARY_BASE = 10_000.0  # Su et al.'s


def dropout(states: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout that is far quicker than torch's on a CPU, as each random draw serves four elements."""
    if not training or rate == 0:
        return states
    if states.device.type != "cpu":
        return F.dropout(states, rate)
    draws = torch.empty((states.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: states.numel()].view(states.shape) >= round(rate * 2**16) - 2**15
    return states * kept.view(torch.uint8).to(states.dtype).div_(1 - rate)


def rotation_at(positions: Tensor, head_width: int, kind: torch.dtype) -> Tensor:
    """The cosines and sines [2, *positions, 3, 1, head width] that turn queries and keys, but not values.

    A score then shows how far apart two tokens are, wherever they stand (Su et al. 2021).
    """
    steps = torch.arange(0, head_width, 2, device=positions.device)
    angles = positions[..., None, None, None] * ROTARY_BASE ** (-steps / head_width)
    angles = torch.cat([angles, angles, torch.zeros_like(angles)], -3)
    cosines, sines = angles.cos().to(kind), angles.sin().to(kind)
    return torch.stack([torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1)])


class Sublayer(nn.Module):
    """The residual connection, normalisation and dropout around `transform`."""

    transform: Callable[..., Tensor]

    def __init__(self, config: RunmtConfig, inner_width: int) -> None:
        super().__init__()
        self.pre_norm, self.dropout, self.heads = config.pre_norm, config.dropout, config.num_attention_heads
        self.norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)
        self.out_proj = Linear(inner_width, config.d_model)

    def forward(self, states: Tensor, *others: Any) -> Tensor:
        update = self.out_proj(self.transform(self.norm(states) if self.pre_norm else states, *others))
        states = states + dropout(update, self.dropout, self.training)
        return states if self.pre_norm else self.norm(states)


class SelfAttention(Sublayer):
    """Attention over the sentence's own tokens."""

    def __init__(self, config: RunmtConfig) -> None:
        super().__init__(config, config.d_model)
        self.qkv_proj = Linear(config.d_model, 3 * config.d_model)

    def transform(self, states: Tensor, context: Context, layer: int, rotation: Tensor | None) -> Tensor:
        qkv = self.qkv_proj(states).unflatten(-1, (3, self.heads, -1))
        if rotation is not None:
            qkv = torch.addcmul(qkv * rotation[0], qkv.roll(qkv.shape[-1] // 2, -1), rotation[1])
        return context.attend_self(layer, qkv)


class SourceAttention(Sublayer):
    """The decoder's attention over the encoder's states."""

    def __init__(self, config: RunmtConfig) -> None:
        super().__init__(config, config.d_model)
        self.q_proj = Linear(config.d_model, config.d_model)
        self.kv_proj = Linear(config.d_model, 2 * config.d_model)

    def project(self, source: Tensor) -> Tensor:
        return self.kv_proj(source).unflatten(-1, (2, self.heads, -1))

    def transform(self, states: Tensor, context: Context, layer: int) -> Tensor:
        return context.attend_source(layer, self.q_proj(states).unflatten(-1, (self.heads, -1)), self.project)


class FeedForward(Sublayer):
    """The two-layer network that is applied to each token alone."""

    def __init__(self, config: RunmtConfig) -> None:
        super().__init__(config, config.ffn_dim)
        self.in_proj = Linear(config.d_model, config.ffn_dim)
        self.activation = ACT2FN[config.activation_function]

    def transform(self, states: Tensor) -> Tensor:
        return self.activation(self.in_proj(states))


class Layer(GradientCheckpointingLayer):
    """Self-attention, then source attention in a decoder, and then the feed-forward network."""

    def __init__(self, config: RunmtConfig, index: int, is_decoder: bool) -> None:
        super().__init__()
        self.index = index
        self.self_attention = SelfAttention(config)
        self.source_attention = SourceAttention(config) if is_decoder else None
        self.feed_forward = FeedForward(config)

    def forward(self, states: Tensor, context: Context, rotation: Tensor | None) -> Tensor:
        states = self.self_attention(states, context, self.index, rotation)
        if self.source_attention is not None:
            states = self.source_attention(states, context, self.index)
        return self.feed_forward(states)


class Stack(nn.Module):
    """The encoder or the decoder. Token embeddings are shared, so they come from outside."""

    main_input_name = "input_ids"

    def __init__(self, config: RunmtConfig, is_decoder: bool) -> None:
        super().__init__()
        depth = config.decoder_layers if is_decoder else config.encoder_layers
        self.dropout, self.rotary = config.dropout, config.rotary_positions
        self.head_width = config.d_model // config.num_attention_heads
        self.positions = nn.Embedding(config.max_position_embeddings, config.d_model)
        self.languages = nn.Embedding(len(config.languages), config.d_model)
        self.embedding_norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)
        self.layers = nn.ModuleList(Layer(config, index, is_decoder) for index in range(depth))
        final_norm = nn.LayerNorm if config.pre_norm else nn.Identity
        self.final_norm = final_norm(config.d_model, config.layer_norm_eps)

    def forward(self, embedded: Tensor, positions: Tensor, languages: Tensor, context: Context) -> Tensor:
        rotation = rotation_at(positions, self.head_width, working_type(embedded)) if self.rotary else None
        states = self.embedding_norm(embedded + self.positions(positions) + self.languages(languages))
        if self.training and states.is_cpu:  # to save converting them at every layer
            states = states.to(working_type(states))
        states = dropout(states, self.dropout, self.training)
        for layer in self.layers:
            states = layer(states, context, rotation)
        return self.final_norm(states)
