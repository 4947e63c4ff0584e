"""What every answerer has, and the one that is the model itself."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Direction, Hypotheses, Request
from hf_runmt.data.codec import Codec
from hf_runmt.decoding import Engine
from hf_runmt.objectives import Objective

if TYPE_CHECKING:  # Translating needs no datasets, which is slow to import.
    from hf_runmt.data.corpora import Corpora
    from hf_runmt.lexicon.tables import Lexicon

ANSWERERS: dict[str, type["Answerer"]] = {}  # by the name that a stage gives as `answers`


class Material(NamedTuple):
    """What a teacher may learn from: a run's text, the objectives that will ask it, and the run's folder."""

    corpora: "Corpora"
    objectives: Sequence[Objective]
    folder: Path


class Answerer(abc.ABC):
    """Turns requests for translations into hypotheses. A subclass with a `name` can teach a stage.

    Attributes:
        codec: The tokenizer and languages of the ids that it reads and writes.
        reads_dictionary: Whether it makes use of `--dictionary`.
        stores: The files that `learn` writes. They are deleted if the plan changes before training.
    """

    name: ClassVar[str]
    reads_dictionary: ClassVar[bool] = False
    stores: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            ANSWERERS[cls.name] = cls

    def __init__(self, codec: Codec) -> None:
        self.codec = codec

    @abc.abstractmethod
    def __call__(self, requests: Sequence[Request]) -> list[Hypotheses]:
        """One reply for each request."""

    @property
    def directions(self) -> list[Direction]:
        """Those that it has learned."""
        return self.codec.directions

    def without_mask(self) -> "Answerer":
        """The same, but free to write the tokens of any language."""
        return self

    @classmethod  # noqa: B027
    def learn(cls, material: Material) -> None:
        """Store what teaching needs in `material.folder`, unless it is there. One process calls this."""

    @classmethod
    def starting_lexicon(cls, material: Material) -> "Lexicon | None":
        """Word translations from which a new model takes its first weights, if this teaches it first."""
        return None

    @classmethod
    def for_training(cls, material: Material, backbone: Backbone) -> "Answerer":
        """The instance that answers while `backbone` trains."""
        return cls(backbone)


class ByModel(Answerer):
    """Translates with a model, through the engine, whose arguments these are."""

    name = "model"

    def __init__(self, codec: Backbone, use_vocabulary_mask: bool | None = None, bf16: bool = False) -> None:
        self.codec, self._engine = codec, Engine(codec, use_vocabulary_mask, bf16)

    def __call__(self, requests: Sequence[Request]) -> list[Hypotheses]:
        return self._engine(requests)

    def without_mask(self) -> Answerer:
        return ByModel(self._engine.backbone, False, self._engine.bf16)
