"""First weights that are already near to translating word by word."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.auto import RunmtForConditionalGeneration
from hf_runmt.data.vocabulary import token_strings
from hf_runmt.lexicon.spelling import shared_parts
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.lexicon.usage import usage_vectors

if TYPE_CHECKING:  # Translating needs no datasets, which is slow to import.
    from hf_runmt.data.corpora import Corpora

# Rules of thumb: the times that each embedding moves halfway to its translations', and the multiple of the
# identity that is added to source attention's query and key matrices.
SMOOTHING_STEPS, MATCHING_GAIN = 8, 0.7
RANDOM_SHARE = 0.5  # of an embedding, against 1 each for its spelling and its usage


@torch.no_grad()
def start_from_lexicon(model: RunmtForConditionalGeneration, lexicon: Lexicon, corpora: "Corpora") -> None:
    """Give like embeddings to translations, and to tokens that are spelt alike or used alike in `corpora`.

    Source attention begins by passing embeddings through.
    """
    embeddings, links = model.embeddings.weight, token_links(lexicon, model.config.vocab_size)
    width, parts = model.config.d_model, shared_parts(token_strings(corpora.tokenizer))
    spelling = torch.from_numpy(parts @ torch.randn(parts.shape[1], width).numpy()) * width**-0.5
    embeddings.mul_(RANDOM_SHARE).add_(spelling).add_(usage_vectors(corpora, width))
    for _ in range(SMOOTHING_STEPS):
        embeddings.lerp_(links @ embeddings, 0.5)
    embeddings.copy_(F.normalize(embeddings))
    identity = torch.eye(model.config.d_model)
    for layer in model.decoder.layers:
        attention: Any = layer.source_attention
        attention.q_proj.weight += MATCHING_GAIN * identity
        attention.kv_proj.weight += torch.cat([MATCHING_GAIN * identity, identity])
        attention.out_proj.weight += identity


def token_links(lexicon: Lexicon, size: int) -> Tensor:
    """A sparse matrix [tokens, tokens] whose rows each spread 1 over the token's translations."""
    pairs, weights = [], []
    for table in lexicon.tables.values():
        for rank, (word, translations) in enumerate(table.items()):
            for translation, probability in translations:
                linked = [(a, b) for a in word for b in translation]
                pairs += linked
                weight = probability / (rank + 100)  # Zipf's law, flattened over the first 100 words
                weights += [weight / len(linked)] * len(linked)
    one_way = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
    indices, values = torch.cat([one_way, one_way.flip(0)], 1), torch.tensor(weights * 2)
    values /= torch.zeros(size).index_add_(0, indices[0], values)[indices[0]]
    return torch.sparse_coo_tensor(indices, values, (size, size), check_invariants=True).coalesce()
