"""The base classes of the objectives."""

import dataclasses
import itertools
import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hf_runmt.data.batches import Batch, Request, Search
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language

# Yields a request, or a list of them, and is sent the reply, or the list of replies.
Asking = Generator[Request | list[Request], Any, Sequence[Batch]]

OBJECTIVES: dict[str, type["Objective"]] = {}  # by the name that recipes use


@dataclass(frozen=True, kw_only=True)
class Objective:
    """One task to train on. Its positional fields are languages, and its other fields are settings.

    A subclass is a frozen dataclass with `name`, `reads` and `pairs`. It sees no model, device or trainer.

    Attributes:
        weight: A number, or `{round: weight}` with straight lines between the points.
        batch_tokens: The most padded tokens on each side of a batch.
        batch_size: The most sentences in a batch.
    """

    weight: float | dict[int, float] = 1.0
    batch_tokens: int = 2000
    batch_size: int | None = None

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    makes: ClassVar[str] = "pairs"  # or "fragments" or "masked", which not every model family trains on
    translates: ClassVar[bool] = True
    sides: ClassVar[int] = 1  # How many sentences it trains on for each row that it reads.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OBJECTIVES[cls.name] = cls

    def __post_init__(self) -> None:
        for name in (field.name for field in dataclasses.fields(self) if not field.kw_only):
            old = getattr(self, name)
            code = canonical_language(old) if isinstance(old, str) else tuple(map(canonical_language, old))
            object.__setattr__(self, name, code)
        if len(set(self.languages)) < len(self.languages):
            raise UserError(f"{self.label} names one language twice.")
        weights = list(self.weight.values()) if isinstance(self.weight, dict) else [self.weight]
        if not weights or not all(0 <= weight < math.inf for weight in weights):
            raise UserError(f"The weight of {self.label} must be 0 or more, not {self.weight}.")
        if self.batch_tokens < 1 or (self.batch_size is not None and self.batch_size < 1):
            raise UserError(f"batch_tokens and batch_size of {self.label} must be at least 1.")

    @property
    def languages(self) -> list[str]:
        values = [getattr(self, field.name) for field in dataclasses.fields(self) if not field.kw_only]
        return [code for value in values for code in ([value] if isinstance(value, str) else value)]

    @property
    def label(self) -> str:
        """Its name in the logs."""
        return f"{self.name}_{'-'.join(self.languages)}"

    @property
    def reads(self) -> tuple[str, ...]:
        """The languages of the aligned sentences that `pairs` is given."""
        raise NotImplementedError

    @property
    def stream(self) -> str:
        """The name of its batch stream. The same name and batch limits give the same sentences."""
        return self.label

    @property
    def hops(self) -> list[tuple[str, str]]:
        """The language pairs that it trains or asks for. A lexicon start needs entries for them."""
        return list(itertools.combinations(self.languages, 2))

    def weight_at(self, rounds: Any) -> Any:
        """The weight at a round, or at each of an array of rounds."""
        points = sorted(self.weight.items()) if isinstance(self.weight, dict) else [(0, self.weight)]
        return np.interp(rounds, [at for at, _ in points], [weight for _, weight in points])

    def pairs(self, *sentences: Any, **_: Any) -> Sequence[Batch] | Asking:
        """The batches to train on: always the same number, so that processes stay in step."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Generating(Objective):
    """An objective that asks for translations, which are made by `search`.

    With `drop_unusable`, those that are empty, loop or run into their length limit get no weight.
    """

    batch_size: int | None = 32
    search: Search = dataclasses.field(default_factory=Search)
    drop_unusable: bool = True
