"""The settings of joint EM."""

from dataclasses import dataclass
from typing import Literal

from hf_runmt.data.batches import MAX_BEAMS, Direction
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language

REAL_SHARE = 0.25  # of a direction's loss. docs/results.md compares others.

Weighting = Literal["softmax", "per_token", "none"]


@dataclass(frozen=True)
class JointSettings:
    """The `joint` section of a recipe.

    Attributes:
        pair: The two languages. The planner chooses them if none are named.
        iterations: The most E-steps and M-steps. They share the joint stage's steps equally.
        patience: Stop after this many iterations in a row with no better validation score.
        iteration_sentences: The most sentences of each language in an E-step. Iterations take different ones.
        k: Translations of each sentence.
        beam: The width of the search for them.
        sample: Draw them from the model, in place of searching.
        weights: A softmax over a sentence's translations, each one's probability per token, or all 1.
        tagged: Start each synthetic source with `<mask>`, so that the model can tell it from a real one.
        real_share: The least share of a direction's loss that its real pairs get. 0 is the paper's sum.
        batch_tokens, batch_size: The most padded tokens and sentences of each direction in a step.
        separate_models: Train a model for each direction, as the paper does.
    """

    pair: tuple[str, ...] = ()
    iterations: int = 3
    patience: int = 2
    iteration_sentences: int | None = None
    k: int = 1
    beam: int = 4
    sample: bool = False
    weights: Weighting = "softmax"
    tagged: bool = False
    real_share: float = REAL_SHARE
    batch_tokens: int = 2000
    batch_size: int | None = None
    separate_models: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "pair", tuple(map(canonical_language, self.pair)))
        if len(self.pair) not in (0, 2):
            raise UserError("pair takes two languages, as in fa,es.")
        for name in ("patience", "iteration_sentences", "k", "beam", "batch_tokens", "batch_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"{name} must be at least 1, not {value}.")
        if self.iterations < 0 or not 0 <= self.real_share < 1:
            raise UserError("iterations must be 0 or more, and real_share from 0 to below 1.")
        if max(self.k, self.beam) > MAX_BEAMS:
            raise UserError(f"k and beam must be at most {MAX_BEAMS}.")
        if self.k > self.beam and not self.sample:
            raise UserError(
                f"k is {self.k}, but a beam of {self.beam} finds only {self.beam}. Lower --k or raise --beam."
            )

    @property
    def directions(self) -> list[Direction]:
        return [(self.pair[0], self.pair[1]), (self.pair[1], self.pair[0])]
