"""Answers any number of requests with as few decodes as memory allows."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.backbones.base import Backbone, Sources
from hf_runmt.data.batches import Hypotheses, Request, Search, Sentences
from hf_runmt.decoding.groups import Groups
from hf_runmt.decoding.search import Paths, beam_search, single_search
from hf_runmt.decoding.workers import side_by_side, worker_count
from hf_runmt.model.constraints import length_limits

# Sizes are rules of thumb. A budget bounds one decode's memory: (rows, rows x steps), where each source of
# each beam is a row.
CPU_BUDGET = 256, 16_384
GPU_BUDGET = 4096, 131_072
FEWEST_SHARED = 32  # rows for each worker, below which one thread decodes them all
MOST_SHARED = 128  # sources in a worker's decode: more are no quicker


class Engine:
    """Translates with a model.

    Requests with the same beam settings share a decode, whatever their languages, length limits, number
    of sources, and whether they sample.

    Args:
        use_vocabulary_mask: Overrides the model's saved setting.
        bf16: Multiply in bfloat16. Otherwise the caller's autocast, if any, applies.
    """

    def __init__(
        self, backbone: Backbone, use_vocabulary_mask: bool | None = None, bf16: bool = False
    ) -> None:
        self.backbone, self.use_vocabulary_mask, self.bf16 = backbone, use_vocabulary_mask, bf16
        self._most_rows = GPU_BUDGET[0]  # It falls if memory runs out.

    def __call__(self, requests: Sequence[Request]) -> list[Hypotheses]:
        pools = collections.defaultdict(list)
        for request in requests:
            search = request.search
            penalty = search.length_penalty if search.num_beams > 1 else None
            pools[search.num_beams, penalty, search.agreement].append(request)
        replies: dict[Request, Hypotheses] = {}
        device = self.backbone.model.device
        precision = torch.autocast(device.type, torch.bfloat16) if self.bf16 else contextlib.nullcontext()
        with self.backbone.evaluating(), precision:
            for pool in pools.values():
                replies.update(zip(pool, self._answer(pool), strict=True))
        return [replies[request] for request in requests]

    def _answer(self, pool: Sequence[Request]) -> Iterator[Hypotheses]:
        counts = torch.tensor([len(request) for request in pool])
        sizes = torch.tensor([len(request.sources) for request in pool]).repeat_interleave(counts)
        temperatures = torch.tensor([r.search.temperature * float(r.search.sample) for r in pool])
        temperatures = temperatures.repeat_interleave(counts)
        limits = torch.cat([self._limits(request) for request in pool])
        paths = self._decode(self._sources(pool), sizes, limits, temperatures, pool[0].search)
        for request, groups in zip(pool, torch.arange(len(sizes)).split(counts.tolist()), strict=True):
            yield self._reply(request, paths[groups], limits[groups])

    def _limits(self, request: Request) -> Tensor:
        longest = torch.stack([source.lengths for source in request.sources]).amax(0)
        search = request.search
        return length_limits(longest, search.length_ratio, search.length_slack, self.backbone.positions)

    def _sources(self, pool: Sequence[Request]) -> Sources:
        """Every source sentence, with those of one group next to each other."""
        width = max(source.ids.shape[1] for request in pool for source in request.sources)
        pad, index = self.backbone.vocabulary.pad_id, self.backbone.language_index
        ids, lengths, languages, targets = [], [], [], []
        for request in pool:
            sides = request.sources
            padded = [F.pad(side.ids, (0, width - side.ids.shape[1]), value=pad) for side in sides]
            ids.append(torch.stack(padded, 1).flatten(0, 1))
            lengths.append(torch.stack([side.lengths for side in sides], 1).flatten())
            languages.append(torch.tensor([index(side.language) for side in sides]).repeat(len(request)))
            targets.append(torch.full_like(languages[-1], index(request.into)))
        return Sources(*map(torch.cat, (ids, lengths, languages, targets)))

    def _decode(
        self, sources: Sources, sizes: Tensor, limits: Tensor, temperatures: Tensor, search: Search
    ) -> Paths:
        """Translate groups of `sizes` sources each, in chunks, into paths of token ids on the CPU."""
        device, beams = self.backbone.model.device, search.num_beams
        steps, most_sources = max(limits.tolist(), default=0) + 1, max(sizes.tolist(), default=1)
        results = Paths.empty(len(sizes), beams, steps, most_sources, torch.device("cpu"))
        firsts = sizes.cumsum(0) - sizes
        most_rows, most_cells = CPU_BUDGET if device.type == "cpu" else GPU_BUDGET
        total, workers = int(sizes.sum()) * beams, worker_count()
        # Samples are drawn from one stream of random numbers, so their order must not depend on timing.
        shareable = device.type == "cpu" and self.backbone.thread_safe and not temperatures.any()
        shared = shareable and workers > 1 and total >= workers * FEWEST_SHARED
        if shared:
            most_rows = min(most_rows, min(MOST_SHARED, -(-total // workers // beams)) * beams)

        repetition_penalty = getattr(self.backbone.model.config, "beam_repetition_penalty", 1.0)
        # Inference mode is quicker, but a tensor that the model kept from it could not be trained with.
        untracked = torch.inference_mode if self.backbone.thread_safe else torch.no_grad

        def search_chunk(chunk: Tensor) -> Paths:
            size = sizes[chunk]
            shifts = (firsts[chunk] - size.cumsum(0) + size).repeat_interleave(size)
            part, masked = sources.take(shifts + torch.arange(len(shifts)), device), self.use_vocabulary_mask
            groups = Groups(self.backbone, part, size, limits[chunk], beams, search.agreement, masked)
            if beams > 1:
                paths = beam_search(groups, search.length_penalty, repetition_penalty)
            else:
                paths = single_search(groups, temperatures[chunk].to(device))
            paths.columns = F.pad(groups.columns[paths.columns], (0, steps - groups.steps))
            paths.source_scores = F.pad(paths.source_scores, (0, most_sources - groups.most_sources))
            return paths

        def decode(chunk: Tensor) -> None:
            """Fill in the chunk's results, by halves if it does not fit in memory."""
            rows = int(sizes[chunk].sum()) * beams
            if rows <= self._most_rows or len(chunk) == 1:
                try:
                    with untracked():
                        paths = search_chunk(chunk)
                except RuntimeError as error:
                    if not _out_of_memory(error) or len(chunk) == 1:
                        raise
                    self._most_rows = min(self._most_rows, rows // 2)
                else:
                    results[chunk] = paths
                    return
            for half in chunk.tensor_split(2):
                decode(half)

        chunks = list(_chunks(sizes * beams, limits, (min(most_rows, self._most_rows), most_cells)))
        if shared:
            side_by_side(decode, chunks)
        else:
            for chunk in chunks:
                decode(chunk)
        return results

    def _reply(self, request: Request, paths: Paths, limits: Tensor) -> Hypotheses:
        n_best = request.search.n_best
        best = (part[:, :n_best].flatten(0, 1) for part in vars(paths).values())
        columns, lengths, scores, by_source = best
        rows = torch.arange(len(request)).repeat_interleave(n_best)
        text = Sentences(columns, lengths, request.into, self.backbone.vocabulary).with_ids(columns)
        # Repetition is right where the source has it too, as in "1000000".
        looping = loops(text) & ~torch.stack([loops(source) for source in request.sources]).any(0)[rows]
        usable = (lengths > 0) & (lengths < limits[rows]) & scores.isfinite() & ~looping
        by_source = by_source[:, : len(request.sources)]
        return Hypotheses(text.ids, lengths, request.into, text.vocabulary, rows, scores, by_source, usable)


def _out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def loops(sentences: Sentences) -> Tensor:
    """Which sentences repeat a token four times running, or a phrase of up to six tokens three times."""
    found = torch.zeros(len(sentences), dtype=torch.bool)
    for period in range(1, 7):
        run = max(3, 2 * period)
        repeats = (sentences.ids[:, period:] == sentences.ids[:, :-period]) & sentences.mask[:, period:]
        if repeats.shape[1] >= run:
            found |= repeats.unfold(1, run, 1).all(-1).any(-1)
    return found


def _chunks(rows: Tensor, limits: Tensor, budget: tuple[int, int]) -> Iterator[Tensor]:
    """Split the groups into chunks of like length that fit the budget, each sorted by number of rows."""
    order = limits.argsort(descending=True, stable=True)
    ends = rows[order].cumsum(0)
    start = 0
    while start < len(order):
        room = min(budget[0], budget[1] // (int(limits[order[start]]) + 1))
        used = int(ends[start - 1]) if start else 0
        stop = max(start + 1, int(torch.searchsorted(ends, used + room, right=True)))
        chunk = order[start:stop]
        yield chunk[rows[chunk].argsort(stable=True)]
        start = stop
