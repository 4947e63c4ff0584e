"""A pretrained model that a run starts from."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from huggingface_hub import ModelCard
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from hf_runmt.backbones.loading import find_file, load_tokenizer, load_weights
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.data.batches import Direction
from hf_runmt.data.vocabulary import Samples
from hf_runmt.files import read_json
from hf_runmt.model.errors import UserError
from hf_runmt.text.languages import same_languages

if TYPE_CHECKING:  # Translating needs neither datasets nor SciPy, which are slow to import.
    from hf_runmt.data.corpora import Corpora
    from hf_runmt.lexicon.tables import Lexicon


class Pretrained:
    """What a plan needs to know of a checkpoint without its weights, and how it becomes a run's first model.

    This suits any translator that has the run's languages. A family overrides what it does otherwise.

    Attributes:
        changeable: The keys of a recipe's `model` section that it leaves open.
        becomes_native: Whether what trains is our own model, and not a stock one.
    """

    changeable: ClassVar[tuple[str, ...]] = ("dropout", "attention_dropout", "num_beams", "length_penalty")
    becomes_native: ClassVar[bool] = False

    def __init__(self, name: str, family: Any = None) -> None:
        self.name, self._family = name, family
        self.config = AutoConfig.from_pretrained(name, trust_remote_code=False)

    @functools.cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.name)

    @functools.cached_property
    def _backbone(self) -> Any:
        """The family's view of it, around a model that has shapes and no weights."""
        with torch.device("meta"):
            model = AutoModelForSeq2SeqLM.from_config(self.config)
        return self._family(model, self.tokenizer)

    def knows(self, language: str) -> bool:
        """Whether it can translate `language` already."""
        return bool(same_languages(language, self._backbone.languages))

    @property
    def only_direction(self) -> Direction | None:
        """The direction of a model that has just one."""
        directions = self._backbone.directions
        return directions[0] if len(directions) == 1 else None

    def positions(self, shape: ModelSettings) -> int:
        return self._backbone.positions

    def shape(self) -> ModelSettings:
        """Its own settings, as far as ours can describe them."""
        config, path = self.config, find_file(self.name, "generation_config.json")
        saved = {"num_beams": 1} | config.to_dict() | (read_json(path) if path else {})
        sizes = {"d_model": config.hidden_size, "num_attention_heads": config.num_attention_heads}
        sizes["ffn_dim"] = getattr(config, "encoder_ffn_dim", 4 * config.hidden_size)
        named = {key: saved[key] for key in vars(ModelSettings()) if saved.get(key) is not None}
        return ModelSettings(**sizes | named)

    def planned_shape(self, dropout: float, accelerated: bool) -> ModelSettings:
        """Its settings in a default plan, which would give a new model this `dropout`."""
        return dataclasses.replace(self.shape(), num_beams=ModelSettings().num_beams)

    def learning_rate(self, lora: bool) -> float:
        return 5e-4 if lora else 5e-5  # Customary rates, which we have not tuned.

    def check(self, shape: ModelSettings) -> None:
        """Refuse settings that it cannot take."""

    def fitted_tokenizer(self, samples: Samples, folder: Path, most_tokens: int | None) -> Any:
        """A tokenizer for the run's text. `folder` is for files that it needs until it has been saved."""
        if unknown := [language for language in samples if not self.knows(language)]:
            raise UserError(f"{self.name} lacks {unknown[0]}, and its family cannot take a new language.")
        return self.tokenizer

    def first_model(self, corpora: "Corpora", shape: ModelSettings, lexicon: "Lexicon | None") -> Any:
        """The model to train, with the vocabulary of `corpora`."""
        rates = {k: v for k, v in vars(shape).items() if k.endswith("dropout") and hasattr(self.config, k)}
        return load_weights(self.name, dtype=torch.float32, **rates)

    def provenance(self) -> dict[str, Any]:
        """Its name and licence, for the model card. A folder's path is nobody else's business."""
        card, folder = find_file(self.name, "README.md"), Path(self.name)
        if folder.is_dir() and (earlier := getattr(self.config, "pretrained_from", None)):
            return earlier  # One of our own runs is bound by what it started from.
        try:
            licence = ModelCard.load(card, ignore_metadata_errors=True).data.license if card else None
        except ValueError:
            licence = None
        local = folder.is_dir()
        return {"name": folder.name if local else self.name, "on_hub": not local, "license": licence}
