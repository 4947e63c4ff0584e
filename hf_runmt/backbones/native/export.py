"""Our own model as CTranslate2 describes one."""

from collections.abc import Sequence
from typing import Any

import torch
from ctranslate2.converters import Converter
from ctranslate2.specs import TransformerSpec, common_spec

from hf_runmt.model.layers import ROTARY_BASE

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
        _copy_stack(spec.encoder, model.encoder, self._languages[0], config)
        _copy_stack(spec.decoder, model.decoder, self._languages[1], config)
        spec.decoder.projection.bias = bias = model.output_bias.clone()
        bias[[config.pad_token_id, config.bos_token_id, config.mask_token_id]] = NEVER
        spec.register_source_vocabulary(self._tokens)
        spec.register_target_vocabulary(self._tokens)
        return spec


def _copy_stack(spec: Any, stack: Any, language: int, config: Any) -> None:
    spec.scale_embeddings = False
    spec.position_encodings.encodings = stack.positions.weight + stack.languages.weight[language]
    _copy_norm(spec.layernorm_embedding, stack.embedding_norm)
    if config.pre_norm:
        _copy_norm(spec.layer_norm, stack.final_norm)
    if config.rotary_positions:
        # CTranslate2 leaves out the position table if the first layer is rotary, so an idle one goes first.
        kind = type(spec.layer[0])  # A rotary width of 0 is the whole head.
        spec.layer = [
            kind(rotary_dim=0, rotary_interleave=False, rotary_base=ROTARY_BASE) for _ in spec.layer
        ]
        spec.layer.insert(0, _idle(kind(head_dim=1), config.d_model, config.num_attention_heads))
    for theirs, ours in zip(spec.layer[-len(stack.layers) :], stack.layers, strict=True):
        _copy_sublayer(theirs.self_attention, theirs.self_attention.linear, ours.self_attention, "qkv out")
        _copy_sublayer(theirs.ffn, [theirs.ffn.linear_0, theirs.ffn.linear_1], ours.feed_forward, "in out")
        if ours.source_attention:
            _copy_sublayer(theirs.attention, theirs.attention.linear, ours.source_attention, "q kv out")


def _idle(layer: Any, width: int, heads: int) -> Any:
    """Make a pre-norm layer pass its input on unchanged. Its heads must be one number wide."""
    sublayers = [(layer.ffn, [layer.ffn.linear_0, layer.ffn.linear_1], [1])]
    for name, parts in (("self_attention", [3]), ("attention", [1, 2])):
        if attention := getattr(layer, name, None):
            sublayers.append((attention, attention.linear, parts))
    for sublayer, (*inward, outward), parts in sublayers:
        sublayer.layer_norm.gamma, sublayer.layer_norm.beta = torch.zeros(width), torch.zeros(width)
        outward.weight = torch.zeros(width, heads)
        for linear, count in zip(inward, parts, strict=True):
            linear.weight = torch.zeros(count * heads, width)
    return layer


def _copy_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = norm.weight.clone(), norm.bias.clone()


def _copy_sublayer(spec: Any, linears: Sequence[Any], sublayer: Any, names: str) -> None:
    _copy_norm(spec.layer_norm, sublayer.norm)
    for theirs, name in zip(linears, names.split(), strict=True):
        ours = getattr(sublayer, f"{name}_proj")
        theirs.weight, theirs.bias = ours.weight.clone(), ours.bias.clone()
