"""Quicker matrix products on a CPU, through oneDNN. They are private calls of torch, so the engine and the
trainers add them, and no checkpoint carries them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.model.products import PRODUCTS, Products, outer_sum, rows_to_multiply, working_type

_PROCESSOR: Any = getattr(torch.cpu, "get_capabilities", dict)()  # Not every supported torch has it.
_ONEDNN_AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
# Torch's default, MKL, leaves AVX-512 unused on AMD processors. oneDNN does the same fp32 sums twice as fast.
PREFER_ONEDNN = _ONEDNN_AVX512 and "AMD" in _PROCESSOR.get("cpu_name", "")
# Intel's AVX-512 instruction for bf16 is no quicker than fp32, so there it takes AMX.
FAST_BF16 = bool(
    (PREFER_ONEDNN and _PROCESSOR.get("avx512_bf16")) or (_ONEDNN_AVX512 and _PROCESSOR.get("amx_bf16"))
)
SMALLEST_WORK = 2**20  # Below this many multiplications, oneDNN's overhead outweighs its speed.


@contextlib.contextmanager
def fast_products(fixed_weights: bool = False) -> Iterator[None]:
    """In here, our model multiplies by this module. `fixed_weights` promises that no weight changes."""
    products: Any = Products()
    products.untracked, products.linear = product, linear
    # Decoding keeps to padded shapes, in which a line's rounding depends less on the others in its batch.
    products.any_shape = not (PREFER_ONEDNN or fixed_weights)
    if fixed_weights:
        laid_out = functools.cache(FixedLinear)
        products.linear = lambda states, weight, bias: laid_out(weight, bias)(states)
    token = PRODUCTS.set(products)
    try:
        yield
    finally:
        PRODUCTS.reset(token)


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    large = left.numel() * len(right) >= SMALLEST_WORK
    return PREFER_ONEDNN and left.is_cpu and large and working_type(left) == right.dtype == torch.float32


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias` for matrices, with no gradient."""
    if _suits_onednn(left, right):
        return _onednn(left, right, bias)
    return F.linear(left, right, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(states, weight)
        return product(states, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        (states, weight), grad = ctx.saved_tensors, grads[0].reshape(-1, grads[0].shape[-1]).contiguous()
        return product(grad, weight.T).view_as(states), outer_sum(grad, states.flatten(0, -2)), grad.sum(0)


def _bucketed(multiply: Callable[..., Tensor], states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = states.numel() // states.shape[-1]
    if not states.is_cpu or not (extra := rows_to_multiply(rows, states) - rows):
        return multiply(states, weight, bias)
    padded = F.pad(states.reshape(rows, -1), (0, 0, 0, extra))
    return multiply(padded, weight, bias)[:rows].view(*states.shape[:-1], -1)


def linear(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The same result and gradients as `F.linear`."""
    if _suits_onednn(states, weight):
        return _bucketed(_Linear.apply, states, weight, bias)
    if working_type(states) == weight.dtype == torch.float32:
        return F.linear(states, weight, bias)
    return _bucketed(F.linear, states, weight, bias)  # On a CPU, other types go to oneDNN too.


class FixedLinear:
    """`linear` with no gradient, by weights that are converted and laid out for their products once."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._kind = kind = working_type(weight)
        self._weight, self._bias = weight.detach().to(kind), bias.detach().to(kind)
        self._multiply: Callable[..., Tensor] = F.linear
        quicker = kind == torch.float32 or (kind == torch.bfloat16 and FAST_BF16)
        if PREFER_ONEDNN and weight.is_cpu and quicker:
            self._weight, self._multiply = torch.ops.mkldnn._reorder_linear_weight(self._weight, 64), _onednn

    def __call__(self, states: Tensor) -> Tensor:
        return _bucketed(self._multiply, states.to(self._kind), self._weight, self._bias)
