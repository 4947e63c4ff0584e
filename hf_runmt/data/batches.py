"""The values that pass between data, objectives, decoding and the loss. All live on the CPU."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.model.constraints import Agreement
from hf_runmt.model.errors import UserError
from hf_runmt.model.loss import IGNORED

MAX_BEAMS = 128

Direction = tuple[str, str]  # a source language and a target language


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """What objectives may know about token ids."""

    pad_id: int
    eos_id: int
    mask_id: int
    ordinary_ids: Tensor  # every token but the special ones
    continues_word: Tensor  # [vocabulary], bool


def with_eos(ids: Tensor, lengths: Tensor, vocabulary: Vocabulary) -> Tensor:
    return F.pad(ids, (0, 1), value=vocabulary.pad_id).scatter_(1, lengths[:, None], vocabulary.eos_id)


@dataclass(frozen=True, eq=False)
class Sentences:
    """Token ids [rows, length] in one language, padded on the right, with no special tokens."""

    ids: Tensor
    lengths: Tensor
    language: str
    vocabulary: Vocabulary

    @staticmethod
    def of(rows: Sequence[Any], language: str, vocabulary: Vocabulary) -> "Sentences":
        """Pad a list or an array of ids for each sentence."""
        lengths = [len(row) for row in rows]
        ids = np.full((len(rows), max(lengths, default=0)), vocabulary.pad_id)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return Sentences(torch.from_numpy(ids), torch.tensor(lengths, dtype=torch.long), language, vocabulary)

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def mask(self) -> Tensor:
        return torch.arange(self.ids.shape[1]) < self.lengths[:, None]

    def with_ids(self, ids: Tensor, lengths: Tensor | None = None) -> "Sentences":
        """Other sentences of the same language. Whatever lies past `lengths` becomes padding."""
        lengths = self.lengths if lengths is None else lengths
        ids = ids[:, : int(lengths.max()) if len(lengths) else 0]
        ids = ids.masked_fill(torch.arange(ids.shape[1]) >= lengths[:, None], self.vocabulary.pad_id)
        return Sentences(ids, lengths, self.language, self.vocabulary)

    def take(self, rows: Tensor) -> "Sentences":
        return self.with_ids(self.ids[rows], self.lengths[rows])

    def closed(self) -> "Sentences":
        """The same sentences, with `</s>` after each."""
        ids = with_eos(self.ids, self.lengths, self.vocabulary)
        return Sentences(ids, self.lengths + 1, self.language, self.vocabulary)

    def word_numbers(self) -> Tensor:
        """[rows, length]: which word of its sentence each token belongs to, from 0."""
        starts = ~self.vocabulary.continues_word[self.ids]
        starts[:, :1] = True
        return starts.cumsum(1) - 1

    def tolist(self) -> list[list[int]]:
        return [row[:length] for row, length in zip(self.ids.tolist(), self.lengths.tolist(), strict=True)]


class Hypothesis(NamedTuple):
    """One translation of one sentence, in plain Python. `Hypotheses` explains the fields."""

    ids: Sequence[int]
    score: float = 0.0
    source_scores: Sequence[float] = ()
    usable: bool = True


@dataclass(frozen=True, eq=False)
class Hypotheses(Sentences):
    """The reply to a `Request`: `n_best` sentences for each row, best first."""

    rows: Tensor  # the row that each one translates
    scores: Tensor  # log-probability, `</s>` included, under the sources' agreement
    source_scores: Tensor  # [hypotheses, sources]: the same under each source alone
    usable: Tensor  # false where it is empty, loops or ran into its length limit

    @staticmethod
    def answering(request: "Request", found: Sequence[Sequence[Hypothesis]]) -> "Hypotheses":
        """The reply to `request`, from the translations of each of its rows."""
        ids, scores, by_source, usable = zip(*itertools.chain(*found), strict=True)
        text = Sentences.of(ids, request.into, request.sources[0].vocabulary)
        rows = torch.repeat_interleave(torch.tensor(list(map(len, found))))
        facts = map(torch.tensor, (scores, by_source, usable))
        return Hypotheses(text.ids, text.lengths, text.language, text.vocabulary, rows, *facts)

    def by_row(self) -> list[list[Hypothesis]]:
        """The reverse of `answering`."""
        facts = (part.tolist() for part in (self, self.scores, self.source_scores, self.usable))
        found = map(Hypothesis, *facts)
        return [list(itertools.islice(found, count)) for count in self.rows.bincount().tolist()]

    def following(self, source: Sentences) -> Self:
        """When `source` was itself generated, point back to the real sentences behind it."""
        if not isinstance(source, Hypotheses):
            return self
        usable = self.usable & source.usable[self.rows]
        return dataclasses.replace(self, rows=source.rows[self.rows], usable=usable)


@dataclass(frozen=True)
class Search:
    """How to translate.

    Attributes:
        num_beams: 1 is greedy search or sampling.
        n_best: Translations for each sentence, at most `num_beams`.
        sample: Draw each token from the whole distribution, sharpened by `temperature`.
        length_penalty: Beams are ranked by log-probability / length ** length_penalty.
        length_ratio, length_slack: Output stops at `length_ratio` x source tokens + `length_slack`.
        agreement: What is averaged over several sources.
    """

    num_beams: int = 1
    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    length_penalty: float = 1.0
    length_ratio: float = 1.3
    length_slack: int = 5
    agreement: Agreement = "probabilities"

    def __post_init__(self) -> None:
        if not 1 <= self.num_beams <= MAX_BEAMS:
            raise UserError(f"num_beams must be from 1 to {MAX_BEAMS}, not {self.num_beams}.")
        if not 1 <= self.n_best <= self.num_beams:
            raise UserError(f"n_best must be from 1 to num_beams ({self.num_beams}), not {self.n_best}.")
        if self.sample and self.num_beams > 1:
            raise UserError("Sampling takes no beams. Set num_beams to 1.")
        if self.temperature <= 0:
            raise UserError(f"temperature must be above 0, not {self.temperature}.")


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for translations. Several aligned sources are translated together, by agreement."""

    sources: Sequence[Sentences]
    into: str
    search: Search = Search()

    def __post_init__(self) -> None:
        if len({len(source) for source in self.sources}) != 1:
            raise ValueError("A request needs one or more sources, with as many sentences in each.")

    def __len__(self) -> int:
        return len(self.sources[0])

    def take(self, rows: Sequence[int]) -> "Request":
        return Request([side.take(torch.tensor(rows)) for side in self.sources], self.into, self.search)

    def key(self) -> tuple[Any, ...]:
        """A value that is equal for requests which ask the same, so that one decode answers them."""
        sources = [(s.language, s.ids.numpy().tobytes(), s.lengths.numpy().tobytes()) for s in self.sources]
        return self.into, self.search, *sources


@dataclass(eq=False)
class Pairs:
    """Sentence pairs to train on.

    A side that is `Hypotheses` picks its partners from the other side by row.

    Attributes:
        weights: One for each pair; 1 by default.
        smoothing: Label smoothing; the trainer's `label_smoothing_factor` by default.
        offsets: Makes each target a fragment that starts at this position and has no `</s>`.
        partners: [rows, target length, source length], each with its `</s>`: the chance that a source token
            is translated by a target token. Our own model learns to attend to those that are.
    """

    source: Sentences
    target: Sentences
    weights: Tensor = None  # type: ignore[assignment]
    smoothing: float | None = None
    offsets: Tensor | None = None
    partners: Tensor | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, Hypotheses) and not isinstance(self.target, Hypotheses):
            self.target = self.target.take(self.source.rows)
        elif isinstance(self.target, Hypotheses) and not isinstance(self.source, Hypotheses):
            self.source = self.source.take(self.target.rows)
        if self.weights is None:
            self.weights = torch.ones(len(self.source))
        if not len(self.source) == len(self.target) == len(self.weights):
            raise ValueError("Pairs need as many sources as targets and weights.")

    def take(self, rows: Tensor) -> "Pairs":
        offsets = None if self.offsets is None else self.offsets[rows]
        source, target = self.source.take(rows), self.target.take(rows)
        widths = slice(target.ids.shape[1] + 1), slice(source.ids.shape[1] + 1)
        partners = None if self.partners is None else self.partners[rows, *widths]
        return Pairs(source, target, self.weights[rows], self.smoothing, offsets, partners)

    @property
    def usable(self) -> Tensor:
        usable = torch.ones(len(self.source), dtype=torch.bool)
        for side in (self.source, self.target):
            if isinstance(side, Hypotheses):
                usable &= side.usable
        return usable

    @property
    def token_count(self) -> float:
        """The weighted number of predictions, by which the loss is divided."""
        return float(self.weights @ (self.target.lengths + (self.offsets is None)).float())


@dataclass(eq=False)
class Masked:
    """Text for the encoder to fill in. Tensors are [rows, length], and `ids` holds its own `</s>`."""

    ids: Tensor
    mask: Tensor
    positions: Tensor
    segments: Tensor  # each token's index into `languages`
    languages: tuple[str, ...]
    labels: Tensor  # IGNORED where nothing is predicted

    @property
    def token_count(self) -> float:
        return float((self.labels != IGNORED).sum())


Batch = Pairs | Masked
