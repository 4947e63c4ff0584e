"""Weighted, label-smoothed cross-entropy that never holds a whole batch of logits."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .products import PRODUCTS, outer_sum, rows_to_multiply, working_type

IGNORED = -100  # the label of a position that predicts nothing
GUIDANCE, UNEXPLAINED = 0.5, 0.02  # That loss's weight, and a token's chance with no partner. Not tuned.


def _sliced(
    states: Tensor, matrix: Tensor, bias: Tensor, even: Tensor, *by_token: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each token's loss, and the gradients of their weighted sum by `states`, `matrix` and `bias`.

    `by_token` are the labels, smoothing and weights. Smoothing is spread over the columns in shares `even`.
    The gradient of a slice of logits is known as soon as the slice is, so it is taken at once and
    the slice is dropped.
    """
    count, kind, product = len(states), working_type(states), PRODUCTS.get().untracked
    spare = rows_to_multiply(count, states) - count
    states = F.pad(states, (0, 0, 0, spare))
    labels, smoothing, weights = (F.pad(each, (0, spare)) for each in by_token)
    with torch.autocast(states.device.type, enabled=False):  # Smoothing needs only the mean logit.
        mean_row, pulls = even @ matrix.float(), -smoothing * weights
        losses = -smoothing * (states.float() @ mean_row + even @ bias.float())
        d_states, d_bias = pulls.outer(mean_row), even * pulls.sum()
        d_matrix = (pulls @ states.float()).outer(even).T  # laid out as `outer_sum` returns it
    logits_at_once = 2**21 if states.is_cpu else 2**27  # to fit a CPU's cache, or a GPU
    rows = 256 * max(1, logits_at_once // len(matrix) // 256)
    matrix, bias = matrix.to(kind), bias.to(kind)
    # fp16's loss scale arrives only in `backward`, too late to keep these products from underflowing.
    boost = 256 / weights.sum().clamp(min=1e-20) if kind == torch.float16 else weights.new_ones(())
    for start in range(0, len(states), rows):
        at = slice(start, start + rows)
        label, share, weight = labels[at, None], 1 - smoothing[at, None], weights[at, None]
        logits = product(states[at], matrix, bias)
        errors = logits.softmax(-1, dtype=kind)
        log_total = logits.amax(-1).float() - errors.amax(-1).float().log()
        losses[at] += log_total - (share * logits.gather(1, label)).squeeze(1)
        at_label = torch.arange(len(label), device=label.device)[:, None], label
        errors[at_label] = (errors[at_label] - share).to(kind)
        d_states[at] += product(errors, matrix.T) * weight
        d_matrix.addcdiv_(outer_sum(errors, states[at] * (weight * boost)), boost)
        d_bias.addcdiv_((weights[at] * boost).to(kind) @ errors, boost)
    return losses[:count], d_states[:count], d_matrix, d_bias


def _add_rows(total: Tensor, rows: Tensor, values: Tensor) -> None:
    """`index_add_` for distinct `rows`, in a fraction of its time on a CPU."""
    total.index_copy_(0, rows, total.index_select(0, rows).add_(values))


class _Projected(torch.autograd.Function):
    """`projected_cross_entropy`. Its parts share one gradient for the matrix, which is the largest tensor."""

    @staticmethod
    def forward(ctx: Any, parts: Sequence[Sequence[Tensor]], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        states, matrix, bias, labels, smoothing, weights = inputs
        if parts:
            totals = tuple(map(torch.zeros_like, (weights, states, matrix, bias)))
        else:
            even = weights.new_full(bias.shape, 1 / len(bias))
            totals = _sliced(states, matrix, bias, even, labels, smoothing, weights)
        for rows, columns, offsets in parts:
            places, sure = labels.new_empty(len(matrix)), offsets == 0
            places[columns] = torch.arange(len(columns), device=columns.device)
            factors = states.index_select(0, rows), matrix.index_select(0, columns), bias[columns] + offsets
            found = _sliced(*factors, sure / sure.sum(), places[labels[rows]], smoothing[rows], weights[rows])
            for total, at, values in zip(totals, (rows, rows, columns, columns), found, strict=True):
                _add_rows(total, at, values)
        losses, d_states, d_matrix, d_bias = totals
        ctx.save_for_backward(d_states, d_matrix, d_bias)
        ctx.mark_non_differentiable(losses)
        return (losses * weights).sum(), losses

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(saved * grads[0] for saved in ctx.saved_tensors), None, None, None


def projected_cross_entropy(
    states: Tensor,
    matrix: Tensor,
    bias: Tensor,
    labels: Tensor,
    smoothing: Tensor,
    weights: Tensor,
    parts: Sequence[Sequence[Tensor]] = (),
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the tokens' losses under logits `states @ matrix.T + bias`, and each loss.

    `states` is [tokens, width]; `labels`, `smoothing` and `weights` are [tokens]. Any `parts` share out the
    tokens. They come from a `Sampler`. Smoothing then goes only to columns that were sure to be drawn.
    """
    return _Projected.apply(parts, states, matrix, bias, labels, smoothing, weights)


def guidance_loss(
    queries: Tensor, keys: Tensor, visible: Tensor, partners: Tensor, weights: Tensor
) -> Tensor:
    """How badly the source tokens that one head attends to explain the target's, as a weighted sum.

    `queries` and `weights` start with [rows, target length], `keys` and `visible` with [rows, source length],
    and `partners` is [rows, target length, source length].
    """
    scores = (queries @ keys.mT).float() * queries.shape[-1] ** -0.5
    attention = scores.masked_fill(~visible[:, None], -math.inf).softmax(-1)
    return -GUIDANCE * (((attention * partners).sum(-1) + UNEXPLAINED).log() * weights).sum()
