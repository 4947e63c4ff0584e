"""Filling in hidden text."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from hf_runmt.data.batches import IGNORED, Masked, Pairs, Sentences, Vocabulary
from hf_runmt.model.errors import UserError
from hf_runmt.objectives.base import Objective


def corrupt(ids: Tensor, chosen: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Of the chosen tokens, mask 80%, replace 10% at random and keep 10%, as BERT does."""
    action = torch.rand(ids.shape)
    random = vocabulary.ordinary_ids[torch.randint(len(vocabulary.ordinary_ids), ids.shape)]
    return ids.where(~chosen | (action >= 0.9), random.masked_fill(action < 0.8, vocabulary.mask_id))


@dataclass(frozen=True, kw_only=True)
class Hiding(Objective):
    """An objective that hides a `share` of the text, and trains the model to predict it."""

    share: float = 0.15

    translates = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.share <= 1:
            raise UserError(f"The share of {self.label} must be above 0 and at most 1.")

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self.languages)


def mask_tokens(sides: list[Sentences], share: float) -> Masked:
    """Join the sides, each with its own `</s>`, language and positions, and hide `share` of their tokens."""
    vocabulary = sides[0].vocabulary
    closed = [side.closed() for side in sides]
    ids, mask = torch.cat([side.ids for side in closed], 1), torch.cat([side.mask for side in closed], 1)
    widths = [side.ids.shape[1] for side in closed]
    positions = torch.cat([torch.arange(width) for width in widths]).expand_as(ids)
    segments = torch.repeat_interleave(torch.tensor(widths)).expand_as(ids)
    chosen = (torch.rand(ids.shape) < share) & mask & (ids != vocabulary.eos_id)
    languages = tuple(side.language for side in sides)
    labels = ids.where(chosen, IGNORED)
    return Masked(corrupt(ids, chosen, vocabulary), mask, positions, segments, languages, labels)


@dataclass(frozen=True)
class MLM(Hiding):
    """Masked language modelling, by the encoder alone."""

    language: str

    name = "mlm"
    citation = "Lample and Conneau 2019, arXiv:1901.07291"
    makes = "masked"

    def pairs(self, text: Sentences) -> list[Masked]:
        return [mask_tokens([text], self.share)]


@dataclass(frozen=True)
class TLM(Hiding):
    """Masked language modelling on a real pair, so that each side helps to fill in the other."""

    source: str
    reference: str

    name = "tlm"
    citation = MLM.citation
    sides = 2
    makes = "masked"

    def pairs(self, source: Sentences, reference: Sentences) -> list[Masked]:
        return [mask_tokens([source, reference], self.share)]


@dataclass(frozen=True)
class MASS(Hiding):
    """The encoder reads a sentence with one span hidden, and the decoder writes that span."""

    language: str
    share: float = field(default=0.5, kw_only=True)

    name = "mass"
    citation = "Song et al. 2019, arXiv:1905.02450"
    makes = "fragments"

    def pairs(self, text: Sentences) -> list[Pairs]:
        lengths = (text.lengths * self.share).round().long().clamp(min=1)
        starts = (torch.rand(len(text)) * (text.lengths - lengths + 1)).long()
        at = torch.arange(text.ids.shape[1])
        hidden = (at >= starts[:, None]) & (at < (starts + lengths)[:, None])
        span = text.ids.gather(1, (at + starts[:, None]).clamp(max=len(at) - 1))
        source = text.with_ids(corrupt(text.ids, hidden, text.vocabulary))
        return [Pairs(source, text.with_ids(span, lengths), offsets=starts)]
