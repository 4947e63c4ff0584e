"""Attention, over packed or padded sentences.

Layers treat their input as a flat list of tokens. A `Context` knows which sentence each token
belongs to, and holds any cache, so the same layers serve training, `generate` and the engine.
"""

import contextlib
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from .packing import Packing
from .products import working_type

Projection = Callable[[Tensor], Tensor]


def attention_type(tensor: Tensor) -> torch.dtype:
    """The dtype for attention: autocast's, except on a CPU, whose kernel is far slower below fp32."""
    return torch.float32 if tensor.is_cpu and torch.is_autocast_enabled("cpu") else working_type(tensor)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float = 0.0) -> Tensor:
    """Multi-head attention, from inputs [rows, length, heads, head width] to [rows, length, width]."""
    kind = attention_type(query)
    query, key, value = (part.transpose(1, 2).to(kind) for part in (query, key, value))
    with contextlib.nullcontext() if kind == working_type(query) else torch.autocast("cpu", enabled=False):
        mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout)
    return mixed.transpose(1, 2).flatten(2)


class Context(Protocol):
    """What a layer calls to attend, without knowing how its sentences are laid out."""

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        """Self-attention, from [tokens, 3, heads, head width] to [tokens, width]."""

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        """The same for `query` [tokens, heads, head width], over the source's `project`ed states."""


class PackedContext:
    """Attention over a flat list of tokens. Given a source's states and packing, it is causal.

    It keeps the first head's queries and keys [tokens, head width] of its latest look at the source.
    """

    latest: tuple[Tensor, Tensor]

    def __init__(self, packing: Packing, dropout: float, source: tuple[Tensor, Packing] | None = None):
        self.packing, self.dropout, self.source = packing, dropout, source
        self._masks: dict[Packing, Tensor] = {}

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, keys: Packing) -> Tensor:
        if keys not in self._masks:
            causal = self.source is not None and keys is self.packing
            self._masks[keys] = self.packing.mask(keys, query.dtype, causal)
        if query.is_cpu:  # Plain products beat the kernel: by a tenth in fp32, and by half in bf16.
            scores = ((query * query.shape[-1] ** -0.5) @ key.mT).add_(self._masks[keys])
            mixed = F.dropout(scores.softmax(-1), self.dropout) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, self._masks[keys], self.dropout)
        return self.packing.to_tokens(mixed)

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        query, key, value = self.packing.to_rows(qkv)
        return self._attend(query, key, value, self.packing)

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        assert self.source is not None
        states, packing = self.source
        key, value = packing.to_rows(projected := project(states))
        self.latest = query[:, 0], projected[:, 0, 0]
        return self._attend(self.packing.to_rows(query[:, None]).squeeze(0), key, value, packing)


class PaddedContext:
    """Attention for padded targets [rows, length] and encoder states, with any Transformers cache."""

    def __init__(self, states: Tensor, mask: Tensor, positions: Tensor, dropout: float, cache: Any) -> None:
        self.states, self.mask, self.positions = states, mask[:, None, None], positions
        self.dropout, self.cache = dropout, cache

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        query, key, value = qkv.unbind(2)
        if self.cache is not None:
            key, value = _extend_cache(self.cache.self_attention_cache, layer, key, value)
        visible = torch.arange(key.shape[1], device=key.device) <= self.positions[:, None]
        return attend(query, key, value, visible, self.dropout)

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        if self.cache is not None and self.cache.is_updated.get(layer):
            stored = self.cache.cross_attention_cache.layers[layer]
            key, value = stored.keys.transpose(1, 2), stored.values.transpose(1, 2)
        else:
            key, value = project(self.states).unbind(2)
            if self.cache is not None:
                key, value = _extend_cache(self.cache.cross_attention_cache, layer, key, value)
                self.cache.is_updated[layer] = True
        return attend(query, key, value, self.mask, self.dropout)


def _extend_cache(cache: Any, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    key, value = cache.update(key.transpose(1, 2), value.transpose(1, 2), layer)
    return key.transpose(1, 2), value.transpose(1, 2)
