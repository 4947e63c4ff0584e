"""Fills our encoder and decoder from XLM, XLM-R or mBERT."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel

from hf_runmt.auto import RunmtForConditionalGeneration
from hf_runmt.backbones.encoders.vocabulary import encoder_pieces
from hf_runmt.backbones.loading import load_weights
from hf_runmt.backbones.native.creation import ModelSettings, new_model
from hf_runmt.backbones.pretrained import Base
from hf_runmt.backbones.rows import carried_rows
from hf_runmt.data.corpora import Corpora
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS
from hf_runmt.text.languages import same_languages

logger = logging.getLogger(__name__)

# For each part of one of our layers, its names there. Several are joined into one.
_BERT_LAYER = {
    "self_attention.qkv_proj": [
        f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")
    ],
    "self_attention.out_proj": ["encoder.layer.{}.attention.output.dense"],
    "self_attention.norm": ["encoder.layer.{}.attention.output.LayerNorm"],
    "feed_forward.in_proj": ["encoder.layer.{}.intermediate.dense"],
    "feed_forward.out_proj": ["encoder.layer.{}.output.dense"],
    "feed_forward.norm": ["encoder.layer.{}.output.LayerNorm"],
}
_XLM_LAYER = {
    "self_attention.qkv_proj": [f"attentions.{{}}.{part}_lin" for part in "qkv"],
    "self_attention.out_proj": ["attentions.{}.out_lin"],
    "self_attention.norm": ["layer_norm1.{}"],
    "feed_forward.in_proj": ["ffns.{}.lin1"],
    "feed_forward.out_proj": ["ffns.{}.lin2"],
    "feed_forward.norm": ["layer_norm2.{}"],
}


def encoder_shape(base: Base, given: Mapping[str, Any]) -> ModelSettings:
    """Its own shape, with the first layers only if fewer are `given`."""
    config = base.config
    if base.type == "xlm":
        width, depth, heads = config["emb_dim"], config["n_layers"], config["n_heads"]
        inner, activation = 4 * width, "gelu" if config.get("gelu_activation", True) else "relu"
    else:
        width, depth, heads = (
            config["hidden_size"],
            config["num_hidden_layers"],
            config["num_attention_heads"],
        )
        inner, activation = config["intermediate_size"], config.get("hidden_act", "gelu")
    if activation not in ("gelu", "relu") or config.get("position_embedding_type", "absolute") != "absolute":
        raise UserError(f"Cannot start from {base.name}: its activation or positions are not those of BERT.")
    positions = config["max_position_embeddings"] - _offset(base)
    own: Any = activation
    whole = ModelSettings(
        width, inner, depth, depth, heads, own, False, max_position_embeddings=min(positions, 256)
    )
    shape = dataclasses.replace(whole, **given)
    if max(shape.encoder_layers, shape.decoder_layers) > depth or shape.max_position_embeddings > positions:
        raise UserError(f"{base.name} has only {depth} layers and {positions} positions.")
    return shape


def _offset(base: Base) -> int:
    return base.config.get("pad_token_id", 1) + 1 if base.type == "xlm-roberta" else 0


@torch.no_grad()
def import_encoder(
    base: Base, corpora: Corpora, given: Mapping[str, Any], lexicon: Lexicon | None = None
) -> RunmtForConditionalGeneration:
    shape, original = encoder_shape(base, given), load_weights(base.name, AutoModel, dtype=torch.float32)
    model = new_model(corpora, shape, layer_norm_eps=original.config.layer_norm_eps)
    weights, xlm = original.state_dict(), base.type == "xlm"
    table = "" if xlm else "embeddings."
    positions = weights[f"{table}position_embeddings.weight"][_offset(base) :][
        : shape.max_position_embeddings
    ]
    shared = {
        "positions.weight": positions + (0 if xlm else weights["embeddings.token_type_embeddings.weight"][0]),
        "languages.weight": _languages(weights.get("lang_embeddings.weight"), base, model),
        **{
            f"embedding_norm.{kind}": weights[f"{'layer_norm_emb' if xlm else 'embeddings.LayerNorm'}.{kind}"]
            for kind in ("weight", "bias")
        },
    }
    for stack in (model.encoder, model.decoder):
        state = dict(shared)
        for number in range(len(stack.layers)):
            for kind in ("weight", "bias"):
                layer = {
                    ours: torch.cat([weights[f"{name.format(number)}.{kind}"] for name in names])
                    for ours, names in (_XLM_LAYER if xlm else _BERT_LAYER).items()
                }
                layer |= _source_attention(layer, kind) if stack is model.decoder else {}
                state |= {f"layers.{number}.{part}.{kind}": tensor for part, tensor in layer.items()}
        stack.load_state_dict(state)
    tokenizer = base.tokenizer
    rows = {piece: row for piece, (row, _) in encoder_pieces(tokenizer, base.type).items()}
    special = tokenizer.pad_token_id, tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.mask_token_id
    rows |= dict(zip(SPECIAL_TOKENS.values(), special, strict=True))
    embeddings = original.get_input_embeddings().weight
    model.embeddings.weight.copy_(carried_rows(embeddings, rows, corpora.tokenizer.get_vocab(), lexicon))
    logger.info(
        "The decoder's source attention, which %s lacks, starts as a copy of its self-attention.", base.name
    )
    return model


def _languages(table: Tensor | None, base: Base, model: RunmtForConditionalGeneration) -> Tensor:
    """XLM's own, or their mean for a language that it lacks. The others have none."""
    if table is None:
        return torch.zeros_like(model.encoder.languages.weight)
    known = base.config.get("lang2id") or {}
    rows = [[known[name] for name in same_languages(code, list(known))] for code in model.config.languages]
    return torch.stack([(table[found] if found else table).mean(0) for found in rows])


def _source_attention(layer: Mapping[str, Tensor], kind: str) -> dict[str, Tensor]:
    query, key, value = layer["self_attention.qkv_proj"].chunk(3)
    return {
        "source_attention.q_proj": query,
        "source_attention.kv_proj": torch.cat([key, value]),
        "source_attention.out_proj": layer["self_attention.out_proj"],
        "source_attention.norm": torch.full_like(layer["self_attention.norm"], float(kind == "weight")),
    }
