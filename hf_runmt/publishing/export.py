"""Converts a model for CTranslate2."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters import Converter, TransformersConverter
from ctranslate2.specs import TransformerSpec, common_spec

from hf_runmt.backbones import Backbone
from hf_runmt.backbones.native.backbone import NativeBackbone
from hf_runmt.data.vocabulary import token_strings
from hf_runmt.model.errors import UserError
from hf_runmt.publishing.cards import CARD
from hf_runmt.publishing.hub import save_tokenizer
from hf_runmt.publishing.templates import render
from hf_runmt.translator import SeparateModels, Translator

MOST_DIRECTIONS = 20
NEVER = -1e4  # as an output bias


def export(
    translator: Translator, folder: Path, quantization: str, directions: Sequence[tuple[str, str]]
) -> None:
    """CTranslate2 has no language embeddings, so each direction of our own model gets a copy of its own."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Choose another folder to export to.")
    separate, native = isinstance(translator, SeparateModels), isinstance(translator.backbone, NativeBackbone)
    if native and len(directions) > MOST_DIRECTIONS:
        raise UserError(
            f"That is {len(directions)} directions, each a whole copy. Choose some with --from and --to."
        )
    folders = {direction: "-".join(direction) if separate or native else "model" for direction in directions}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / "draft"
        for name, direction in {name: direction for direction, name in folders.items()}.items():
            backbone = translator.model_for(*direction).backbone
            if native:
                NativeConverter(backbone, *direction).convert(str(draft / name), quantization=quantization)
            else:
                _convert_stock(backbone, Path(scratch) / "stock", draft / name, quantization)
            save_tokenizer(backbone.tokenizer, draft / name / "tokenizer")
        shown = dict(list(folders.items())[:MOST_DIRECTIONS])
        first = translator.model_for(*directions[0])
        page = render("serving.md", first, directions[0], folders=shown, longest=first.backbone.positions - 1)
        (draft / CARD).write_text(page, "utf-8")
        draft.replace(folder)


def _convert_stock(backbone: Backbone, scratch: Path, folder: Path, quantization: str) -> None:
    # The converter reads these, which only some saved configurations have.
    config = backbone.model.config
    config.tokenizer_class = type(backbone.tokenizer).__name__
    if config.model_type == "mbart":
        config.normalize_before = config.normalize_embedding = True
        backbone.tokenizer.bos_token = backbone.tokenizer.cls_token
    backbone.model.save_pretrained(scratch)
    backbone.tokenizer.save_pretrained(scratch)
    TransformersConverter(str(scratch)).convert(str(folder), quantization=quantization)
    shutil.rmtree(scratch)


class NativeConverter(Converter):
    """Adds a direction's language embeddings to the position tables."""

    def __init__(self, backbone: Backbone, source: str, target: str) -> None:
        self._backbone, self._languages = (
            backbone,
            [backbone.language_index(code) for code in (source, target)],
        )

    @torch.no_grad()
    def _load(self) -> TransformerSpec:
        model, config = self._backbone.model, self._backbone.model.config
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
        for theirs, ours, language in zip(
            (spec.encoder, spec.decoder), (model.encoder, model.decoder), self._languages, strict=True
        ):
            theirs.scale_embeddings = False
            theirs.position_encodings.encodings = ours.positions.weight + ours.languages.weight[language]
            _norm(theirs.layernorm_embedding, ours.embedding_norm)
            if config.pre_norm:
                _norm(theirs.layer_norm, ours.final_norm)
            for their_layer, layer in zip(theirs.layer, ours.layers, strict=True):
                _sublayer(
                    their_layer.self_attention,
                    their_layer.self_attention.linear,
                    layer.self_attention,
                    "qkv out",
                )
                _sublayer(
                    their_layer.ffn,
                    [their_layer.ffn.linear_0, their_layer.ffn.linear_1],
                    layer.feed_forward,
                    "in out",
                )
                if layer.source_attention:
                    _sublayer(
                        their_layer.attention,
                        their_layer.attention.linear,
                        layer.source_attention,
                        "q kv out",
                    )
        bias = model.output_bias.clone()
        bias[[config.pad_token_id, config.bos_token_id, config.mask_token_id]] = NEVER
        spec.decoder.projection.bias = bias
        tokens = token_strings(self._backbone.tokenizer)
        spec.register_source_vocabulary(tokens)
        spec.register_target_vocabulary(tokens)
        return spec


def _norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = norm.weight.clone(), norm.bias.clone()


def _sublayer(spec: Any, linears: Sequence[Any], sublayer: Any, names: str) -> None:
    _norm(spec.layer_norm, sublayer.norm)
    for theirs, name in zip(linears, names.split(), strict=True):
        ours = getattr(sublayer, f"{name}_proj")
        theirs.weight, theirs.bias = ours.weight.clone(), ours.bias.clone()
