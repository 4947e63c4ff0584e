"""What differs between model families, behind one interface, and the registry of those families."""

from pathlib import Path
from typing import Any

import torch

from hf_runmt.backbones.base import Backbone
from hf_runmt.backbones.loading import find_file, load_config, load_tokenizer, load_weights
from hf_runmt.backbones.marian import MarianBackbone
from hf_runmt.backbones.multilingual import MultilingualBackbone
from hf_runmt.backbones.native.family import NativeBackbone
from hf_runmt.backbones.stock import Frame, StockBackbone
from hf_runmt.files import read_json
from hf_runmt.formats import DIRECTIONS
from hf_runmt.model.errors import UserError

__all__ = ["BACKBONES", "Backbone", "Frame", "MarianBackbone", "StockBackbone", "backbone_for", "load_model"]

BACKBONES: dict[str, type[Backbone]] = {  # by `model_type`
    "runmt": NativeBackbone,
    "mbart": MultilingualBackbone,
    "m2m_100": MultilingualBackbone,
    "marian": MarianBackbone,
}


def _family(model_type: str) -> type[Backbone]:
    if model_type not in BACKBONES:
        raise UserError(f"Models of type {model_type!r} are not supported, only {', '.join(BACKBONES)}.")
    return BACKBONES[model_type]


def backbone_for(model: Any, tokenizer: Any) -> Backbone:
    return _family(model.config.model_type)(model, tokenizer)


def load_model(name: str | Path, subfolder: str = "") -> tuple[Any, Any]:
    """A translation model and its tokenizer, from a folder or the Hub."""
    _family(load_config(name, subfolder).get("model_type", ""))
    return load_weights(name, subfolder=subfolder), load_tokenizer(name, subfolder)


def load_backbones(name: str | Path, device: str | torch.device | None) -> list[Backbone]:
    """The model at `name`, or each model of a run that has one for each direction."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise UserError(f"There is no device {str(device)!r} here. Try cpu.") from None
    separate, backbones = find_file(name, DIRECTIONS), []
    for entry in read_json(separate) if separate else [{"folder": ""}]:
        model, tokenizer = load_model(name, entry["folder"])
        if separate:
            model.config.directions = [[entry["source"], entry["target"]]]
        backbones.append(backbone_for(model.to(device), tokenizer))
    return backbones
