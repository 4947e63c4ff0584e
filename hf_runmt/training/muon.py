"""Muon (Jordan et al. 2024) for the layers' matrices, and AdamW for the other weights."""

import collections
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95  # This and the polynomial are Jordan et al.'s.
# An odd polynomial that is steep at 0. Five applications take every singular value to about 1.
POLYNOMIAL, APPLICATIONS = (3.4445, -4.775, 2.0315), 5
ADAM_SIZE = 0.2  # The root mean square of AdamW's updates, so that one learning rate suits both.


def orthogonalized(matrices: Tensor) -> Tensor:
    """Bring the singular values of wide `matrices` [count, rows, columns] near to 1, by Newton-Schulz."""
    linear, cubic, quintic = POLYNOMIAL
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(APPLICATIONS):
        square = matrices @ matrices.mT
        factor = torch.baddbmm(square, square, square, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


class Muon(torch.optim.AdamW):
    """AdamW with the given `options`, except that linear layers get updates orthogonalised in dtype `kind`.

    Torch's own Muon takes matrices only, and always multiplies in bf16, which most CPUs emulate.
    """

    def __init__(self, model: nn.Module, kind: torch.dtype, **options: Any) -> None:
        matrices = {module.weight for module in model.modules() if isinstance(module, nn.Linear)}
        matrices.discard(model.get_input_embeddings().weight)  # type: ignore[operator]
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if weight in matrices]},
            {"params": [weight for weight in weights if weight not in matrices and weight.ndim > 1]},
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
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
        super().step()
