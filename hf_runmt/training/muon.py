"""Muon (Jordan et al. 2024) for the layers' matrices, and AdamW for the other weights."""

import collections
from collections.abc import Callable
from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

MOMENTUM = 0.85  # At Jordan et al.'s 0.95, models of our sizes learned more slowly.
# The terms in x, x^3 and x^5. One after another, these take any singular value from 0.012 to 1 to about 1.
POLYNOMIALS = (6.9, -19.3, 13.9), (3.7, -3.3, 0.8), (2.5, -1.9, 0.45)
ADAM_SIZE = 0.2  # The root mean square of AdamW's updates, so that one learning rate suits both.
EMBEDDING_RATE = 2  # times the learning rate, where tokens share parts


def orthogonalized(matrices: Tensor) -> Tensor:
    """Bring the singular values of wide `matrices` [count, rows, columns] near to 1, by Newton-Schulz."""
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for done, (linear, cubic, quintic) in enumerate(POLYNOMIALS):
        square = matrices @ matrices.mT
        if not done:  # The square's norm is a closer bound on the largest one. 2% more allows for rounding.
            bound = 1.02 * torch.linalg.matrix_norm(square, keepdim=True).clamp(min=1e-7)
            matrices, square = matrices / bound.sqrt(), square / bound
        factor = torch.baddbmm(square, square, square, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


def _multiplier(matrix: sparse.sparray, like: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that gives `matrix @ dense`, for tensors `like` this one."""
    rows = sparse.csr_array(matrix)
    columns, starts = (torch.tensor(each, device=like.device) for each in (rows.indices, rows.indptr[:-1]))
    values = like.new_tensor(rows.data)
    return lambda dense: F.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values)


class Muon(torch.optim.AdamW):
    """AdamW with the given `options`, except that linear layers get updates orthogonalised in dtype `kind`.

    Given `parts` [tokens, parts], it trains each embedding as a vector of its own plus those of its parts.
    Each part's update goes straight into the tokens that have it, so the model keeps its plain table.

    Torch's own Muon takes matrices only, and always multiplies in bf16, which most CPUs emulate.
    """

    def __init__(
        self, model: Any, kind: torch.dtype, parts: sparse.csr_array | None = None, **options: Any
    ) -> None:
        matrices = {module.weight for module in model.modules() if isinstance(module, nn.Linear)}
        matrices.discard(table := model.get_input_embeddings().weight)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if weight in matrices]},
            {"params": [weight for weight in weights if weight not in matrices and weight.ndim > 1]},
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self._sharing = None
        if parts is not None and table.requires_grad:
            moves = table.new_zeros(parts.shape[1], table.shape[1])
            self._sharing = table, moves, _multiplier(parts.T, table), _multiplier(parts, table)
            groups[1]["params"] = [weight for weight in groups[1]["params"] if weight is not table]
            groups += [{"params": [table], "lr": EMBEDDING_RATE * options["lr"]}, {"params": [moves]}]
        super().__init__(groups, **options)
        self._kind = kind
        self._step_supports_amp_scaling = False  # fp16's scaler must then skip a bad step by itself.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        by_shape = collections.defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))  # AdamW loads a step.
            ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            weight.grad = None  # so that AdamW passes it by
            wide = (weight, ahead) if len(weight) <= weight.shape[1] else (weight.T, ahead.T)
            by_shape[wide[0].shape].append((wide[0], wide[1].to(self._kind)))
        for shape, pairs in by_shape.items():
            weights, directions = zip(*pairs, strict=True)
            for weight, update in zip(weights, orthogonalized(torch.stack(directions)), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"] * ADAM_SIZE * shape[1] ** 0.5)
        if self._sharing is None or self._sharing[0].grad is None:
            super().step()
            return
        table, moves, to_parts, to_tokens = self._sharing
        moves.zero_().grad = to_parts(table.grad)
        super().step()
        table += to_tokens(moves)
