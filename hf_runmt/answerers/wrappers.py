"""Answerers that save another one work."""

import abc
import collections
from collections.abc import Sequence
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from hf_runmt.answerers.base import Answerer
from hf_runmt.data.batches import Direction, Hypotheses, Hypothesis, Request

Rows = list[list[Hypothesis]]  # the translations of each sentence


class Wrapper(Answerer):
    """Passes some of a request's rows on to `inner`, and finds the others' translations elsewhere."""

    def __init__(self, inner: Answerer) -> None:
        self.codec, self._inner = inner.codec, inner

    @property
    def directions(self) -> list[Direction]:
        return self._inner.directions

    def without_mask(self) -> Answerer:
        return type(self)(self._inner.without_mask())

    def __call__(self, requests: Sequence[Request]) -> list[Hypotheses]:
        return [Hypotheses.answering(request, self._answer(request)) for request in requests]

    def _ask(self, request: Request, rows: Sequence[int]) -> Rows:
        return self._inner([request.take(rows)])[0].by_row() if rows else []

    @abc.abstractmethod
    def _answer(self, request: Request) -> Rows: ...


class Remembering(Wrapper):
    """Translates each sentence once for each direction and search. The weights must stay as they are."""

    def __init__(self, inner: Answerer) -> None:
        super().__init__(inner)
        self._known: dict[Any, dict[Any, list[Hypothesis]]] = collections.defaultdict(dict)

    def _answer(self, request: Request) -> Rows:
        known = self._known[request.into, request.search, *(side.language for side in request.sources)]
        keys = list(zip(*(map(tuple, side.tolist()) for side in request.sources), strict=True))
        new = {key: row for row, key in enumerate(keys) if key not in known}
        known |= zip(new, self._ask(request, list(new.values())), strict=True)
        return [known[key] for key in keys]


class Shared(Wrapper):
    """Shares out the rows among a run's processes, which must all make the same calls. All get the whole."""

    def _answer(self, request: Request) -> Rows:
        state, rows = PartialState(), range(len(request))
        count = state.num_processes
        parts = gather_object([self._ask(request, rows[state.process_index :: count])])
        return [parts[row % count][row // count] for row in rows]
