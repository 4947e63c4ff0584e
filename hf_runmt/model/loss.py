"""Weighted, label-smoothed cross-entropy that never holds a whole batch of logits."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .products import bucket, outer_sum, product

IGNORED = -100  # the label of a position that predicts nothing


class _Projected(torch.autograd.Function):
    """Per token, logsumexp(z) - confidence * z[label] for logits z, and the weighted sum of those.

    The gradient of a slice of logits is known as soon as the slice is, so it is taken at once and
    the slice is dropped.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        matrix: Tensor,
        bias: Tensor,
        labels: Tensor,
        confidence: Tensor,
        weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        logits_at_once = 2**21 if states.device.type == "cpu" else 2**27  # A CPU's cache; a GPU's memory.
        rows = 256 * max(1, logits_at_once // len(matrix) // 256)
        losses = torch.empty_like(weights)
        d_states, d_bias = torch.empty_like(states), torch.zeros_like(bias)
        d_matrix = matrix.new_zeros(matrix.shape[::-1]).T  # laid out as `outer_sum` returns it
        for start in range(0, len(states), rows):
            at = slice(start, start + rows)
            label, share, weight = labels[at, None], confidence[at, None], weights[at, None]
            logits = product(states[at], matrix, bias).float()
            errors = logits.softmax(-1)
            log_total = logits.amax(-1) - errors.amax(-1).log()
            losses[at] = log_total - (share * logits.gather(1, label)).squeeze(1)
            errors.scatter_add_(1, label, -share)
            d_states[at] = product(errors, matrix.T) * weight
            d_matrix += outer_sum(errors, states[at] * weight)
            d_bias += weights[at] @ errors
        ctx.save_for_backward(d_states, d_matrix, d_bias)
        ctx.mark_non_differentiable(losses)
        return (losses * weights).sum(), losses

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * grads[0] for saved in ctx.saved_tensors), None, None, None


def projected_cross_entropy(
    states: Tensor, matrix: Tensor, bias: Tensor, labels: Tensor, smoothing: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted sum of the tokens' losses under logits `states @ matrix.T + bias`, and each loss.

    `states` is [tokens, width]; `labels`, `smoothing` and `weights` are [tokens].
    """
    count = len(states)
    spare = bucket(count) - count
    padded = [F.pad(values, (0, spare)) for values in (labels, 1 - smoothing, weights)]
    total, losses = _Projected.apply(F.pad(states, (0, 0, 0, spare)), matrix, bias, *padded)
    # Smoothing needs only the mean logit, which is linear in the states.
    uniform = smoothing * ((states * matrix.mean(0)).sum(-1) + bias.mean())
    return total - (uniform * weights).sum(), losses[:count] - uniform.detach()
