"""The backbones of Transformers' own translation models, which keep their own forward pass and cache."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from hf_runmt.backbones.base import Backbone, Sources, Term
from hf_runmt.backbones.language_tokens import language_tokens
from hf_runmt.data.batches import IGNORED, Pairs
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language
from hf_runmt.model.modeling_runmt import CACHE
from hf_runmt.text.languages import find_foreign_language


class Frame(NamedTuple):
    """The special tokens around a source sentence, and those that the decoder reads before its first word."""

    prefix: list[int]
    suffix: list[int]
    prompt: list[int]


class StockBackbone(Backbone):
    """mBART, M2M-100 and NLLB. Their tokenizers tell where a sentence's language token goes."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        frames = self._frames_by_language()
        self.languages, self._frames = list(frames), list(frames.values())
        self.positions = model.config.max_position_embeddings - 1  # One goes to the language token.
        self._found: dict[str, str] = {}

    def _frames_by_language(self) -> dict[str, Frame]:
        tokenizer, frames = self.tokenizer, {}
        ids = {
            code: tokenizer.convert_tokens_to_ids(token) for code, token in language_tokens(tokenizer).items()
        }
        eos, leads = tokenizer.eos_token_id, bool(tokenizer.prefix_tokens)
        for code, token in ids.items():
            # The first mBART starts its output from the language token. The others start from `</s>`.
            prompt = [token] if self.model.config.model_type == "mbart" and not leads else [eos, token]
            frames[code] = Frame([token], [eos], prompt) if leads else Frame([], [eos, token], prompt)
        return frames

    def find(self, code: str) -> str:
        if code not in self._found:
            self._found[code] = find_foreign_language(code, self.languages)
        return self._found[code]

    def frame(self, code: str) -> Frame:
        return self._frames[self.language_index(code)]

    def _prompt(self, language: int) -> list[int]:
        return self._frames[language].prompt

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
        prompts = self._padded([self._prompt(language) for language in sources.targets.tolist()], pad)
        return CachedDecoder(self.model, states, ids != pad, prompts, beams, columns)

    def loss(self, forward: Callable[..., Any], terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        sources, inputs, labels, weights = [], [], [], []
        for term in terms:
            pairs = term.batch
            assert isinstance(pairs, Pairs)
            language, prompt = (
                self.language_index(pairs.source.language),
                self._prompt(self.language_index(pairs.target.language)),
            )
            sources += [self._framed(row, language) for row in pairs.source.tolist()]
            for row in pairs.target.tolist():
                inputs.append([*prompt, *row])
                labels.append([*[IGNORED] * (len(prompt) - 1), *row, self.vocabulary.eos_id])
            weights.append(pairs.weights.to(self.model.device))
        pad, sizes = self.vocabulary.pad_id, [len(weight) for weight in weights]
        ids = self._padded(sources, pad)
        logits = forward(
            input_ids=ids,
            attention_mask=ids != pad,
            decoder_input_ids=self._padded(inputs, pad),
            use_cache=False,
        ).logits
        parts = zip(
            terms, logits.split(sizes), self._padded(labels, IGNORED).split(sizes), weights, strict=True
        )
        sums = torch.stack([_weighted_loss(*part) for part in parts])
        return (sums * sums.new_tensor([term.scale for term in terms])).sum(), sums.detach()


class MarianBackbone(StockBackbone):
    """One direction, with a tokenizer for each side."""

    def _frames_by_language(self) -> dict[str, Frame]:
        tokenizer = self.tokenizer
        if not (tokenizer.source_lang and tokenizer.target_lang) or tokenizer.separate_vocabs:
            raise UserError(
                "A Marian model needs one vocabulary, and source_lang and target_lang in its tokenizer."
            )
        frame = Frame([], [tokenizer.eos_token_id], [self.model.config.decoder_start_token_id])
        return {canonical_language(code): frame for code in (tokenizer.source_lang, tokenizer.target_lang)}

    def serves(self, source: str, target: str) -> bool:
        return [self.find(source), self.find(target)] == self.languages


def _weighted_loss(term: Term, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    losses = F.cross_entropy(
        logits.flatten(0, 1).float(), labels.flatten(), reduction="none", label_smoothing=term.smoothing
    )
    return (losses.view_as(labels).sum(1) * weights).sum()


class CachedDecoder:
    """Steps through a stock encoder-decoder with the cache that it returns."""

    def __init__(
        self, model: Any, states: Tensor, mask: Tensor, prompts: Tensor, beams: int, columns: Tensor
    ) -> None:
        self._model, self._beams, self._columns = model, beams, columns
        self._states, self._mask, self._prompts = (
            x.repeat_interleave(beams, 0) for x in (states, mask, prompts)
        )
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
