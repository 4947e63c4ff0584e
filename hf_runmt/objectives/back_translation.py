"""Learning to get back a real sentence from its translation."""

from dataclasses import dataclass

from hf_runmt.data.batches import Pairs, Request, Sentences
from hf_runmt.objectives.base import Asking, Generating


@dataclass(frozen=True)
class BackTranslation(Generating):
    """Translate `language` into `via`, and train on the way back: Li et al.'s equations 2 to 4."""

    language: str
    via: str

    name = "bt"
    citation = "Sennrich et al. 2016, arXiv:1511.06709"

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.language,)

    def pairs(self, text: Sentences) -> Asking:
        translated = yield Request([text], self.via, self.search)
        return [Pairs(translated, text)]


@dataclass(frozen=True)
class HighOrderBackTranslation(Generating):
    """Translate through each language of `via` in turn, and train from the last: Li et al.'s section 3.4."""

    language: str
    via: tuple[str, ...]

    name = "high_order_bt"
    citation = "Li et al. 2020, arXiv:2004.02127"

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.language,)

    def pairs(self, text: Sentences) -> Asking:
        translated = text
        for language in self.via:
            translated = yield Request([translated], language, self.search)
        return [Pairs(translated, text)]
