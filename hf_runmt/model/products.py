"""Matrix products, through whichever of torch's CPU libraries is quicker on this processor."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Torch's default, MKL, leaves AVX-512 unused on AMD processors. oneDNN does the same fp32 sums twice as fast.
PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
)
SMALLEST_WORK = 2**20  # Below this many multiplications, oneDNN's overhead outweighs its speed.
# Decoding meets many shapes, and for smaller weights their kernels cost more memory than they save time.
SMALLEST_DECODED = 2**17


def bucket(count: int) -> int:
    """The next of a few sizes. oneDNN compiles and keeps a kernel for each shape that it meets."""
    step = 1 << max(3, count.bit_length() - 5)
    return count if count < step else -(-count // step) * step


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    return (
        PREFER_ONEDNN
        and left.is_cpu
        and left.dtype == right.dtype == torch.float32
        and left.numel() * len(right) >= SMALLEST_WORK
        and not torch.is_autocast_enabled("cpu")
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias` for matrices, with no gradient."""
    if _suits_onednn(left, right):
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return F.linear(left, right, bias)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`. oneDNN copies a transposed first operand, so the narrower one goes first."""
    return product(left.T, right.T) if left.shape[1] <= right.shape[1] else product(right.T, left.T).T


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(states, weight)
        return product(states, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        (states, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        return product(grad, weight.T), outer_sum(grad, states), grad.sum(0)


def linear(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`."""
    if not _suits_onednn(states, weight) or (
        not torch.is_grad_enabled() and weight.numel() < SMALLEST_DECODED
    ):
        return F.linear(states, weight, bias)
    flat = states.reshape(-1, states.shape[-1])
    multiply = _Linear.apply if torch.is_grad_enabled() else product
    if extra := bucket(len(flat)) - len(flat):
        result = multiply(F.pad(flat, (0, 0, 0, extra)), weight, bias)[:-extra]
    else:
        result = multiply(flat, weight, bias)
    return result.view(*states.shape[:-1], -1)


class Linear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        return linear(states, self.weight, self.bias)
