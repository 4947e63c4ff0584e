"""The live rows of a decode: next-token log-probabilities for groups of sources that must agree."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.backbones.base import Backbone, Sources
from hf_runmt.model.constraints import Agreement, agree, keep_only
from hf_runmt.model.products import bucket

BLOCK = 32  # The number of columns is a multiple of this, for `best`.
# Steps between looks at which groups have finished, and the fewest groups worth dropping. Rules of thumb.
GPU_PATIENCE, GPU_FEWEST = 4, 64


def _keeps_pace(device: torch.device) -> bool:
    """Whether results can be read at no cost. On a GPU, reading one drains its queue of work."""
    return device.type == "cpu"


class Groups:
    """The state of a decode. A group is one or more consecutive source rows that write one output.

    Searches see only the tokens that some row may write, numbered as columns. `columns` gives their ids,
    and `eos` is the column of `</s>`. Each group's number of rows (`sizes`) and most tokens before `</s>`
    (`limits`) stay on the CPU. The rest is on the model's `device`.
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
        self.device, self._eager = sources.ids.device, _keeps_pace(sources.ids.device)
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
        self._group_of_row = torch.repeat_interleave(sizes).to(self.device)
        # [groups, most sources]: a smaller group repeats its last row.
        within = torch.arange(self.most_sources).minimum(sizes[:, None] - 1)
        self._rows = ((sizes.cumsum(0) - sizes)[:, None] + within).to(self.device)
        run_sizes, run_counts = sizes.unique_consecutive(return_counts=True)
        self._runs = list(zip(run_sizes.tolist(), run_counts.tolist(), strict=True))
        self._shortest = int(self.limits.min())

    def step(self, chosen: Tensor | None) -> Tensor:
        """Log-probabilities [groups, beams, columns] after the `chosen` columns [groups, beams]."""
        tokens = None if chosen is None else self.columns[chosen][self._group_of_row]
        self._by_source = self._decoder.step(tokens).float().add_(self._penalty).log_softmax(-1)
        scores = self._by_source if self.most_sources == 1 else self._agreed()
        if self._time == 0:
            scores[..., self.eos].fill_(-math.inf)
        if self._time >= self._shortest:
            full = (self.limits <= self._time).nonzero().squeeze(1)
            keep_only(scores, full.to(self.device, non_blocking=True), self.eos)
        self._time += 1
        self._by_source = self._by_source.expand(-1, self.beams, -1)
        return scores.expand(-1, self.beams, -1)

    def _agreed(self) -> Tensor:
        parts = self._by_source.split([size * count for size, count in self._runs])
        agreed = [
            part if size == 1 else agree(part.unflatten(0, (count, size)).transpose(1, 2), self._agreement)
            for part, (size, count) in zip(parts, self._runs, strict=True)
        ]
        return agreed[0] if len(agreed) == 1 else torch.cat(agreed)

    def source_scores(self, parents: Tensor, chosen: Tensor) -> Tensor:
        """The last step's log-probabilities [groups, choices, most sources] under each source alone."""
        return self._by_source[self._rows[:, None], parents[..., None], chosen[..., None]]

    def survivors(self, running: Tensor) -> Tensor | None:
        """The groups to go on with, given which are `running`, or `None` for all of them.

        Their number is one of a few sizes, so some that have finished may stay. Few change their places.
        """
        if not self._eager and self._time % GPU_PATIENCE and self._time < self.steps:
            return None
        running = running.cpu()
        count = int(running.sum())
        if self._eager:
            size = bucket(count * self.beams) // self.beams
        else:
            step = max(GPU_FEWEST, 1 << count.bit_length() >> 1)
            size = -(-count // step) * step
        if size >= len(self):
            return None
        kept, late = torch.arange(size), running[size:].nonzero().squeeze(1) + size
        kept[(~running[:size]).nonzero().squeeze(1)[: len(late)]] = late
        return kept[self._sizes[kept].argsort(stable=True)]

    def select(self, kept: Tensor | None, parents: Tensor | None = None) -> None:
        """Go on with the groups `kept`, and continue their beams from `parents` [kept, beams]."""
        rows = None
        if kept is not None:
            within = torch.arange(self.most_sources) < self._sizes[kept, None]
            rows = self._rows[kept][within]
            self.limits, self._penalty = self.limits[kept], self._penalty.index_select(0, rows)
            self._arrange(self._sizes[kept])
        self._decoder.select(rows, None if parents is None else parents[self._group_of_row])
