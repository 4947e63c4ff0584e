"""Lays out a flat list of tokens for attention, with several short sentences to a row.

Every other layer then sees no padding, and attention sees few shapes, whatever the sentences' lengths.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .products import rows_to_multiply

HIDDEN = -1e4  # added to the score of a token that must not be seen. It fits in fp16.
SHORTEST_ROW, ROW_STEP = 32, 16  # tokens. Shorter rows are no quicker.


class _Moved(torch.autograd.Function):
    """Picks rows by `index`. Their gradients go back by `inverse`, which is far quicker than adding them up.

    That is exact because the only rows picked twice, or not at all, are spare ones that have no gradient.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        return grads[0].index_select(0, ctx.inverse), None, None


class Packing:
    """Where the tokens of some sentences lie in a grid of `shape`, given the slot at which each `starts`.

    The flat list has `count` real tokens, and then spare ones up to `size`. The grid's last slot is empty.
    """

    def __init__(self, lengths: Tensor, starts: Tensor, shape: tuple[int, int], like: Tensor) -> None:
        self.count, self.shape = int(lengths.sum()), shape
        self.size, last = rows_to_multiply(self.count + 1, like), shape[0] * shape[1] - 1
        owners, real = torch.repeat_interleave(lengths), torch.arange(self.count)
        slots = torch.full((self.size,), last)
        slots[: self.count] = taken = real + (starts - lengths.cumsum(0) + lengths)[owners]
        tokens = torch.full((last + 1,), self.count).index_copy_(0, taken, real)
        sentences = torch.full((last + 1,), -1).index_copy_(0, taken, owners)
        self._slots, self._tokens, self._sentences = (
            each.to(like.device, non_blocking=True)
            for each in (slots, tokens.view(shape), sentences.view(shape))
        )
        self._indices: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    @classmethod
    def of(cls, sides: Sequence[Tensor], like: Tensor) -> list["Packing"]:
        """A packing for each side's sentence lengths. A source and its target get the same row.

        It suits tensors `like` the given one, in their device and type.
        """
        lengths = torch.stack(list(sides)).cpu()
        width = max(SHORTEST_ROW, (int(lengths.max()) // ROW_STEP + 1) * ROW_STEP)
        pairs = list(zip(lengths[0].tolist(), lengths[-1].tolist(), strict=True))
        starts, used, first_open = [(0, 0)] * len(pairs), [(0, 0)], 0
        shortest = min(map(min, pairs))
        for at in lengths.sum(0).argsort(descending=True, stable=True).tolist():  # first fit, longest first
            (source, target), row = pairs[at], first_open
            while used[row][0] + source >= width or used[row][1] + target >= width:
                first_open += row == first_open and max(used[row]) + shortest >= width
                row += 1
                if row == len(used):
                    used.append((0, 0))
            starts[at] = row * width + used[row][0], row * width + used[row][1]
            used[row] = used[row][0] + source, used[row][1] + target
        shape, by_side = (rows_to_multiply(len(used), like), width), torch.tensor(starts).T
        return [cls(each, start, shape, like) for each, start in zip(lengths, by_side, strict=False)]

    def mask(self, keys: "Packing", kind: torch.dtype, causal: bool = False) -> Tensor:
        """What to add to the scores [rows, 1, length, length], so that a token sees only its own sentence."""
        visible = self._sentences[:, None, :, None] == keys._sentences[:, None, None]
        visible = visible.tril() if causal else visible
        return (~visible).view(torch.uint8).to(kind).mul_(HIDDEN)

    def _index(self, parts: int, heads: int) -> tuple[Tensor, Tensor]:
        """The numbers of the heads' vectors, from [tokens, parts, heads] to the grid's order, and back."""
        if (parts, heads) not in self._indices:
            (rows, width), slots = self.shape, self._slots[:, None, None]
            part, head = (torch.arange(count, device=slots.device) for count in (parts, heads))
            there = (self._tokens[:, None] * parts + part[:, None, None, None]) * heads + head[:, None]
            back = ((part[:, None] * rows + slots // width) * heads + head) * width + slots % width
            self._indices[parts, heads] = there.flatten(), back.flatten()
        return self._indices[parts, heads]

    def to_rows(self, tokens: Tensor) -> Tensor:
        """From [tokens, parts, heads, head width] to [parts, rows, heads, length, head width]."""
        _, parts, heads, inner = tokens.shape
        moved = _Moved.apply(tokens.reshape(-1, inner), *self._index(parts, heads))
        return moved.view(parts, self.shape[0], heads, self.shape[1], inner)

    def to_tokens(self, rows: Tensor) -> Tensor:
        """From [rows, heads, length, head width] to [tokens, width]."""
        there, back = self._index(1, rows.shape[1])
        return _Moved.apply(rows.reshape(-1, rows.shape[-1]), back, there).view(self.size, -1)


def unpacked(tokens: Tensor, mask: Tensor) -> Tensor:
    """A flat list of tokens as the padded sentences of `mask`. Padding repeats the token before it."""
    nearest = (mask.flatten().cumsum(0) - 1).clamp_(min=0)
    return tokens.index_select(0, nearest).unflatten(0, mask.shape)
