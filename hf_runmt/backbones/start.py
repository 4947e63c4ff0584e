"""The tokenizer and first weights of a run, from scratch or from a pretrained model."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_runmt.backbones import BACKBONES
from hf_runmt.backbones.encoders.family import ENCODERS
from hf_runmt.backbones.loading import load_config
from hf_runmt.backbones.lora import require_peft, with_lora
from hf_runmt.backbones.native.creation import new_model
from hf_runmt.backbones.pretrained import Pretrained, Samples
from hf_runmt.backbones.settings import ModelSettings, save_search
from hf_runmt.data.batches import Direction
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.settings import DataSettings
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.text.languages import same_languages


def open_pretrained(name: str) -> Pretrained:
    """The checkpoint at `name`, as its family sees it."""
    model_type = load_config(name).get("model_type", "")
    if model_type in BACKBONES:
        return BACKBONES[model_type].pretrained(name, BACKBONES[model_type])
    if model_type not in ENCODERS:
        known = ", ".join([*BACKBONES, *ENCODERS])
        raise UserError(
            f"Cannot start from {name}: models of type {model_type!r} are not supported, only {known}."
        )
    return ENCODERS[model_type](name)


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
        if len(self.init) > 2:
            raise UserError("Name one pretrained model with --init, or two of them for two directions.")
        if not self.init and (self.lora_rank is not None or not self.trim_vocabulary):
            setting = "lora_rank" if self.trim_vocabulary else "trim_vocabulary"
            raise UserError(f"{setting} applies only to a pretrained model. Name one with --init.")
        if self.lora_rank is not None and self.lora_rank < 1:
            raise UserError(f"lora_rank must be at least 1, not {self.lora_rank}.")

    @functools.cached_property
    def bases(self) -> list[Pretrained]:
        return list(map(open_pretrained, self.init))

    @property
    def base(self) -> Pretrained | None:
        """The first pretrained model, which the plan follows."""
        return self.bases[0] if self.init else None

    @property
    def one_way(self) -> bool:
        """Whether each direction needs a model of its own."""
        return len(self.init) > 1 or any(b.only_direction and not b.becomes_native for b in self.bases)

    def base_for(self, direction: Direction | None) -> Pretrained | None:
        """What starts the model that serves `direction`, or every direction if that is `None`."""
        if not self.one_way:
            return self.base
        for base in self.bases if direction else ():
            ends = zip(direction or (), base.only_direction or (), strict=False)
            if base.only_direction and all(same_languages(code, [end]) for code, end in ends):
                return base
        given = (f"{b.name} ({'-'.join(b.only_direction or ['several directions'])})" for b in self.bases)
        raise UserError(
            "Marian models, or any two, can start only joint EM with separate models: one for each direction "
            f"of its pairs. --init has {' and '.join(given)}."
        )


@dataclass(frozen=True)
class Start:
    """How the model for `direction`, or for every direction, begins: from a `base` or from random weights."""

    data: DataSettings
    shape: ModelSettings
    settings: PretrainedSettings
    direction: Direction | None = None

    @property
    def base(self) -> Pretrained | None:
        return self.settings.base_for(self.direction)

    def check(self) -> None:
        base, data = self.base, self.data
        if base is not None:
            base.check(self.shape)
            if data.whole_words or data.moses or data.without_diacritics:
                raise UserError(f"{base.name} brings its own vocabulary and text rules. Leave out yours.")
            if self.settings.lora_rank:
                if base.becomes_native:
                    raise UserError("LoRA is for mBART, M2M-100, NLLB and Marian. Leave out --lora_rank.")
                require_peft()
        positions = base.positions(self.shape) if base else self.shape.max_position_embeddings
        if data.max_length >= positions:
            raise UserError(f"max_length must be below the model's {positions} positions.")

    def tokenizer(self, samples: Samples, folder: Path) -> Any:
        """The pretrained tokenizer, fitted to the run's text. `folder` is for scratch files."""
        assert self.base is not None
        most_tokens = self.data.vocab_size if self.settings.trim_vocabulary else None
        return self.base.fitted_tokenizer(samples, folder, most_tokens)

    def first_model(self, corpora: Corpora, lexicon: Lexicon | None) -> Any:
        if self.base is None:
            return new_model(corpora, self.shape, lexicon)
        model = self.base.first_model(corpora, self.shape, lexicon)
        save_search(model, self.shape)
        model.config.pretrained_from = self.base.provenance()
        return model

    def trainable(self, model: Any) -> Any:
        """`model`, with LoRA adapters if the run asks for them."""
        return with_lora(model, self.settings.lora_rank) if self.settings.lora_rank else model
