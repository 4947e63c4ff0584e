"""What differs between model families, behind one interface."""

from typing import Any

from hf_runmt.backbones.base import Backbone
from hf_runmt.backbones.native.backbone import NativeBackbone
from hf_runmt.backbones.stock import MarianBackbone, StockBackbone
from hf_runmt.model.errors import UserError

__all__ = ["BACKBONES", "Backbone", "NativeBackbone", "backbone_class", "backbone_for"]

BACKBONES: dict[str, type[Backbone]] = {
    "runmt": NativeBackbone,
    "mbart": StockBackbone,
    "m2m_100": StockBackbone,
    "marian": MarianBackbone,
}


def backbone_class(model_type: str) -> type[Backbone]:
    if model_type not in BACKBONES:
        raise UserError(
            f"Models of type {model_type!r} are not supported. These are: {', '.join(BACKBONES)}."
        )
    return BACKBONES[model_type]


def backbone_for(model: Any, tokenizer: Any) -> Backbone:
    return backbone_class(model.config.model_type)(model, tokenizer)
