"""Which pretrained model to start from, and what can be learned about it without its weights."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import ModelCard

from hf_runmt.backbones import BACKBONES
from hf_runmt.backbones.language_tokens import language_tokens
from hf_runmt.backbones.loading import find_file, load_config, load_tokenizer
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language
from hf_runmt.text.languages import same_languages

ENCODERS = ("xlm", "xlm-roberta", "bert")


@dataclass(frozen=True)
class PretrainedSettings:
    """The `pretrained` section of a recipe.

    Attributes:
        init: A folder or a name on the Hub. Two of them, one for each direction, start joint EM.
        trim_vocabulary: Keep only the tokens of an encoder that the text uses, up to `vocab_size`.
        lora_rank: Train LoRA adapters of this rank, and the embeddings of new tokens, and nothing else.
    """

    init: tuple[str, ...] = ()
    trim_vocabulary: bool = True
    lora_rank: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.init) <= 2:
            raise UserError("Name the pretrained model with --init, or two of them for two directions.")
        if self.lora_rank is not None and self.lora_rank < 1:
            raise UserError(f"lora_rank must be at least 1, not {self.lora_rank}.")

    @functools.cached_property
    def bases(self) -> list["Base"]:
        return [Base(name) for name in self.init]


class Base:
    """A pretrained model."""

    def __init__(self, name: str) -> None:
        self.name, self.config = name, load_config(name)
        self.type: str = self.config.get("model_type", "")
        if self.type not in (*ENCODERS, *BACKBONES):
            raise UserError(
                f"Cannot start from {name}: models of type {self.type!r} are not supported. "
                f"These are: {', '.join([*BACKBONES, *ENCODERS])}."
            )

    @property
    def kind(self) -> Literal["encoder", "own", "translator"]:
        return "encoder" if self.type in ENCODERS else "own" if self.type == "runmt" else "translator"

    @functools.cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.name)

    def translates(self, language: str) -> bool:
        if self.kind == "translator":
            known = self.direction if self.type == "marian" else list(language_tokens(self.tokenizer))
            return bool(same_languages(language, known or ()))
        return language in self.config.get("languages", ())

    @property
    def direction(self) -> tuple[str, str] | None:
        """That of a model which has only one."""
        if self.type == "marian":
            ends = self.tokenizer.source_lang, self.tokenizer.target_lang
            if not all(ends):
                raise UserError(
                    f"{self.name} has no source_lang and target_lang in its tokenizer_config.json."
                )
            return canonical_language(ends[0]), canonical_language(ends[1])
        directions = self.config.get("directions", ())
        return tuple(directions[0]) if len(directions) == 1 else None

    def provenance(self) -> dict[str, Any]:
        """For the model card. A folder's path is nobody else's business."""
        card, folder = find_file(self.name, "README.md"), Path(self.name)
        try:
            licence = ModelCard.load(card, ignore_metadata_errors=True).data.license if card else None
        except ValueError:
            licence = None
        earlier = self.config.get("pretrained_from") or {}
        if folder.is_dir() and earlier:  # One of our own runs, which is bound by what it started from.
            return earlier
        return {
            "name": folder.name if folder.is_dir() else self.name,
            "on_hub": not folder.is_dir(),
            "license": licence,
        }
