"""The live rows of a decode: next-token log-probabilities for groups of sources that must agree."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.backbones.base import Backbone, Sources
from hf_runmt.model.constraints import Agreement, agree, keep_only
from hf_runmt.model.products import bucket

BLOCK = 32  # The number of columns is a multiple of this, for `best`.


class Groups:
    """Each group writes one output, from one or more consecutive source rows.

    Searches see only the tokens that some row may write, numbered as columns. `columns` gives their ids.

    Attributes:
        limits: [groups], the most tokens before `</s>`.
        eos: The column of `</s>`.
    """

    def __init__(
        self,
        backbone: Backbone,
        sources: Sources,
        sizes: Tensor,
        limits: Tensor,
        beams: int,
        agreement: Agreement,
        masked: bool | None,
    ) -> None:
        self.limits, self.beams, self.steps = limits, beams, int(limits.max()) + 1
        self.most_sources, self._agreement, self._time = int(sizes.max()), agreement, 0
        self._arrange(sizes)
        allowed = backbone.allowed(sources, masked)
        if self.most_sources > 1:
            allowed = allowed[self._rows].any(1)[self._group_of_row]
        columns = allowed.view(torch.uint8).amax(0).nonzero().squeeze(1)
        self.eos = int((columns == backbone.vocabulary.eos_id).nonzero())
        padding = (0, bucket(-(-len(columns) // BLOCK) * BLOCK) - len(columns))
        self.columns = F.pad(columns, padding)
        allowed = F.pad(allowed.index_select(1, columns), padding)
        self._penalty = torch.where(allowed, 0.0, -math.inf)[:, None]
        self._decoder = backbone.start(sources, beams, self.steps, self.columns)

    def __len__(self) -> int:
        return len(self.limits)

    def _arrange(self, sizes: Tensor) -> None:
        self._sizes = sizes
        self._group_of_row = torch.repeat_interleave(sizes)
        # [groups, most sources]: a smaller group repeats its last row.
        within = torch.arange(self.most_sources, device=sizes.device).minimum(sizes[:, None] - 1)
        self._rows = (sizes.cumsum(0) - sizes)[:, None] + within
        self._runs = list(
            zip(*(part.tolist() for part in sizes.unique_consecutive(return_counts=True)), strict=True)
        )
        self._shortest = int(self.limits.min())

    def step(self, chosen: Tensor | None) -> Tensor:
        """Log-probabilities [groups, beams, columns] after the `chosen` columns [groups, beams]."""
        tokens = None if chosen is None else self.columns[chosen][self._group_of_row]
        self._by_source = self._decoder.step(tokens).float().add_(self._penalty).log_softmax(-1)
        scores = self._by_source if self.most_sources == 1 else self._agreed()
        if self._time == 0:
            scores[..., self.eos] = -math.inf
        if self._time >= self._shortest:
            keep_only(scores, (self.limits <= self._time).nonzero().squeeze(1), self.eos)
        self._time += 1
        return scores

    def _agreed(self) -> Tensor:
        parts = self._by_source.split([size * count for size, count in self._runs])
        return torch.cat(
            [
                part
                if size == 1
                else agree(part.unflatten(0, (count, size)).transpose(1, 2), self._agreement)
                for part, (size, count) in zip(parts, self._runs, strict=True)
            ]
        )

    def source_scores(self, parents: Tensor, chosen: Tensor) -> Tensor:
        """[groups, choices, most sources]: the last step's log-probabilities under each source alone."""
        return self._by_source[self._rows[:, None], parents[..., None], chosen[..., None]]

    def select(self, keep: Tensor | None, parents: Tensor | None = None) -> None:
        """Keep the groups where `keep` is true, and continue their beams from `parents` [kept, beams]."""
        rows = None
        if keep is not None:
            rows = keep[self._group_of_row].nonzero().squeeze(1)
            self.limits, self._penalty = self.limits[keep], self._penalty.index_select(0, rows)
            self._arrange(self._sizes[keep])
        self._decoder.select(rows, None if parents is None else parents[self._group_of_row])
