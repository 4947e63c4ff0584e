"""Saves models, and opens them on disk or on the Hub, without running downloaded code or unpickling."""

import contextlib
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from safetensors import SafetensorError
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import hf_runmt.auto  # noqa: F401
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
        raise UserError(f"{name} holds no finished model. If its training was stopped, run that again.")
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
    add_special_tokens(tokenizer, list(getattr(tokenizer, "lang_token_to_id", ())))
    return tokenizer


def add_special_tokens(tokenizer: Any, tokens: Sequence[str]) -> None:
    special = set(tokenizer.all_special_tokens)
    if new := [token for token in tokens if token not in special]:
        tokenizer.add_special_tokens({"extra_special_tokens": new}, replace_extra_special_tokens=False)


def load_weights(name: str | Path, auto_class: Any = AutoModelForSeq2SeqLM, **options: Any) -> Any:
    """A model in which no weight is left random, but for a pooler, which nothing here uses."""
    options |= {"trust_remote_code": False, "use_safetensors": True, "output_loading_info": True}
    with _explained(name):
        model, report = auto_class.from_pretrained(name, **options)
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise UserError(f"Cannot load {name}: it lacks weights such as {min(missing)}.")
    return model


def save_model(model: Any, tokenizer: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    follow_umask(folder)


def follow_umask(folder: Path) -> None:
    """Give saved weights the permissions of the configuration. safetensors makes them its owner's alone."""
    for weights, config in zip(folder.glob("*.safetensors"), itertools.cycle(folder.glob("*config.json"))):
        shutil.copymode(config, weights)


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
