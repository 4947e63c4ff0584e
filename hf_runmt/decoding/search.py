"""Greedy search, sampling and k-best beam search."""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hf_runmt.decoding.groups import BLOCK, Groups
from hf_runmt.model.constraints import discourage_repeats


@dataclass
class Paths:
    """Outputs, whole or partial. Every tensor starts with [groups, beams]."""

    columns: Tensor  # [..., steps]
    lengths: Tensor
    scores: Tensor
    source_scores: Tensor  # [..., most sources]

    @staticmethod
    def empty(groups: int, beams: int, steps: int, sources: int, device: torch.device) -> "Paths":
        zeros = functools.partial(torch.zeros, groups, beams, device=device)
        return Paths(zeros(steps, dtype=torch.long), zeros(dtype=torch.long), zeros(), zeros(sources))

    @staticmethod
    def of(groups: Groups) -> "Paths":
        return Paths.empty(len(groups), groups.beams, groups.steps, groups.most_sources, groups.device)

    def __getitem__(self, index: Tensor | tuple[Tensor, Tensor]) -> "Paths":
        return Paths(*(tensor[index] for tensor in vars(self).values()))

    def __setitem__(self, index: Tensor, other: "Paths") -> None:
        for name, tensor in vars(self).items():
            tensor[index] = getattr(other, name).to(tensor.device)

    def pick(self, beams: Tensor) -> "Paths":
        """The paths numbered `beams` [groups, choices] of each group."""
        return self[torch.arange(len(beams), device=beams.device)[:, None], beams]

    def beside(self, other: "Paths") -> "Paths":
        return Paths(*(torch.cat([tensor, getattr(other, name)], 1) for name, tensor in vars(self).items()))


def best(log_probs: Tensor, so_far: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The top `count` of `so_far` [groups, beams] + `log_probs` [groups, beams, columns].

    Returns their totals, beams and columns. `topk` is slow on long rows and `amax` is quick, so this
    first finds the best blocks of columns, which must hold the best columns.
    """
    blocks = log_probs.unflatten(-1, (BLOCK, -1))
    stride = blocks.shape[-1]
    peaks = (blocks.amax(2) + so_far[..., None]).flatten(1)
    top = peaks.topk(min(count, peaks.shape[1]), sorted=False).indices
    beams, offsets = top // stride, top % stride
    groups = torch.arange(len(top), device=top.device)[:, None]
    candidates = blocks[groups, beams, :, offsets] + so_far.gather(1, beams)[..., None]
    totals, at = candidates.flatten(1).topk(count)
    return totals, beams.gather(1, at // BLOCK), at % BLOCK * stride + offsets.gather(1, at // BLOCK)


def draw(log_probs: Tensor, temperatures: Tensor) -> Tensor:
    """Sample one column from each row of [rows, columns], with one random number a row."""
    cumulative = (log_probs / temperatures[:, None]).softmax(-1).cumsum(-1)
    # In (0, total], so that the first sum to reach it belongs to a column that has some probability.
    point = (1 - torch.rand_like(cumulative[:, -1:])) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point)


def single_search(groups: Groups, temperatures: Tensor) -> Paths:
    """Greedy search, or sampling for the groups whose temperature is above 0."""
    results, paths = Paths.of(groups), Paths.of(groups)
    alive = torch.arange(len(groups), device=temperatures.device)
    running = torch.ones_like(paths.lengths, dtype=torch.bool)
    sampling, chosen = temperatures.nonzero().squeeze(1), None
    for time in range(groups.steps):
        log_probs = groups.step(chosen)
        _, parents, chosen = best(log_probs, torch.zeros_like(paths.scores), 1)
        if len(sampling):
            chosen[sampling] = draw(log_probs[sampling, 0], temperatures[alive[sampling]])
        paths.columns[..., time] = chosen
        paths.scores += log_probs[:, 0].gather(1, chosen).where(running, 0)
        paths.source_scores += groups.source_scores(parents, chosen).where(running[..., None], 0)
        running &= chosen != groups.eos
        paths.lengths += running
        if (kept := groups.survivors(running[:, 0])) is not None:
            results[alive] = paths
            if not len(kept):
                break
            groups.select(kept)
            alive, paths, chosen, running = alive[kept], paths[kept], chosen[kept], running[kept]
            sampling = temperatures[alive].nonzero().squeeze(1)
    return results


def beam_search(groups: Groups, length_penalty: float, repetition_penalty: float) -> Paths:
    """The best finished paths of each group, best first, by the rules of Transformers' beam search.

    A group stops when its best live path, ended at once, would not rank among its finished ones. Where
    the vocabulary allows fewer paths than beams, the rest score minus infinity.
    """
    width = groups.beams
    results, finished, live = Paths.of(groups), Paths.of(groups), Paths.of(groups)
    live.scores[:, 1:] = finished.scores[:] = -math.inf
    ranks = finished.scores.clone()
    alive = torch.arange(len(groups), device=ranks.device)
    chosen = None
    for time in range(groups.steps):
        log_probs, written = groups.step(chosen), live.columns[..., :time]
        if penalized := time and repetition_penalty != 1:
            before = discourage_repeats(log_probs, written, repetition_penalty)
        # Each beam can end in one way, so twice the width always leaves enough paths to go on with.
        totals, parents, columns = best(log_probs, live.scores, 2 * width)
        if penalized:  # The sources' own scores are read from the same tensor.
            log_probs.scatter_(-1, written, before)
        paths = live.pick(parents)
        paths.columns[..., time], paths.lengths[:], paths.scores = columns, time, totals
        paths.source_scores += groups.source_scores(parents, columns)
        ends, divisor = columns == groups.eos, (time + 1) ** length_penalty
        offered = (totals / divisor).where(ends, -math.inf)[:, :width]
        ranks, order = torch.cat([ranks, offered], 1).topk(width)
        finished = finished.beside(paths).pick(order)
        finished.scores.masked_fill_(ranks.isinf(), -math.inf)
        scores, order = totals.masked_fill(ends, -math.inf).topk(width)
        live, parents, chosen = paths.pick(order), parents.gather(1, order), columns.gather(1, order)
        running = scores[:, 0] / divisor > ranks[:, -1]
        live.scores = scores.where(running[:, None], -math.inf)
        if (kept := groups.survivors(running)) is None:
            groups.select(None, parents)
            continue
        results[alive] = finished
        if not len(kept):
            break
        groups.select(kept, parents[kept])
        finished, live = finished[kept], live[kept]
        alive, ranks, chosen = alive[kept], ranks[kept], chosen[kept]
    return results
