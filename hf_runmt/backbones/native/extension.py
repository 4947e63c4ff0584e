"""Starts from one of our own checkpoints, and adds languages and scripts to it."""

import copy
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hf_runmt.auto import RunmtForConditionalGeneration
from hf_runmt.backbones.loading import load_weights
from hf_runmt.backbones.native.creation import describe_tokens
from hf_runmt.backbones.new_pieces import extend_backend
from hf_runmt.backbones.pretrained import Pretrained, Samples
from hf_runmt.backbones.rows import by_name, carried_rows
from hf_runmt.backbones.settings import SAMPLED_SOFTMAX, ModelSettings
from hf_runmt.data.vocabulary import Marked, finish_tokenizer
from hf_runmt.model.configuration_runmt import FORMAT_VERSION
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import find_language

if TYPE_CHECKING:
    from hf_runmt.data.corpora import Corpora
    from hf_runmt.lexicon.tables import Lexicon


class PretrainedNative(Pretrained):
    changeable = (*Pretrained.changeable, "use_vocabulary_mask", "sampled_softmax", "beam_repetition_penalty")
    becomes_native = True

    def knows(self, language: str) -> bool:
        try:
            return bool(find_language(language, self.config.languages))
        except UserError:
            return False

    def planned_shape(self, dropout: float, accelerated: bool) -> ModelSettings:
        return dataclasses.replace(self.shape(), dropout=dropout, sampled_softmax=SAMPLED_SOFTMAX)

    def learning_rate(self, lora: bool) -> float:
        """About the rate of the last stage of a default plan at its width."""
        return round(0.4 / self.config.d_model * min(1, 256 / self.config.d_model), 6)

    def fitted_tokenizer(self, samples: Samples, folder: Path, most_tokens: int | None) -> Any:
        old, added = self.tokenizer, {name: lines for name, lines in samples.items() if not self.knows(name)}
        if not added:
            return old
        if type(old.backend_tokenizer.model).__name__ == "WordLevel":
            raise UserError(f"{self.name} has a vocabulary of whole words, so it cannot take a new language.")
        marked = Marked(added, old.moses, old.without_diacritics, old.case_marks)
        lines = [line for lines in marked.lines.values() for line in lines]
        earlier = {name: old.init_kwargs["capitalized"].get(name, []) for name in old.languages}
        marked.capitalized = earlier | marked.capitalized
        tokenizer = finish_tokenizer(extend_backend(old.backend_tokenizer, lines), marked)
        tokenizer.init_kwargs["habits"] = old.init_kwargs.get("habits", {})
        return tokenizer

    @torch.no_grad()
    def first_model(self, corpora: "Corpora", shape: ModelSettings, lexicon: "Lexicon | None") -> Any:
        """A new language's embedding starts at the mean of the others'."""
        old = load_weights(self.name, dtype=torch.float32)
        config = copy.deepcopy(old.config)
        config.update({key: vars(shape)[key] for key in self.changeable if hasattr(config, key)})
        config.vocab_size, config.languages = len(corpora.tokenizer), corpora.tokenizer.languages
        config.trained_length = max(config.trained_length or 0, corpora.length_quantile(0.99))
        config.format_version = FORMAT_VERSION
        model = RunmtForConditionalGeneration(config)
        model.generation_config = old.generation_config
        describe_tokens(model, corpora)
        tokens = self.tokenizer.get_vocab(), corpora.tokenizer.get_vocab()
        before, after = ({name: row for row, name in enumerate(m.config.languages)} for m in (old, model))
        state = old.state_dict() | dict(model.named_buffers())
        state["embeddings.weight"] = carried_rows(old.embeddings.weight, *tokens, lexicon)
        state["output_bias"] = by_name(old.output_bias, *tokens, old.output_bias.mean())
        for key in ("encoder.languages.weight", "decoder.languages.weight"):
            state[key] = by_name(state[key], before, after, state[key].mean(0))
        for name, row in before.items():  # An old language keeps its tokens, whether or not it has text now.
            model.language_tokens[after[name]] |= by_name(old.language_tokens[row], *tokens, False)
            model.foreign_tokens[after[name]] = by_name(old.foreign_tokens[row], *tokens, True)
        model.load_state_dict(state)
        return model
