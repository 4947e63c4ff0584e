"""The interface that the engine and the trainers need from a model family."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from hf_runmt.backbones.native.products import fast_products
from hf_runmt.data.batches import Batch, Masked, Search, Sentences
from hf_runmt.data.vocabulary import describe_vocabulary, encode_lines
from hf_runmt.model.languages import find_language
from hf_runmt.model.normalization import normalize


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


class Backbone(abc.ABC):
    """A model and its tokenizer.

    Attributes:
        languages: Canonical codes.
        positions: The longest sentence in tokens, plus one for `</s>`.
        trains: Which of `"pairs"`, `"fragments"` and `"masked"` the loss accepts.
        thread_safe: Whether decoding leaves the model as it is. Some families resize tables as they run.
    """

    languages: list[str]
    positions: int
    trains: ClassVar[frozenset[str]] = frozenset({"pairs"})
    thread_safe: ClassVar[bool] = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.vocabulary = describe_vocabulary(tokenizer)

    def find(self, code: str) -> str:
        """The member of `languages` that `code` means."""
        return find_language(code, self.languages)

    def language_index(self, code: str) -> int:
        return self.languages.index(self.find(code))

    def serves(self, source: str, target: str) -> bool:
        """Whether the model can attempt a direction, trained or not."""
        return True

    def encode_text(self, lines: Sequence[str], language: str) -> list[list[int]]:
        return encode_lines(self.tokenizer, [normalize(line, language) for line in lines], language)

    def decode_text(self, sentences: Sentences) -> list[str]:
        return self.tokenizer.batch_decode(sentences.tolist(), skip_special_tokens=True)

    def default_search(self) -> Search:
        """The search that is saved with the model."""
        saved, config = self.model.generation_config, self.model.config
        return Search(
            num_beams=saved.num_beams or 1,
            length_penalty=1.0 if saved.length_penalty is None else saved.length_penalty,
            length_ratio=getattr(config, "length_ratio", 2.0),
            length_slack=getattr(config, "length_slack", 10),
        )

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        training = [module for module in self.model.modules() if module.training]
        for module in training:
            module.training = False
        try:
            with torch.no_grad(), fast_products(fixed_weights=True):
                yield
        finally:
            for module in training:
                module.training = True

    def foreign_tokens(self, source: Sentences, target: str) -> Tensor | None:
        """[rows, vocabulary]: tokens typical of a language other than `target`, if the model records them."""
        return None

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
