"""One-token steps of our own model, over a cache that is allocated once."""

from typing import Any

import torch
from torch import Tensor, nn

from hf_runmt.backbones import graphs
from hf_runmt.model.attention import Projection, attend
from hf_runmt.model.modeling_runmt import Tokens
from hf_runmt.model.products import linear, working_type


def _by_head(stored: Tensor) -> Tensor:
    return stored.permute(0, 3, 1, 2, 4)


class StaticDecoder:
    """A row's beams share its source and its cache. Each beam sees the slots that its ancestors wrote, so
    choosing beams moves only that mask.

    A step reads and writes tensors in place, and so can be replayed as a graph until rows are dropped.
    """

    def __init__(
        self, model: Any, source: Tokens, targets: Tensor, beams: int, steps: int, columns: Tensor
    ) -> None:
        rows, device, weight = len(targets), targets.device, model.embeddings.weight
        self._model, self._beams, self._targets = model, beams, targets[:, None].clone()
        self._matrix = nn.Parameter(weight.index_select(0, columns), requires_grad=False)
        self._bias = model.output_bias[columns]
        states, packing = model.run_packed([source])
        kind = torch.float32 if weight.is_cpu else working_type(weight)  # as `attend` works
        # For each layer, [rows, slots, keys and values, heads, head width], stored head by head.
        self._sources = [
            _by_head(
                packing.pad(layer.source_attention.project(states).to(kind))[0]
                .permute(0, 2, 3, 1, 4)
                .contiguous()
            )
            for layer in model.decoder.layers
        ]
        like, self._fixed = self._sources[0], graphs.usable(device)
        # A graph attends to every slot, and masks those that are not yet written.
        allocate = like.new_zeros if self._fixed else like.new_empty
        heads, width = like.shape[3:]
        self._caches = [_by_head(allocate(rows, 2, heads, steps * beams, width)) for _ in self._sources]
        self._real = like.new_zeros(source.mask.shape).masked_fill_(~source.mask, -torch.inf)[:, None, None]
        self._visible = like.new_full((rows, beams, steps * beams), -torch.inf)
        self._own = like.new_full((beams, beams), -torch.inf).fill_diagonal_(0)
        self._tokens = targets.new_full((rows, beams), model.config.decoder_start_token_id)
        self._position, self._slots = targets.new_zeros(1), torch.arange(beams, device=device)
        self._written = 0
        self._replayer = graphs.Replayer(self._logits) if self._fixed else None

    def step(self, tokens: Tensor | None) -> Tensor:
        if tokens is not None:
            self._tokens.copy_(tokens)
            self._position += 1
            self._slots += self._beams
        self._visible[..., self._written : self._written + self._beams] = self._own
        self._written += self._beams
        return (self._replayer or self._logits)()

    def _logits(self) -> Tensor:
        states = self._model.decoder(
            self._model.embeddings(self._tokens), self._position, self._targets, self
        )
        return linear(states, self._matrix, self._bias)

    def attend_self(self, layer: int, qkv: Tensor) -> Tensor:
        cache, read = self._caches[layer], None if self._fixed else self._written
        cache.index_copy_(1, self._slots, qkv[:, :, 1:].to(cache.dtype))
        key, value = cache[:, :read].unbind(2)
        return attend(qkv[:, :, 0], key, value, self._visible[:, None, :, :read])

    def attend_source(self, layer: int, query: Tensor, project: Projection) -> Tensor:
        key, value = self._sources[layer].unbind(2)
        return attend(query, key, value, self._real)

    def select(self, rows: Tensor | None, parents: Tensor | None) -> None:
        if rows is not None:
            moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero().squeeze(1)

            def kept(tensor: Tensor, used: int | None = None) -> Tensor:
                tensor[:, :used].index_copy_(0, moved, tensor[:, :used].index_select(0, rows[moved]))
                return tensor[: len(rows)]

            self._sources = list(map(kept, self._sources))
            self._caches = [kept(cache, self._written) for cache in self._caches]
            self._real, self._visible, self._targets, self._tokens = map(
                kept, (self._real, self._visible, self._targets, self._tokens)
            )
            if self._replayer:
                self._replayer.forget()
        if parents is not None:
            seen = self._visible[..., : self._written]
            seen.copy_(seen.gather(1, parents[..., None].expand_as(seen)))
