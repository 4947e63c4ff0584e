"""Attention, over packed or padded sentences.

Layers treat their input as a flat list of tokens. A `Context` knows which sentence each token
belongs to, and holds any cache, so the same layers serve training, `generate` and the engine.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from .products import bucket, working_type

Projection = Callable[[Tensor], Tensor]


def attention_type(tensor: Tensor) -> torch.dtype:
    """The dtype for attention: autocast's, except on a CPU, whose kernel is far slower below fp32."""
    return torch.float32 if tensor.is_cpu and torch.is_autocast_enabled("cpu") else working_type(tensor)


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float = 0.0, causal: bool = False
) -> Tensor:
    """Multi-head attention, from inputs [rows, length, heads, head width] to [rows, length, width]."""
    kind = attention_type(query)
    query, key, value = (part.transpose(1, 2).to(kind) for part in (query, key, value))
    with contextlib.nullcontext() if kind == working_type(query) else torch.autocast("cpu", enabled=False):
        mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


class Context(Protocol):
    """What a layer calls to attend, without knowing how its sentences are laid out."""

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        """Self-attention, from [tokens, 3, heads, head width] to [tokens, width]."""

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        """The same for `query` [tokens, heads, head width], over the source's `project`ed states."""


class Packing:
    """Moves between padded blocks of sentences and one flat list of their real tokens.

    The list has `count` real tokens, and then a few spare ones that round its length and are never read.
    """

    def __init__(self, masks: Sequence[Tensor]) -> None:
        self.masks = masks
        self._sizes = [mask.numel() for mask in masks]
        real = torch.cat([mask.flatten() for mask in masks])
        places = real.nonzero().squeeze(1)
        self.count = len(places)
        spare = bucket(self.count) - self.count
        self._real = F.pad(places, (0, spare)) if spare or self.count < len(real) else None
        # Padding repeats the token before it: a gather is cheaper than clearing and scattering.
        self._nearest = (real.cumsum(0) - 1).clamp_(min=0)

    def pack(self, blocks: Sequence[Tensor]) -> Tensor:
        flat = [block.flatten(0, 1) for block in blocks]
        tokens = flat[0] if len(flat) == 1 else torch.cat(flat)
        return tokens if self._real is None else tokens.index_select(0, self._real)

    def pad(self, tokens: Tensor) -> list[Tensor]:
        padded = tokens if self._real is None else tokens.index_select(0, self._nearest)
        parts = padded.split(self._sizes) if len(self._sizes) > 1 else [padded]
        return [part.unflatten(0, mask.shape) for part, mask in zip(parts, self.masks, strict=True)]


class PackedContext:
    """Attention over packed sentences, which are padded only for it. Given a source, it is causal."""

    def __init__(self, packing: Packing, dropout: float, source: tuple[Tensor, Packing] | None = None):
        self.packing, self.dropout, self.source = packing, dropout, source

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        causal = self.source is not None  # Targets are padded on the right, so they need no other mask.
        mixed = []
        for block, mask in zip(self.packing.pad(qkv), self.packing.masks, strict=True):
            query, key, value = block.unbind(2)
            visible = None if causal else mask[:, None, None]
            mixed.append(attend(query, key, value, visible, self.dropout, causal))
        return self.packing.pack(mixed)

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        assert self.source is not None
        states, packing = self.source
        queries, sources, mixed = self.packing.pad(query), packing.pad(project(states)), []
        for block, source, mask in zip(queries, sources, packing.masks, strict=True):
            key, value = source.unbind(2)
            mixed.append(attend(block, key, value, mask[:, None, None], self.dropout))
        return self.packing.pack(mixed)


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
