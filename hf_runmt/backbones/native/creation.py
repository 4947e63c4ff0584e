"""A new model for prepared data."""

from typing import TYPE_CHECKING, Any

import torch

from hf_runmt.auto import RunmtConfig, RunmtForConditionalGeneration
from hf_runmt.backbones.settings import ModelSettings, save_search
from hf_runmt.data.batches import Search
from hf_runmt.data.vocabulary import foreign_tokens, name_tokens, token_strings
from hf_runmt.lexicon.embeddings import start_from_lexicon
from hf_runmt.model.languages import find_language

if TYPE_CHECKING:
    from hf_runmt.data.corpora import Corpora
    from hf_runmt.lexicon.tables import Lexicon

# In a very large corpus nearly every token turns up by accident. Rarer ones than this do not count.
MIN_TOKEN_SHARE = 5e-7


def new_model(
    corpora: "Corpora", settings: ModelSettings | None = None, lexicon: "Lexicon | None" = None, **config: Any
) -> RunmtForConditionalGeneration:
    """Random weights, with the languages, vocabulary and vocabulary mask of `corpora`.

    With a `lexicon`, the weights start nearer to translating word by word.
    """
    settings = settings or ModelSettings()
    config |= {key: value for key, value in vars(settings).items() if key not in vars(Search())}
    config |= {"languages": corpora.languages, "trained_length": corpora.length_quantile(0.99)}
    model = RunmtForConditionalGeneration(RunmtConfig(len(corpora.tokenizer), **config))
    model.generation_config.min_new_tokens = 1
    save_search(model, settings)
    describe_tokens(model, corpora)
    if lexicon is not None:
        start_from_lexicon(model, lexicon, corpora)
    return model


def describe_tokens(model: RunmtForConditionalGeneration, corpora: "Corpora") -> None:
    """Fill in what the model knows about its tokens, for the languages of `corpora`."""
    counts, known = torch.from_numpy(corpora.token_counts), model.config.languages
    rows = [known.index(find_language(language, known)) for language in corpora.languages]
    model.language_tokens.zero_()[rows] = counts > counts.sum(1, keepdim=True) * MIN_TOKEN_SHARE
    model.foreign_tokens[rows] = foreign_tokens(counts)
    model.continues_word.copy_(corpora.vocabulary.continues_word)
    model.marks_name.copy_(name_tokens(corpora.tokenizer))
    tokens = [token.strip() for token in token_strings(corpora.tokenizer)]
    model.config.digit_ids = [number for number, token in enumerate(tokens) if token.isdecimal()]
    model.config.numeral_ids = [number for number, token in enumerate(tokens) if token[:1].isnumeric()]
