"""Opens saved models, in a folder or on the Hub. No downloaded code is run, and nothing is unpickled."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from safetensors import SafetensorError
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_runmt.auto  # noqa: F401
from hf_runmt.backbones import backbone_class
from hf_runmt.backbones.language_tokens import add_language_tokens
from hf_runmt.model.errors import UserError


def find_file(name: str | Path, file: str) -> Path | None:
    """A small file of a model, if it has it."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).exists() else None
    try:
        return Path(huggingface_hub.hf_hub_download(str(name), file))
    except (LocalEntryNotFoundError, EntryNotFoundError, HFValidationError, OSError):
        return None


def load_config(name: str | Path, subfolder: str = "") -> dict[str, Any]:
    path = find_file(name, Path(subfolder, "config.json").as_posix())
    if path is None and Path(name).is_dir():
        raise UserError(
            f"{name} holds no finished model. If its training was stopped, run that command again."
        )
    if path is None:
        raise UserError(
            f"Cannot load {name}: no such folder, and no such model could be fetched from the Hub. "
            "Check the name and the network, and for a private model run: hf auth login"
        )
    with _explained(name):
        return json.loads(path.read_text("utf-8"))


def load_tokenizer(name: str | Path, subfolder: str = "") -> Any:
    with _explained(name):
        tokenizer = AutoTokenizer.from_pretrained(name, subfolder=subfolder, trust_remote_code=False)
    # M2M-100's numbers its languages, but counts them among its tokens only if its saved files say so.
    add_language_tokens(tokenizer, list(getattr(tokenizer, "lang_token_to_id", ())))
    return tokenizer


def load_weights(name: str | Path, auto_class: Any, subfolder: str = "", **options: Any) -> Any:
    """No weight is left random, but for a pooler, which nothing here uses."""
    with _explained(name):
        model, report = auto_class.from_pretrained(
            name,
            subfolder=subfolder,
            trust_remote_code=False,
            use_safetensors=True,
            output_loading_info=True,
            **options,
        )
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise UserError(f"Cannot load {name}: it lacks weights such as {min(missing)}.")
    return model


def load_model(name: str | Path, subfolder: str = "", **options: Any) -> tuple[Any, Any]:
    """A translation model and its tokenizer."""
    backbone_class(load_config(name, subfolder).get("model_type", ""))
    return load_weights(name, AutoModelForSeq2SeqLM, subfolder, **options), load_tokenizer(name, subfolder)


@contextlib.contextmanager
def _explained(name: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, json.JSONDecodeError) as error:
        reason = str(error).splitlines()[0]
        if "safetensors" in reason and isinstance(error, OSError):
            reason = (
                "it has no safetensors weights, and other kinds can run code. If you trust it, load it with "
                "from_pretrained, save it with save_pretrained, and name that folder."
            )
        raise UserError(f"Cannot load {name}: {reason}") from None
