"""Fills our encoder and decoder from XLM, XLM-R or mBERT."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import AutoModel

from hf_runmt.backbones.encoders.vocabulary import encoder_pieces, encoder_tokenizer
from hf_runmt.backbones.loading import load_weights
from hf_runmt.backbones.native.creation import new_model
from hf_runmt.backbones.native.extension import PretrainedNative
from hf_runmt.backbones.pretrained import Pretrained, Samples
from hf_runmt.backbones.rows import carried_rows
from hf_runmt.backbones.settings import SAMPLED_SOFTMAX, ModelSettings
from hf_runmt.data.corpora import Corpora
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS
from hf_runmt.text.languages import same_languages

logger = logging.getLogger(__name__)

Weights = Mapping[str, Tensor]


class Bert(Pretrained):
    """mBERT and XLM-R."""

    changeable = (*PretrainedNative.changeable, "encoder_layers", "decoder_layers", "max_position_embeddings")
    becomes_native = True
    only_direction = None
    # For each part of one of our layers, its names there. Several are joined into one.
    layer: ClassVar[dict[str, list[str]]] = {
        "self_attention.qkv_proj": [
            f"encoder.layer.{{}}.attention.self.{x}" for x in ("query", "key", "value")
        ],
        "self_attention.out_proj": ["encoder.layer.{}.attention.output.dense"],
        "self_attention.norm": ["encoder.layer.{}.attention.output.LayerNorm"],
        "feed_forward.in_proj": ["encoder.layer.{}.intermediate.dense"],
        "feed_forward.out_proj": ["encoder.layer.{}.output.dense"],
        "feed_forward.norm": ["encoder.layer.{}.output.LayerNorm"],
    }
    embedding_norm = "embeddings.LayerNorm"

    def _feed_forward(self) -> tuple[int, Any]:
        """Its inner width and activation."""
        return self.config.intermediate_size, self.config.hidden_act

    def _embeddings(self, weights: Weights, languages: list[str]) -> tuple[Tensor, Tensor]:
        """Those of the positions, and of `languages`."""
        positions = weights["embeddings.position_embeddings.weight"][self._first_position :]
        positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
        return positions, positions.new_zeros(len(languages), positions.shape[1])

    @property
    def _first_position(self) -> int:
        return self.config.pad_token_id + 1 if self.config.model_type == "xlm-roberta" else 0

    def knows(self, language: str) -> bool:
        return False

    def positions(self, shape: ModelSettings) -> int:
        return shape.max_position_embeddings

    def shape(self) -> ModelSettings:
        config, (inner, activation) = self.config, self._feed_forward()
        absolute = vars(config).get("position_embedding_type") in (None, "absolute")
        if activation not in ("gelu", "relu") or not absolute:
            raise UserError(f"Cannot start from {self.name}: its activation or positions are not BERT's.")
        depth = config.num_hidden_layers
        sizes = config.hidden_size, inner, depth, depth, config.num_attention_heads
        positions = min(config.max_position_embeddings - self._first_position, 256)
        return ModelSettings(*sizes, activation, pre_norm=False, max_position_embeddings=positions)

    def planned_shape(self, dropout: float, accelerated: bool) -> ModelSettings:
        depth = self.config.num_hidden_layers
        encoder, decoder = (depth, min(depth, 6)) if accelerated else (min(depth, 2),) * 2
        layers: dict[str, Any] = {"encoder_layers": encoder, "decoder_layers": decoder}
        return dataclasses.replace(self.shape(), sampled_softmax=SAMPLED_SOFTMAX, **layers)

    def learning_rate(self, lora: bool) -> float:
        return 3e-4  # not tuned

    def check(self, shape: ModelSettings) -> None:
        depth, positions = self.config.num_hidden_layers, self.config.max_position_embeddings
        layers, positions = max(shape.encoder_layers, shape.decoder_layers), positions - self._first_position
        if layers > depth or shape.max_position_embeddings > positions:
            raise UserError(f"{self.name} has only {depth} layers and {positions} positions.")

    def fitted_tokenizer(self, samples: Samples, folder: Path, most_tokens: int | None) -> Any:
        return encoder_tokenizer(encoder_pieces(self.tokenizer, self.config.model_type), samples, most_tokens)

    @torch.no_grad()
    def first_model(self, corpora: Corpora, shape: ModelSettings, lexicon: Lexicon | None) -> Any:
        original = load_weights(self.name, AutoModel, dtype=torch.float32)
        model = new_model(corpora, shape, layer_norm_eps=self.config.layer_norm_eps)
        weights = original.state_dict()
        positions, languages = self._embeddings(weights, corpora.languages)
        for stack in (model.encoder, model.decoder):
            state = {"positions.weight": positions[: self.positions(shape)], "languages.weight": languages}
            for kind in ("weight", "bias"):
                state[f"embedding_norm.{kind}"] = weights[f"{self.embedding_norm}.{kind}"]
                for number in range(len(stack.layers)):
                    layer = self._layer(weights, number, kind, stack is model.decoder)
                    state |= {f"layers.{number}.{part}.{kind}": tensor for part, tensor in layer.items()}
            stack.load_state_dict(state)
        theirs = self.tokenizer
        rows = {piece: row for piece, (row, _) in encoder_pieces(theirs, self.config.model_type).items()}
        special = theirs.pad_token_id, theirs.cls_token_id, theirs.sep_token_id, theirs.mask_token_id
        rows |= dict(zip(SPECIAL_TOKENS.values(), special, strict=True))
        embeddings = original.get_input_embeddings().weight
        model.embeddings.weight.copy_(carried_rows(embeddings, rows, corpora.tokenizer.get_vocab(), lexicon))
        logger.info("The decoder's source attention, which %s lacks, copies its self-attention.", self.name)
        return model

    def _layer(self, weights: Weights, number: int, kind: str, in_decoder: bool) -> dict[str, Tensor]:
        """The weights or the biases of one of our layers, by part."""
        layer = {
            ours: torch.cat([weights[f"{name.format(number)}.{kind}"] for name in names])
            for ours, names in self.layer.items()
        }
        query, key, value = layer["self_attention.qkv_proj"].chunk(3)
        source_attention = {
            "source_attention.q_proj": query,
            "source_attention.kv_proj": torch.cat([key, value]),
            "source_attention.out_proj": layer["self_attention.out_proj"],
            "source_attention.norm": torch.full_like(layer["self_attention.norm"], float(kind == "weight")),
        }
        return layer | source_attention if in_decoder else layer


class Xlm(Bert):
    layer: ClassVar[dict[str, list[str]]] = {
        "self_attention.qkv_proj": [f"attentions.{{}}.{part}_lin" for part in "qkv"],
        "self_attention.out_proj": ["attentions.{}.out_lin"],
        "self_attention.norm": ["layer_norm1.{}"],
        "feed_forward.in_proj": ["ffns.{}.lin1"],
        "feed_forward.out_proj": ["ffns.{}.lin2"],
        "feed_forward.norm": ["layer_norm2.{}"],
    }
    embedding_norm = "layer_norm_emb"

    def _feed_forward(self) -> tuple[int, Any]:
        return 4 * self.config.emb_dim, "gelu" if self.config.gelu_activation else "relu"

    def _embeddings(self, weights: Weights, languages: list[str]) -> tuple[Tensor, Tensor]:
        """A language that XLM lacks gets the mean of those that it has."""
        positions, known = weights["position_embeddings.weight"], getattr(self.config, "lang2id", None) or {}
        table = weights.get("lang_embeddings.weight", torch.zeros_like(positions[:1]))
        rows = [[known[name] for name in same_languages(code, list(known))] for code in languages]
        means = [(table[found] if found and len(table) > 1 else table).mean(0) for found in rows]
        return positions, torch.stack(means)


ENCODERS: dict[str, type[Pretrained]] = {"xlm": Xlm, "xlm-roberta": Bert, "bert": Bert}  # by `model_type`
