"""One-token steps of our own model, over a cache that is written in place."""

from typing import Any

import torch
from torch import Tensor

from hf_runmt.backbones.native import graphs
from hf_runmt.backbones.native.products import FixedLinear
from hf_runmt.model.attention import Projection, attend, attention_type
from hf_runmt.model.modeling_runmt import Tokens
from hf_runmt.model.packing import unpacked

ENCODED_AT_ONCE = 768  # tokens: a rule of thumb for what stays in a CPU's cache


class StaticDecoder:
    """Decodes a batch one token at a time. It is also the attention `Context` of the decoder's layers.

    A row's beams share its source and its cache. Each beam sees the slots that its ancestors wrote, so
    choosing beams moves only that mask. They all begin alike, so the first step has one beam and one slot.
    A step reads and writes tensors in place, and so can be replayed as a graph until rows are dropped.
    """

    def __init__(
        self, model: Any, source: Tokens, targets: Tensor, beams: int, steps: int, columns: Tensor
    ) -> None:
        rows, device, weight = len(targets), targets.device, model.embeddings.weight
        self._model, self._beams, self._targets = model, beams, targets[:, None].clone()
        self._output = FixedLinear(weight.index_select(0, columns), model.output_bias[columns])
        like = self._like = weight.new_empty(0, dtype=attention_type(weight))  # lends its dtype and device
        self._fixed, self._most_slots = graphs.usable(device), steps * beams
        self._sources = self._encode(source)
        # A graph needs all its slots at once. Otherwise most rows have finished before more are needed.
        slots = self._most_slots if self._fixed else min(steps, source.ids.shape[1]) * beams
        self._caches = [self._allocate(rows, slots) for _ in self._sources]
        self._padding = like.new_zeros(source.mask.shape).masked_fill(~source.mask, -torch.inf)[:, None, None]
        self._visible = like.new_full((rows, beams, steps * beams), -torch.inf)
        self._visible[..., 0] = 0
        self._new_slot_mask = like.new_full((beams, beams), -torch.inf).fill_diagonal_(0)
        self._tokens = targets.new_full((rows, 1), model.config.decoder_start_token_id)
        self._position, self._slots = targets.new_zeros(1), targets.new_zeros(1)
        self._written = 1
        self._replayer = graphs.Replayer() if self._fixed else None

    def _allocate(self, rows: int, slots: int) -> Tensor:
        """A new cache [rows, slots, keys and values, heads, head width], stored head by head."""
        config, make = self._model.config, self._like.new_zeros if self._fixed else self._like.new_empty
        heads = config.num_attention_heads
        return make(rows, 2, heads, slots, config.d_model // heads).permute(0, 3, 1, 2, 4)

    def _encode(self, source: Tokens) -> list[Tensor]:
        """Each layer's keys and values. A few rows at a time stay in the processor's cache."""
        (rows, length), layers = source.ids.shape, self._model.decoder.layers
        stored = [self._allocate(rows, length) for _ in layers]
        size = max(1, ENCODED_AT_ONCE // length) if source.ids.is_cpu else rows
        for at in (slice(start, start + size) for start in range(0, rows, size)):
            part = Tokens(source.ids[at], source.mask[at], source.positions, source.languages[at])
            states = self._model.run_packed([part])
            for layer, keys in zip(layers, stored, strict=True):
                keys[at] = unpacked(layer.source_attention.project(states), part.mask)
        return stored

    def _grow(self) -> None:
        for layer, old in enumerate(self._caches):
            self._caches[layer] = self._allocate(len(old), min(2 * old.shape[1], self._most_slots))
            self._caches[layer][:, : self._written] = old[:, : self._written]

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is None:
            return self._logits()
        if self._written == 1:
            self._tokens, self._slots = tokens.clone(), torch.arange(self._beams, device=tokens.device) + 1
        else:
            self._tokens.copy_(tokens)
            self._slots += self._beams
        self._position += 1
        if self._written + self._beams > self._caches[0].shape[1]:
            self._grow()
        self._visible[..., self._written : self._written + self._beams] = self._new_slot_mask
        self._written += self._beams
        return self._replayer(self._logits) if self._replayer else self._logits()

    def _logits(self) -> Tensor:
        embedded = self._model.embeddings(self._tokens)
        return self._output(self._model.decoder(embedded, self._position, self._targets, self))

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        cache, read = self._caches[layer], None if self._fixed else self._written
        cache.index_copy_(1, self._slots, qkv[:, :, 1:].to(cache.dtype))
        key, value = cache[:, :read].unbind(2)
        return attend(qkv[:, :, 0], key, value, self._visible[:, None, : qkv.shape[1], :read])

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        key, value = self._sources[layer].unbind(2)
        return attend(query, key, value, self._padding)

    def select(self, rows: Tensor | None, parents: Tensor | None) -> None:
        if rows is not None:
            moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero().squeeze(1)

            def kept(tensor: Tensor, used: int | None = None) -> Tensor:
                tensor[:, :used].index_copy_(0, moved, tensor[:, :used].index_select(0, rows[moved]))
                return tensor[: len(rows)]

            self._sources = list(map(kept, self._sources))
            self._caches = [kept(cache, self._written) for cache in self._caches]
            self._padding, self._visible = kept(self._padding), kept(self._visible)
            self._targets, self._tokens = kept(self._targets), kept(self._tokens)
            if self._replayer:
                self._replayer.forget()
        if parents is not None:
            seen = self._visible[..., : self._written]
            seen.copy_(seen.gather(1, parents[..., None].expand_as(seen)))
