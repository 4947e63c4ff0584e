"""A new model for prepared data."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch

from hf_runmt.auto import RunmtConfig, RunmtForConditionalGeneration
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.vocabulary import foreign_tokens, name_tokens
from hf_runmt.lexicon.embeddings import start_from_lexicon
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError

# In a very large corpus nearly every token turns up by accident. Rarer ones than this do not count.
MIN_TOKEN_SHARE = 5e-7


@dataclass(frozen=True)
class ModelSettings:
    """The `model` section of a recipe. `RunmtConfig` explains the fields."""

    d_model: int = 256
    ffn_dim: int = 1024
    encoder_layers: int = 3
    decoder_layers: int = 3
    num_attention_heads: int = 4
    activation_function: Literal["gelu", "relu"] = "gelu"
    pre_norm: bool = True
    dropout: float = 0.1
    attention_dropout: float = 0.0
    max_position_embeddings: int = 256
    use_vocabulary_mask: bool = True
    sampled_softmax: float = 1.0
    num_beams: int = 4
    length_penalty: float = 1.0

    def __post_init__(self) -> None:
        sizes = self.d_model, self.ffn_dim, self.encoder_layers, self.decoder_layers, self.num_attention_heads
        if min(*sizes, self.num_beams) < 1:
            raise UserError("The model's sizes and num_beams must be at least 1.")
        if self.d_model % self.num_attention_heads or self.d_model % 2:
            raise UserError(
                f"d_model must be even and a multiple of num_attention_heads, not {self.d_model}."
            )
        if not (0 <= self.dropout < 1 and 0 <= self.attention_dropout < 1):
            raise UserError("Dropout must be at least 0 and below 1.")
        if not 0 < self.sampled_softmax <= 1:
            raise UserError(f"sampled_softmax must be above 0 and at most 1, not {self.sampled_softmax}.")


def new_model(
    corpora: Corpora,
    settings: ModelSettings | None = None,
    lexicon: Lexicon | None = None,
    **config_fields: Any,
) -> RunmtForConditionalGeneration:
    """Random weights, with the languages, vocabulary and vocabulary mask of `corpora`.

    With a `lexicon`, the weights start nearer to translating word by word.
    """
    shape = asdict(settings or ModelSettings())
    search = {key: shape.pop(key) for key in ("num_beams", "length_penalty")}
    config = RunmtConfig(
        vocab_size=len(corpora.tokenizer),
        languages=corpora.languages,
        trained_length=corpora.length_quantile(0.99),
        **shape,
        **config_fields,
    )
    model = RunmtForConditionalGeneration(config)
    model.generation_config.update(min_new_tokens=1, **search)
    describe_tokens(model, corpora)
    if lexicon is not None:
        start_from_lexicon(model, lexicon)
    return model


def describe_tokens(model: RunmtForConditionalGeneration, corpora: Corpora) -> None:
    """Fill in what the model knows about its tokens, for the languages of `corpora`."""
    counts = torch.from_numpy(corpora.token_counts)
    rows = [model.config.languages.index(language) for language in corpora.languages]
    model.language_tokens.zero_()[rows] = counts > counts.sum(1, keepdim=True) * MIN_TOKEN_SHARE
    model.foreign_tokens[rows] = foreign_tokens(counts)
    model.continues_word.copy_(corpora.vocabulary.continues_word)
    model.marks_name.copy_(name_tokens(corpora.tokenizer))
