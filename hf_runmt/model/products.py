"""How the model multiplies matrices: by plain torch, unless its caller puts something quicker in place."""

from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Products:
    """The model's two kinds of matrix product. Both give `left @ right.T + bias`."""

    untracked = staticmethod(F.linear)  # for matrices, where no gradient is needed
    linear = staticmethod(F.linear)
    any_shape = True  # whether a CPU's fp32 products need no new kernel for each shape


PRODUCTS = ContextVar("products", default=Products())  # noqa: B039


class Linear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        return PRODUCTS.get().linear(states, self.weight, self.bias)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`. A CPU copies a transposed first operand, so the narrower one goes first."""
    product = PRODUCTS.get().untracked
    return product(left.T, right.T) if left.shape[1] <= right.shape[1] else product(right.T, left.T).T


def bucket(count: int) -> int:
    """Round `count` up to one of a few sizes. A CPU keeps half a megabyte of kernels for each shape."""
    octave = 1 << count.bit_length() >> 1  # the largest power of 2 in it
    step = max(1, octave // 8 if count > 512 else octave // 4 if count >= 32 else min(octave, 8))
    return -(-count // step) * step


def rows_to_multiply(count: int, like: Tensor) -> int:
    """How many rows to pad `count` to, in products with tensors `like` this one."""
    plain = like.is_cpu and working_type(like) == torch.float32 and PRODUCTS.get().any_shape
    return count if plain else bucket(count)


def working_type(tensor: Tensor) -> torch.dtype:
    """The type in which products with `tensor` are taken: autocast's, or else its own."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype
