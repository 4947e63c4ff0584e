"""Li et al.'s objectives: real source-reference pairs teach a target language that has none."""

from dataclasses import dataclass, field

from hf_runmt.data.batches import Pairs, Request, Sentences
from hf_runmt.model.errors import UserError
from hf_runmt.objectives.base import Asking, Generating


@dataclass(frozen=True)
class WithReference(Generating):
    """An objective that reads source-reference pairs and translates them into `target`."""

    source: str
    reference: str
    target: str

    citation = "Li et al. 2020, arXiv:2004.02127"
    sides = 2

    @property
    def reads(self) -> tuple[str, ...]:
        return self.source, self.reference

    @property
    def hops(self) -> list[tuple[str, str]]:
        return [(self.source, self.target), (self.reference, self.target)]


@dataclass(frozen=True)
class ByAgreement(WithReference):
    """An objective that translates both sides of a pair together, into one agreed sentence."""

    @property
    def stream(self) -> str:
        """One name for RAT and RABT, so that they read the same pairs and one decode answers both."""
        return f"agreement_{'-'.join(self.languages)}"


@dataclass(frozen=True)
class RAT(ByAgreement):
    """Reference agreement translation: learn to write what the sources agree on. Equations 5 to 7.

    It trains on the model's own output, and can make a weak model collapse into repetition.

    Attributes:
        smoothing: Label smoothing of the agreed translation.
        denoise: Pass that translation through the model once more, as the authors' code does.
    """

    smoothing: float = field(default=0.1, kw_only=True)
    denoise: bool = field(default=False, kw_only=True)

    name = "rat"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.smoothing < 1:
            raise UserError(f"The smoothing of {self.label} must be at least 0 and below 1.")

    def pairs(self, source: Sentences, reference: Sentences) -> Asking:
        agreed = yield Request([source, reference], self.target, self.search)
        if self.denoise:
            agreed = yield Request([agreed], self.target, self.search)
        return [Pairs(side, agreed, smoothing=self.smoothing) for side in (source, reference)]


@dataclass(frozen=True)
class RABT(ByAgreement):
    """Reference agreement back-translation: get both sources back from what they agree on. Equation 8."""

    name = "rabt"

    def pairs(self, source: Sentences, reference: Sentences) -> Asking:
        agreed = yield Request([source, reference], self.target, self.search)
        return [Pairs(agreed, source), Pairs(agreed, reference)]


@dataclass(frozen=True)
class XBT(WithReference):
    """Cross-lingual back-translation: get each side of a pair from the other's translation. Equation 9."""

    name = "xbt"

    def pairs(self, source: Sentences, reference: Sentences) -> Asking:
        requests = [Request([side], self.target, self.search) for side in (source, reference)]
        from_source, from_reference = yield requests
        return [Pairs(from_source, reference), Pairs(from_reference, source)]
