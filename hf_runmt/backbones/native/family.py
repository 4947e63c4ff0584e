"""The backbone of our own model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_runmt.backbones.base import Backbone, Sources, Term
from hf_runmt.backbones.native.extension import PretrainedNative
from hf_runmt.backbones.native.products import linear
from hf_runmt.backbones.native.static import StaticDecoder
from hf_runmt.data.batches import IGNORED, Direction, Masked, Pairs, Sentences, with_eos
from hf_runmt.data.vocabulary import token_strings
from hf_runmt.model.constraints import in_names
from hf_runmt.model.modeling_runmt import Block, Tokens
from hf_runmt.model.normalization import NUMBER_SLOTS, WORD_SLOTS
from hf_runmt.text.habits import Writing, guess_writing


class NativeBackbone(Backbone):
    trains = frozenset({"pairs", "fragments", "masked"})
    pretrained = PretrainedNative
    thread_safe = exports_by_direction = True
    knows_all_directions = fluent = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.languages = model.config.languages
        self.positions = model.config.max_position_embeddings
        self.trained_length = model.config.trained_length

    @property
    def masked_languages(self) -> Sequence[str]:
        return self.model.config.masked_languages

    @property
    def has_slots(self) -> bool:  # type: ignore[override]
        return self.model.config.slots

    def encode_text(self, lines: Sequence[str], language: str) -> list[list[int]]:
        return super().encode_text(lines, self.find(language))

    def shared_ids(self, *languages: str) -> list[int]:
        """The ids of the tokens that all of `languages` use, commonest first."""
        used = self.model.language_tokens[list(map(self.language_index, languages))].all(0)
        return used.nonzero().flatten().tolist()

    def _tokens_of(self, *languages: str) -> list[str]:
        return self.tokenizer.convert_ids_to_tokens(self.shared_ids(*languages))

    def _guess_writing(self, language: str) -> Writing:
        tokens, capitalized = self._tokens_of(language), self.tokenizer.init_kwargs.get("capitalized") or {}
        return guess_writing(tokens, capitalized.get(self.find(language), ()))

    def stand_ins(self, source: str, target: str) -> tuple[Sequence[str], Sequence[str]]:
        """Slots or, for a model without them, the commonest names that both languages have."""
        if self.has_slots:
            return WORD_SLOTS, NUMBER_SLOTS
        known = [self.habits.of(language).usual for language in (source, target)]
        words = [token[1:] for token in self._tokens_of(source, target) if token.istitle() and len(token) > 3]
        names = [word for word in words if all(usual.get(word.lower()) == word for usual in known)]
        return names[:12] or super().stand_ins(source, target)[0], ()

    def export(self, direction: Direction, folder: Path, quantization: str) -> None:
        from hf_runmt.backbones.native.export import NativeConverter

        tokens, languages = token_strings(self.tokenizer), list(map(self.language_index, direction))
        NativeConverter(self.model, tokens, languages).convert(str(folder), quantization=quantization)

    def allowed(self, sources: Sources, masked: bool | None) -> Tensor:
        return self.model.allowed_tokens(sources.ids, sources.mask, sources.targets, masked)

    def foreign_tokens(self, source: Sentences, target: str) -> Tensor:
        model = self.model
        foreign = model.foreign_tokens[self.language_index(target)].cpu().repeat(len(source), 1)
        names = in_names(source.ids, source.mask, model.continues_word.cpu(), model.marks_name.cpu())
        rows, at = names.nonzero(as_tuple=True)
        foreign[rows, source.ids[rows, at]] = False
        return foreign

    def fill(self, text: Masked) -> tuple[Tensor, Tensor]:
        with self.evaluating():
            states = self.model.predicting_states([self._block(Term(text))])
            logits = linear(states, self.model.embeddings.weight, self.model.output_bias)
        return logits.cpu(), text.labels[text.labels != IGNORED]

    def start(self, sources: Sources, beams: int, steps: int, columns: Tensor) -> StaticDecoder:
        source = self._closed(sources.ids, sources.lengths, sources.languages[:, None])
        return StaticDecoder(self.model, source, sources.targets, beams, steps, columns)

    def loss(self, forward: Callable[..., Any], terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        return forward(blocks=[self._block(term) for term in terms])

    def _closed(self, ids: Tensor, lengths: Tensor, languages: Tensor) -> Tokens:
        """The model's input for these sentences, each with its `</s>`."""
        ids = with_eos(ids, lengths, self.vocabulary)
        positions = torch.arange(ids.shape[1], device=ids.device)
        return Tokens(ids, positions <= lengths[:, None], positions, languages)

    def _block(self, term: Term) -> Block:
        batch = term.batch
        if isinstance(batch, Masked):
            languages = torch.tensor([self.language_index(code) for code in batch.languages])[batch.segments]
            source, target = Tokens(batch.ids, batch.mask, batch.positions, languages), None
            labels, weights, partners = batch.labels, torch.ones(len(batch.ids)), None
        else:
            source, target, labels = self._format(batch)
            weights, partners = batch.weights.float(), batch.partners
        return Block(source, target, labels, weights, term.scale, term.smoothing, partners)

    def _format(self, pairs: Pairs) -> tuple[Tokens, Tokens, Tensor]:
        """What the encoder reads, what the decoder reads, and the labels."""
        source, target = (
            self._closed(side.ids, side.lengths, torch.tensor(self.language_index(side.language)))
            for side in (pairs.source, pairs.target)
        )
        if pairs.offsets is not None:
            target.mask = target.positions < pairs.target.lengths[:, None]
            target.positions = target.positions + pairs.offsets[:, None]
        labels = target.ids.masked_fill(~target.mask, IGNORED)
        target.ids = self.model.prepare_decoder_input_ids_from_labels(labels)
        return source, target, labels
