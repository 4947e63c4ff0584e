"""The backbone of Transformers' own translation models, which keep their own forward pass and cache."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from hf_runmt.backbones.base import Backbone, Sources, Term
from hf_runmt.data.batches import IGNORED, Pairs
from hf_runmt.model.modeling_runmt import CACHE
from hf_runmt.text.languages import find_foreign_language


class Frame(NamedTuple):
    """The special tokens around a source sentence, and those that the decoder reads before its first word."""

    prefix: list[int]
    suffix: list[int]
    prompt: list[int]


class StockBackbone(Backbone):
    """Any Transformers encoder-decoder. A subclass says which special tokens frame each language."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        frames = self._frames_by_language()
        self.languages, self._frames = list(frames), list(frames.values())
        self.positions = model.config.max_position_embeddings - 1  # One goes to the language token.
        self._found: dict[str, str] = {}

    @abc.abstractmethod
    def _frames_by_language(self) -> dict[str, Frame]:
        """The frame of each language that the model has, by canonical code."""

    def find(self, code: str) -> str:
        if code not in self._found:
            self._found[code] = find_foreign_language(code, self.languages)
        return self._found[code]

    def frame(self, code: str) -> Frame:
        return self._frames[self.language_index(code)]

    def example_tokens(self, source: str, target: str) -> dict[str, list[str]]:
        frame = self.frame(source)._replace(prompt=self.frame(target).prompt)
        return {key: self.tokenizer.convert_ids_to_tokens(ids) for key, ids in frame._asdict().items()}

    def _framed(self, ids: list[int], language: int) -> list[int]:
        prefix, suffix, _ = self._frames[language]
        return [*prefix, *ids, *suffix]

    def _padded(self, rows: Sequence[list[int]], value: int) -> Tensor:
        padded = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)
        return padded.to(self.model.device)

    def allowed(self, sources: Sources, masked: bool | None) -> Tensor:
        allowed = torch.zeros(self.model.config.vocab_size, dtype=torch.bool)
        allowed[self.vocabulary.ordinary_ids] = allowed[self.vocabulary.eos_id] = True
        return allowed.to(sources.ids.device).expand(len(sources.ids), -1)

    def start(self, sources: Sources, beams: int, steps: int, columns: Tensor) -> "CachedDecoder":
        pad = self.vocabulary.pad_id
        rows = zip(sources.ids.tolist(), sources.lengths.tolist(), sources.languages.tolist(), strict=True)
        ids = self._padded([self._framed(row[:length], language) for row, length, language in rows], pad)
        states = self.model.get_encoder()(input_ids=ids, attention_mask=ids != pad).last_hidden_state
        prompts = self._padded([self._frames[language].prompt for language in sources.targets.tolist()], pad)
        return CachedDecoder(self.model, states, ids != pad, prompts, beams, columns)

    def loss(self, forward: Callable[..., Any], terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        sources, written, labels, weights = [], [], [], []
        for term in terms:
            pairs = term.batch
            assert isinstance(pairs, Pairs)
            language = self.language_index(pairs.source.language)
            prompt = self.frame(pairs.target.language).prompt
            sources += [self._framed(row, language) for row in pairs.source.tolist()]
            for row in pairs.target.tolist():
                written.append([*prompt, *row])
                labels.append([*[IGNORED] * (len(prompt) - 1), *row, self.vocabulary.eos_id])
            weights.append(pairs.weights.to(self.model.device))
        pad, sizes = self.vocabulary.pad_id, [len(weight) for weight in weights]
        ids = self._padded(sources, pad)
        inputs = {"attention_mask": ids != pad, "decoder_input_ids": self._padded(written, pad)}
        logits = forward(input_ids=ids, use_cache=False, **inputs).logits.split(sizes)
        parts = zip(terms, logits, self._padded(labels, IGNORED).split(sizes), weights, strict=True)
        sums = torch.stack([_weighted_loss(*part) for part in parts])
        return (sums * sums.new_tensor([term.scale for term in terms])).sum(), sums.detach()


def _weighted_loss(term: Term, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    flat = logits.flatten(0, 1).float()
    losses = F.cross_entropy(flat, labels.flatten(), reduction="none", label_smoothing=term.smoothing)
    return (losses.view_as(labels).sum(1) * weights).sum()


class CachedDecoder:
    """Steps through a stock encoder-decoder with the cache that it returns."""

    def __init__(
        self, model: Any, states: Tensor, mask: Tensor, prompts: Tensor, beams: int, columns: Tensor
    ) -> None:
        self._model, self._beams, self._columns = model, beams, columns
        repeated = (rows.repeat_interleave(beams, 0) for rows in (states, mask, prompts))
        self._states, self._mask, self._prompts = repeated
        self._cache: Any = None

    def step(self, tokens: Tensor | None) -> Tensor:
        output = self._model(
            encoder_outputs=BaseModelOutput(last_hidden_state=self._states),
            attention_mask=self._mask,
            decoder_input_ids=self._prompts if tokens is None else tokens.reshape(-1, 1),
            use_cache=True,
            **{CACHE: self._cache},
        )
        self._cache = output[CACHE]
        return output.logits[:, -1, self._columns].unflatten(0, (-1, self._beams))

    def select(self, rows: Tensor | None, parents: Tensor | None) -> None:
        every = torch.arange(len(self._states) // self._beams, device=self._states.device)
        kept = (every if rows is None else rows)[:, None] * self._beams + (0 if parents is None else parents)
        kept = kept.flatten()
        self._cache.self_attention_cache.reorder_cache(kept)
        if rows is not None:
            self._cache.cross_attention_cache.reorder_cache(kept)
            self._states, self._mask = self._states[kept], self._mask[kept]
