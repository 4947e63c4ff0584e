"""Adds languages and scripts to one of our own checkpoints."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hf_runmt.auto import RunmtForConditionalGeneration, RunmtTokenizer
from hf_runmt.backbones.loading import load_model
from hf_runmt.backbones.native.creation import describe_tokens
from hf_runmt.backbones.new_pieces import extend_backend
from hf_runmt.backbones.pretrained import Base
from hf_runmt.backbones.rows import by_name, carried_rows
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.vocabulary import Marked, finish_tokenizer
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError


def extended_tokenizer(base: Base, samples: Mapping[str, Sequence[str]]) -> RunmtTokenizer:
    old = base.tokenizer
    if all(map(base.translates, samples)):
        return old
    if type(old.backend_tokenizer.model).__name__ == "WordLevel":
        raise UserError(f"{base.name} has a vocabulary of whole words, so it cannot take a new language.")
    marked = Marked(
        {name: lines for name, lines in samples.items() if not base.translates(name)},
        old.moses,
        old.without_diacritics,
    )
    backend = extend_backend(
        old.backend_tokenizer, [line for lines in marked.lines.values() for line in lines]
    )
    marked.capitalized = {
        name: old.init_kwargs["capitalized"].get(name, []) for name in old.languages
    } | marked.capitalized
    return finish_tokenizer(backend, marked)


@torch.no_grad()
def extended_model(
    base: Base, corpora: Corpora, given: Mapping[str, Any], lexicon: Lexicon | None = None
) -> RunmtForConditionalGeneration:
    """A new language's embedding starts at the mean of the others'."""
    old, tokenizer = load_model(base.name, dtype=torch.float32)
    config = copy.deepcopy(old.config)
    config.update({key: value for key, value in given.items() if hasattr(config, key)})
    config.vocab_size, config.languages = len(corpora.tokenizer), corpora.tokenizer.languages
    config.trained_length = max(config.trained_length or 0, corpora.length_quantile(0.99))
    model = RunmtForConditionalGeneration(config)
    model.generation_config = old.generation_config
    describe_tokens(model, corpora)
    tokens = tokenizer.get_vocab(), corpora.tokenizer.get_vocab()
    languages = [{name: row for row, name in enumerate(each.config.languages)} for each in (old, model)]
    state = old.state_dict() | dict(model.named_buffers())
    state["embeddings.weight"] = carried_rows(old.embeddings.weight, *tokens, lexicon)
    state["output_bias"] = by_name(old.output_bias, *tokens, old.output_bias.mean())
    for key in ("encoder.languages.weight", "decoder.languages.weight"):
        state[key] = by_name(state[key], languages[0], languages[1], state[key].mean(0))
    for name, row in languages[
        0
    ].items():  # An old language keeps its tokens, whether or not it has text now.
        model.language_tokens[languages[1][name]] |= by_name(old.language_tokens[row], *tokens, False)
        model.foreign_tokens[languages[1][name]] = by_name(old.foreign_tokens[row], *tokens, True)
    model.load_state_dict(state)
    return model
