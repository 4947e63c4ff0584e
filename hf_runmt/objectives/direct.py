"""Objectives that need no generated text."""

from dataclasses import dataclass, field
from typing import Any

from hf_runmt.data.batches import Pairs, Sentences
from hf_runmt.objectives.base import Objective
from hf_runmt.objectives.noise import Noise


@dataclass(frozen=True)
class Supervised(Objective):
    """Real pairs, in one direction: Li et al.'s equation 1."""

    source: str
    target: str

    name = "supervised"

    @property
    def reads(self) -> tuple[str, ...]:
        return self.source, self.target

    def pairs(self, source: Sentences, target: Sentences, weights: Any = None) -> list[Pairs]:
        return [Pairs(source, target, weights)]


@dataclass(frozen=True)
class Denoising(Objective):
    """Restore a sentence whose words were shuffled, dropped and blanked."""

    language: str
    noise: Noise = field(default=Noise(), kw_only=True)

    name = "denoising"
    citation = "Lample et al. 2018, arXiv:1711.00043"
    translates = False

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.language,)

    def pairs(self, text: Sentences) -> list[Pairs]:
        return [Pairs(self.noise(text), text)]
