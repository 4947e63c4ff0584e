"""A round runs every objective once, and answers all their requests together."""

from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from hf_runmt.answerers import Answerer
from hf_runmt.data.batches import Batch, Hypotheses, Request
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import Objective


def answer_all(started: Sequence[Any], answerer: Answerer) -> list[Sequence[Batch]]:
    """Run calls of `Objective.pairs` to their batches, answering their requests together, in waves."""
    results = list(started)
    replies: dict[int, Any] = {i: None for i, call in enumerate(started) if isinstance(call, Generator)}
    while replies:
        asked: dict[int, Request | list[Request]] = {}
        for index, reply in replies.items():
            try:
                asked[index] = started[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        wave = [request for ask in asked.values() for request in ([ask] if isinstance(ask, Request) else ask)]
        answers = dict(zip(wave, _answer_once_each(wave, answerer), strict=True))
        replies = {
            index: answers[ask] if isinstance(ask, Request) else [answers[request] for request in ask]
            for index, ask in asked.items()
        }
    return results


def _answer_once_each(requests: Sequence[Request], answerer: Answerer) -> list[Hypotheses]:
    keys = [request.key() for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    answers = dict(zip(distinct, answerer(list(distinct.values())) if distinct else [], strict=True))
    return [answers[key].following(request.sources[0]) for key, request in zip(keys, requests, strict=True)]


class Timetable:
    """Which round each step belongs to. An objective whose weight is 0 sits the round out."""

    def __init__(self, objectives: Sequence[Objective], summed: bool, steps: int, pooled: int = 1) -> None:
        self._objectives, self._summed, self._steps, self._pooled = objectives, summed, steps, pooled
        last_change = max((max(o.weight) for o in objectives if isinstance(o.weight, dict)), default=0)
        rounds = np.arange(steps + last_change + 1)
        active = np.zeros(len(rounds), np.int64)
        for objective in objectives:
            active += objective.weight_at(rounds) > 0
        self._ends = (np.minimum(active, 1) if summed else active).cumsum()
        if (last := self._ends[-1]) < steps:
            raise UserError(f"Every objective has weight 0 after step {last}, but there are {steps} steps.")

    def locate(self, step: int) -> tuple[int, int]:
        """The round that the step numbered `step`, from 0, belongs to, and its place in that round."""
        number = int(np.searchsorted(self._ends, step, side="right"))
        return number, step - (int(self._ends[number - 1]) if number else 0)

    def pooled_from(self, number: int) -> range:
        """The round `number`, and the later ones that share its decode."""
        last_round, _ = self.locate(self._steps - 1)
        return range(number, min((number // self._pooled + 1) * self._pooled, last_round + 1))

    def begins_pool(self, step: int) -> bool:
        """Whether `step` is the first of the rounds that share a decode."""
        number, done = self.locate(step)
        return not done and (not step or self.locate(step - 1)[0] // self._pooled < number // self._pooled)

    def updates(self, number: int) -> list[list[int]]:
        """For each step of a round, the indices of its objectives."""
        active = [i for i, objective in enumerate(self._objectives) if objective.weight_at(number) > 0]
        return [active] if self._summed else [[index] for index in active]
