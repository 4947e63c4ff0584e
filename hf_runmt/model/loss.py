"""Weighted, label-smoothed cross-entropy that never holds a whole batch of logits."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .products import PRODUCTS, bucket, outer_sum, working_type

IGNORED = -100  # the label of a position that predicts nothing
FEWEST_DRAWN = 512  # tokens in a sampled softmax. Fewer save little time, and slowed learning.
GUIDANCE, UNEXPLAINED = 0.5, 0.02  # That loss's weight, and a token's chance with no partner. Not tuned.


class _Projected(torch.autograd.Function):
    """Per token, logsumexp(z) - confidence * z[label] for logits z, and the weighted sum of those.

    The gradient of a slice of logits is known as soon as the slice is, so it is taken at once and
    the slice is dropped.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        states, matrix, bias, labels, confidence, weights = inputs
        logits_at_once = 2**21 if states.device.type == "cpu" else 2**27  # to fit a CPU's cache, or a GPU
        rows = 256 * max(1, logits_at_once // len(matrix) // 256)
        losses = torch.empty_like(weights)
        d_states, d_bias = torch.empty_like(states), torch.zeros_like(bias)
        d_matrix = matrix.new_zeros(matrix.shape[::-1]).T  # laid out as `outer_sum` returns it
        kind, product = working_type(states), PRODUCTS.get().untracked
        matrix, bias = matrix.to(kind), bias.to(kind)
        # fp16's loss scale arrives only in `backward`, too late to keep these products from underflowing.
        boost = (256 / weights.sum().clamp(min=1e-20)) if kind == torch.float16 else 1
        for start in range(0, len(states), rows):
            at = slice(start, start + rows)
            label, share, weight = labels[at, None], confidence[at, None], weights[at, None]
            logits = product(states[at], matrix, bias)
            errors = logits.softmax(-1, dtype=kind)
            log_total = logits.amax(-1).float() - errors.amax(-1).float().log()
            losses[at] = log_total - (share * logits.gather(1, label)).squeeze(1)
            at_label = torch.arange(len(label), device=label.device)[:, None], label
            errors[at_label] = (errors[at_label] - share).to(kind)
            d_states[at] = product(errors, matrix.T) * weight
            d_matrix += outer_sum(errors, states[at] * (weight * boost))
            d_bias += (weights[at] * boost).to(kind) @ errors
        if kind == torch.float16:
            d_matrix, d_bias = d_matrix / boost, d_bias / boost
        ctx.save_for_backward(d_states, d_matrix, d_bias)
        ctx.mark_non_differentiable(losses)
        return (losses * weights).sum(), losses

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grads[0] for saved in ctx.saved_tensors), None, None, None


def sample_columns(likely: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The `likely` tokens and a `share` of the others, and what to add to each one's logit.

    A sampled token stands for those left out, so the sum of the logits' exponentials is unbiased.
    """
    kept, others = likely.nonzero().squeeze(1), (~likely).nonzero().squeeze(1)
    count = bucket(len(kept) + max(FEWEST_DRAWN, math.ceil(share * len(others)))) - len(kept)
    drawn = others[torch.randperm(len(others))[:count]]
    offsets = torch.zeros(len(kept) + len(drawn))
    offsets[len(kept) :] = math.log(max(1, len(others)) / max(1, len(drawn)))
    return torch.cat([kept, drawn]), offsets


def _bucketed(states: Tensor, matrix: Tensor, bias: Tensor, *by_token: Tensor) -> tuple[Tensor, Tensor]:
    """`_Projected`, with the tokens padded to one of a few counts."""
    spare = bucket(len(states)) - len(states)
    padded = [F.pad(values, (0, spare)) for values in by_token]
    total, losses = _Projected.apply(F.pad(states, (0, 0, 0, spare)), matrix, bias, *padded)
    return total, losses[: len(states)]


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
    tokens. Each is its rows and the result of `sample_columns`, which must hold their labels.
    """
    if parts:
        total, losses = weights.new_zeros(()), torch.empty_like(weights)
    else:
        total, losses = _bucketed(states, matrix, bias, labels, 1 - smoothing, weights)
    for rows, columns, offsets in parts:
        places = labels.new_empty(len(matrix))
        places[columns] = torch.arange(len(columns), device=columns.device)
        factors = states.index_select(0, rows), matrix.index_select(0, columns)
        by_token = places[labels[rows]], 1 - smoothing[rows], weights[rows]
        part, losses[rows] = _bucketed(*factors, bias.index_select(0, columns) + offsets, *by_token)
        total = total + part
    # Smoothing needs only the mean logit, which is linear in the states.
    uniform = smoothing * ((states.float() * matrix.mean(0)).sum(-1) + bias.mean())
    return total - (uniform * weights).sum(), losses - uniform.detach()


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
