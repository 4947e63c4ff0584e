"""Our own model as CTranslate2 describes one."""

from collections.abc import Sequence
from typing import Any

import torch
from ctranslate2.converters import Converter
from ctranslate2.specs import TransformerSpec, common_spec

NEVER = -1e4  # as an output bias


class NativeConverter(Converter):
    """Converts one direction, whose two language embeddings are added to the position tables."""

    def __init__(self, model: Any, tokens: Sequence[str], languages: Sequence[int]) -> None:
        self._model, self._tokens, self._languages = model, tokens, languages

    @torch.no_grad()
    def _load(self) -> TransformerSpec:
        model, config = self._model, self._model.config
        spec = TransformerSpec.from_config(
            (config.encoder_layers, config.decoder_layers),
            config.num_attention_heads,
            pre_norm=config.pre_norm,
            activation=common_spec.Activation[config.activation_function.upper()],
            layernorm_embedding=True,
        )
        spec.config.layer_norm_epsilon, spec.config.unk_token = config.layer_norm_eps, "<mask>"
        # The converter quantises tensors in place, so each place gets a copy.
        for place in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
            place.weight = model.embeddings.weight.clone()
        _copy_stack(spec.encoder, model.encoder, self._languages[0], config.pre_norm)
        _copy_stack(spec.decoder, model.decoder, self._languages[1], config.pre_norm)
        spec.decoder.projection.bias = bias = model.output_bias.clone()
        bias[[config.pad_token_id, config.bos_token_id, config.mask_token_id]] = NEVER
        spec.register_source_vocabulary(self._tokens)
        spec.register_target_vocabulary(self._tokens)
        return spec


def _copy_stack(spec: Any, stack: Any, language: int, pre_norm: bool) -> None:
    spec.scale_embeddings = False
    spec.position_encodings.encodings = stack.positions.weight + stack.languages.weight[language]
    _copy_norm(spec.layernorm_embedding, stack.embedding_norm)
    if pre_norm:
        _copy_norm(spec.layer_norm, stack.final_norm)
    for theirs, ours in zip(spec.layer, stack.layers, strict=True):
        _copy_sublayer(theirs.self_attention, theirs.self_attention.linear, ours.self_attention, "qkv out")
        _copy_sublayer(theirs.ffn, [theirs.ffn.linear_0, theirs.ffn.linear_1], ours.feed_forward, "in out")
        if ours.source_attention:
            _copy_sublayer(theirs.attention, theirs.attention.linear, ours.source_attention, "q kv out")


def _copy_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = norm.weight.clone(), norm.bias.clone()


def _copy_sublayer(spec: Any, linears: Sequence[Any], sublayer: Any, names: str) -> None:
    _copy_norm(spec.layer_norm, sublayer.norm)
    for theirs, name in zip(linears, names.split(), strict=True):
        ours = getattr(sublayer, f"{name}_proj")
        theirs.weight, theirs.bias = ours.weight.clone(), ours.bias.clone()
