"""Turns rounds into the micro-batches that the trainer steps through."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from transformers import Seq2SeqTrainingArguments

from hf_runmt.answerers import Answerer
from hf_runmt.backbones.base import Term
from hf_runmt.data.batches import Batch, Pairs, Vocabulary
from hf_runmt.data.batching import BatchStream, MixedStream
from hf_runmt.data.corpora import Corpus
from hf_runmt.objectives import Generating, Objective, Supervised
from hf_runmt.training.rewriting import Rewriter
from hf_runmt.training.rounds import Timetable, answer_all

Key = tuple[int, int, int]  # the numbers of a round, an objective and a micro-batch
Batches = dict[Key, Sequence[Batch]]


@dataclasses.dataclass
class MicroBatch:
    """The terms of one micro-batch's loss, and the objective behind each."""

    terms: list[Term]
    objectives: list[Objective]

    def passes(self, tokens: int) -> list["MicroBatch"]:
        """Split it into parts of about `tokens` target tokens, whose losses add up to this one's."""
        parts: list[MicroBatch] = []
        room = -1
        for term, objective in zip(self.terms, self.objectives, strict=True):
            for batch, size in _split(term.batch, tokens):
                if size > room:
                    parts.append(MicroBatch([], []))
                    room = tokens
                parts[-1].terms.append(dataclasses.replace(term, batch=batch))
                parts[-1].objectives.append(objective)
                room -= size
        return parts


def _split(batch: Batch, tokens: int) -> list[tuple[Batch, int]]:
    if not isinstance(batch, Pairs):
        return [(batch, batch.ids.numel())]
    count = min(-(-int(batch.target.lengths.sum()) // tokens), len(batch.target))
    parts = [batch] if count < 2 else map(batch.take, torch.arange(len(batch.target)).tensor_split(count))
    return [(part, int(part.target.lengths.sum())) for part in parts]


class Reader(NamedTuple):
    """An objective, and the corpora that it reads."""

    objective: Objective
    corpora: Sequence[Corpus]

    def stream(self, vocabulary: Vocabulary, seed: int, mixed_lengths: bool = False) -> BatchStream:
        """Its batches. Those that are to be translated keep to one length, which decodes more quickly."""
        o = self.objective
        kind = MixedStream if mixed_lengths and isinstance(o, Supervised) else BatchStream
        return kind(self.corpora, vocabulary, o.reads, o.batch_tokens, o.batch_size, o.stream, seed)


class Feed:
    """Makes micro-batches, which depend only on the weights, the seeds, the process and the step."""

    def __init__(
        self,
        readers: Sequence[Reader],
        vocabulary: Vocabulary,
        answerer: Answerer,
        args: Seq2SeqTrainingArguments,
        accelerator: Accelerator,
        rewriters: Sequence[Rewriter] = (),
    ) -> None:
        self._rewriters = rewriters
        self._objectives = [reader.objective for reader in readers]
        self._answerer, self._args, self._accelerator = answerer, args, accelerator
        summed, pooled = getattr(args, "update", "summed") == "summed", getattr(args, "pooled_rounds", 1)
        self.timetable = Timetable(self._objectives, summed, args.max_steps, pooled)
        seed = args.seed if args.data_seed is None else args.data_seed
        mixed = getattr(args, "mixed_lengths", False)
        self._streams = [reader.stream(vocabulary, seed, mixed) for reader in readers]

    def starting_at(self, step: int) -> Iterator[MicroBatch]:
        """Yield micro-batches from `step` on, lazily, so that each decode uses the latest weights."""
        timetable = self.timetable
        while step < self._args.max_steps:
            first, done = timetable.locate(step)
            rounds = {number: timetable.updates(number) for number in timetable.pooled_from(first)}
            batches = self._batches(rounds)
            updates = [(number, update) for number in rounds for update in rounds[number]]
            for number, update in updates[done:]:
                yield from self._micro_batches(number, update, batches)
                step += 1

    def _batches(self, rounds: Mapping[int, list[list[int]]]) -> Batches:
        args, repeats = self._args, self._args.gradient_accumulation_steps
        entropy = np.random.SeedSequence([args.seed, min(rounds), args.process_index])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        started = {}
        for number, micro in itertools.product(rounds, range(repeats)):
            position = (number * repeats + micro) * args.world_size + args.process_index
            for index in itertools.chain(*rounds[number]):
                started[number, index, micro] = self._objectives[index].pairs(*self._streams[index][position])
        with self._accelerator.autocast():
            batches = dict(zip(started, answer_all(list(started.values()), self._answerer), strict=True))
        for (_, index, _), made in batches.items():
            objective = self._objectives[index]
            for batch in made:
                if isinstance(batch, Pairs) and isinstance(objective, Generating) and objective.drop_unusable:
                    batch.weights = batch.weights * batch.usable
                if isinstance(batch, Pairs):
                    for rewrite in self._rewriters:
                        rewrite(batch)
        return batches

    def _micro_batches(self, number: int, update: Sequence[int], batches: Batches) -> Iterator[MicroBatch]:
        """One step's micro-batches. Each term is a mean over its tokens in all of them, on all processes."""
        args, repeats = self._args, self._args.gradient_accumulation_steps
        rows = [[batch for i in update for batch in batches[number, i, micro]] for micro in range(repeats)]
        owners = [self._objectives[index] for index in update for _ in batches[number, index, 0]]
        counts: Any = torch.tensor([[batch.token_count for batch in row] for row in rows]).sum(0)
        if args.world_size > 1:
            counts = self._accelerator.reduce(counts.to(args.device), "sum")
        # The trainer and DDP average over micro-batches and processes; these terms must add up.
        weights = (float(owner.weight_at(number)) * repeats * args.world_size for owner in owners)
        scales = [w / count if count else 0.0 for w, count in zip(weights, counts.tolist(), strict=True)]
        for row in rows:
            terms = [self._term(batch, scale) for batch, scale in zip(row, scales, strict=True)]
            yield MicroBatch(terms, owners)

    def _term(self, batch: Batch, scale: float) -> Term:
        smoothing = batch.smoothing if isinstance(batch, Pairs) else 0.0
        return Term(batch, scale, self._args.label_smoothing_factor if smoothing is None else smoothing)
