"""The interface that the engine and the trainers need from a model family."""

import abc
import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from hf_runmt.backbones.loading import save_model
from hf_runmt.backbones.native.products import fast_products
from hf_runmt.backbones.pretrained import Pretrained
from hf_runmt.data.batches import Batch, Direction, Masked, Search
from hf_runmt.data.codec import Codec


@dataclasses.dataclass
class Sources:
    """Sentences to decode from, each with languages of its own, as indices into `Backbone.languages`."""

    ids: Tensor  # [rows, length], padded on the right, with no special tokens
    lengths: Tensor
    languages: Tensor
    targets: Tensor

    def take(self, rows: Tensor, device: torch.device) -> "Sources":
        lengths = self.lengths[rows]
        parts = self.ids[rows, : int(lengths.max())], lengths, self.languages[rows], self.targets[rows]
        return Sources(*(part.to(device) for part in parts))

    @property
    def mask(self) -> Tensor:
        return torch.arange(self.ids.shape[1], device=self.ids.device) < self.lengths[:, None]


@dataclasses.dataclass
class Term:
    """One batch's part in an update: `scale` times the weighted sum of its tokens' losses."""

    batch: Batch
    scale: float = 1.0
    smoothing: float = 0.0


class Decoder(Protocol):
    """A decode in progress, with the same number of beams for each source row."""

    def step(self, tokens: Tensor | None) -> Tensor:
        """Logits [rows, beams, columns] after `tokens` [rows, beams].

        The first step has no tokens, and may give one beam to stand for all.
        """

    def select(self, rows: Tensor | None, parents: Tensor | None) -> None:
        """Keep only `rows`, and continue each kept row's beams from its beams `parents` [kept, beams]."""


class Backbone(Codec, abc.ABC):
    """A model and its tokenizer. A subclass stands for a family, and sets `languages` and `positions`.

    Attributes:
        pretrained: How a run starts from one of the family's checkpoints, and what its plan should be.
        trains: Which of `"pairs"`, `"fragments"` and `"masked"` the loss accepts.
        thread_safe: Whether decoding leaves the model as it is. Some families resize tables as they run.
        exports_by_direction: Whether an export serves one direction only.
    """

    pretrained: ClassVar[type[Pretrained]] = Pretrained
    trains: ClassVar[frozenset[str]] = frozenset({"pairs"})
    thread_safe: ClassVar[bool] = False
    exports_by_direction: ClassVar[bool] = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    def language_index(self, code: str) -> int:
        return self.languages.index(self.find(code))

    @property
    def directions(self) -> list[Direction]:
        """Those that it was trained on or, where the model does not say, all of them."""
        return [(a, b) for a, b in getattr(self.model.config, "directions", ())] or super().directions

    def default_search(self) -> Search:
        """The search that is saved with the model."""
        saved, config = self.model.generation_config, self.model.config
        return Search(
            num_beams=saved.num_beams or 1,
            length_penalty=1.0 if saved.length_penalty is None else saved.length_penalty,
            length_ratio=getattr(config, "length_ratio", 2.0),
            length_slack=getattr(config, "length_slack", 10),
        )

    def export(self, direction: Direction, folder: Path, quantization: str) -> None:
        """Convert the model for CTranslate2, by that library's converter for Transformers."""
        from ctranslate2.converters import TransformersConverter

        self.model.config.tokenizer_class = type(self.tokenizer).__name__  # The converter reads it.
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            save_model(self.model, self.tokenizer, Path(scratch))
            TransformersConverter(scratch).convert(str(folder), quantization=quantization)

    def example_tokens(self, source: str, target: str) -> dict[str, list[str]] | None:
        """The special tokens that example code must add by hand, or `None` if the tokenizer adds them."""
        return None

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Run the model without dropout or gradients, and then leave it as it was."""
        training = [module for module in self.model.modules() if module.training]
        for module in training:
            module.training = False
        try:
            with torch.no_grad(), fast_products(fixed_weights=True):
                yield
        finally:
            for module in training:
                module.training = True

    def fill(self, text: Masked) -> tuple[Tensor, Tensor]:
        """The logits and labels of the hidden tokens, for a family that trains on masked text."""
        raise NotImplementedError

    @abc.abstractmethod
    def allowed(self, sources: Sources, masked: bool | None) -> Tensor:
        """[rows, vocabulary]: the tokens that each row may write. `masked` overrides the saved setting."""

    @abc.abstractmethod
    def start(self, sources: Sources, beams: int, steps: int, columns: Tensor) -> Decoder:
        """Encode `sources` for at most `steps` steps, whose logits are for the token ids `columns`."""

    @abc.abstractmethod
    def loss(self, forward: Callable[..., Any], terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        """The total to train on, and each term's unscaled sum, from one call of the wrapped model."""
