"""The tokenizer and first weights of a run, from scratch or from a pretrained model."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_runmt.backbones import multilingual as translators
from hf_runmt.backbones.encoders.vocabulary import encoder_pieces, encoder_tokenizer
from hf_runmt.backbones.encoders.weights import encoder_shape, import_encoder
from hf_runmt.backbones.lora import require_peft, with_lora
from hf_runmt.backbones.native import extension as own
from hf_runmt.backbones.native.creation import ModelSettings, new_model
from hf_runmt.backbones.pretrained import Base, PretrainedSettings
from hf_runmt.data.corpora import Corpora
from hf_runmt.data.settings import DataSettings
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.model.errors import UserError
from hf_runmt.text.languages import same_languages

_SEARCH = ("num_beams", "length_penalty")
_ANY = ("dropout", "attention_dropout", *_SEARCH)
_OURS = (*_ANY, "use_vocabulary_mask", "sampled_softmax")
# The keys of a recipe's `model` section that each kind of pretrained model leaves open.
OPEN_KEYS = {
    "translator": _ANY,
    "own": _OURS,
    "encoder": (*_OURS, "encoder_layers", "decoder_layers", "max_position_embeddings"),
}


@dataclasses.dataclass(frozen=True)
class Start:
    """Attributes:
    model: A recipe's `model` section.
    base: `None` for random weights.
    """

    data: DataSettings
    model: Mapping[str, Any]
    settings: PretrainedSettings | None = None
    base: Base | None = None

    def check(self) -> None:
        base, data = self.base, self.data
        if base is not None:
            if fixed := [key for key in self.model if key not in OPEN_KEYS[base.kind]]:
                raise UserError(f"{fixed[0]} cannot be changed in {base.name}. Leave it out.")
            if data.whole_words or data.moses or data.without_diacritics:
                raise UserError(
                    f"{base.name} brings its own vocabulary and text rules. Leave out the recipe's."
                )
            if self.settings and self.settings.lora_rank:
                if base.kind != "translator":
                    raise UserError("LoRA is for mBART, M2M-100, NLLB and Marian. Leave out --lora_rank.")
                require_peft()
        if data.max_length >= self.positions:
            raise UserError(f"max_length must be below the model's {self.positions} positions.")

    @property
    def positions(self) -> int:
        if self.base is None:
            return ModelSettings(**self.model).max_position_embeddings
        if self.base.kind == "encoder":
            return encoder_shape(self.base, self.model).max_position_embeddings
        return self.base.config["max_position_embeddings"] - (self.base.kind == "translator")

    def tokenizer(self, samples: Mapping[str, Sequence[str]], folder: Path) -> Any:
        """The pretrained one, fitted to normalised `samples`. `folder` is for scratch files."""
        base = self.base
        assert base is not None and self.settings is not None
        if base.kind == "encoder":
            most = self.data.vocab_size if self.settings.trim_vocabulary else None
            return encoder_tokenizer(encoder_pieces(base.tokenizer, base.type), samples, most)
        if base.kind == "own":
            return own.extended_tokenizer(base, samples)
        return translators.extended_tokenizer(base, samples, folder)

    def first_model(self, corpora: Corpora, lexicon: Lexicon | None) -> Any:
        if self.base is None:
            return new_model(corpora, ModelSettings(**self.model), lexicon)
        makers: dict[str, Any] = {
            "encoder": import_encoder,
            "own": own.extended_model,
            "translator": translators.extended_model,
        }
        model = makers[self.base.kind](self.base, corpora, self.model, lexicon)
        model.generation_config.update(**{key: self.model[key] for key in _SEARCH if key in self.model})
        model.config.pretrained_from = self.base.provenance()
        return model

    def trainable(self, model: Any) -> Any:
        return (
            with_lora(model, self.settings.lora_rank) if self.settings and self.settings.lora_rank else model
        )


def starts(
    data: DataSettings,
    model: Mapping[str, Any],
    pretrained: Mapping[str, Any],
    serves: Mapping[str, Sequence[tuple[str, str]]],
) -> dict[str, Start]:
    """The start of each of a run's models, given the directions that each one `serves`."""
    if not pretrained:
        return dict.fromkeys(serves, Start(data, model))
    settings = PretrainedSettings(**pretrained)
    bases = settings.bases
    if len(bases) == 1 and bases[0].type != "marian":
        return dict.fromkeys(serves, Start(data, model, settings, bases[0]))
    found = {
        name: Start(data, model, settings, base)
        for name, directions in serves.items()
        for base in bases
        if len(directions) == 1
        and base.direction
        and all(same_languages(code, [end]) for code, end in zip(directions[0], base.direction, strict=True))
    }
    if len(found) < 2:
        given = " and ".join(
            f"{base.name} ({'-'.join(base.direction or ['several directions'])})" for base in bases
        )
        raise UserError(
            "Marian models, or any two, can start only joint EM with separate models: one for each direction "
            f"of its pairs. --init has {given}."
        )
    return found
