"""mBART, M2M-100 and NLLB, which name each language by a token. New languages and scripts can be added."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from sentencepiece import sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers

from hf_runmt.backbones.loading import add_special_tokens, load_tokenizer
from hf_runmt.backbones.new_pieces import extend_backend, unseen_pieces
from hf_runmt.backbones.pretrained import Pretrained, Samples
from hf_runmt.backbones.rows import by_name, carried_rows
from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.backbones.stock import Frame, StockBackbone
from hf_runmt.data.batches import Direction
from hf_runmt.model.languages import canonical_language
from hf_runmt.text.languages import find_foreign_language

if TYPE_CHECKING:
    from hf_runmt.data.corpora import Corpora
    from hf_runmt.lexicon.tables import Lexicon

_TOKEN = re.compile(r"__([a-z][\w-]*)__|([a-z][a-z0-9]*(?:_[A-Za-z0-9]+)+)")


def language_tokens(tokenizer: Any) -> dict[str, str]:
    """The token that names each language, by its canonical code."""
    found = filter(None, map(_TOKEN.fullmatch, tokenizer.all_special_tokens))
    return {canonical_language((match[1] or match[2]).removesuffix("_XX")): match[0] for match in found}


class PretrainedMultilingual(Pretrained):
    def fitted_tokenizer(self, samples: Samples, folder: Path, most_tokens: int | None) -> Any:
        tokenizer, added = self.tokenizer, [language for language in samples if not self.knows(language)]
        if not added:
            return tokenizer
        lines = [line for language in added for line in samples[language]]
        tokenizer.save_pretrained(folder)
        if hasattr(tokenizer, "sp_model"):
            tokenizer, tokens = _extend_sentencepiece(tokenizer, lines, folder), [f"__{c}__" for c in added]
        else:
            extend_backend(tokenizer.backend_tokenizer, lines).save(str(folder / "tokenizer.json"))
            tokenizer = type(tokenizer).from_pretrained(folder)
            tokens = [code.replace("-", "_") if "-" in code else f"{code}_XX" for code in added]
        add_special_tokens(tokenizer, tokens)
        tokenizer.init_kwargs["habits"] = self.tokenizer.init_kwargs.get("habits", {})
        return tokenizer

    @torch.no_grad()
    def first_model(self, corpora: "Corpora", shape: ModelSettings, lexicon: "Lexicon | None") -> Any:
        """A new language's token starts at the mean of those of the other languages in training."""
        model, tokenizer = super().first_model(corpora, shape, lexicon), load_tokenizer(self.name)
        old, new = tokenizer.get_vocab(), corpora.tokenizer.get_vocab()
        model.config.new_token_ids = sorted(new[token] for token in new.keys() - old.keys())
        if not model.config.new_token_ids:
            return model
        known = language_tokens(tokenizer)
        names = [find_foreign_language(code, list(known)) for code in corpora.languages if self.knows(code)]
        related = [old[known[name]] for name in names or known]
        added = [new[token] for token in language_tokens(corpora.tokenizer).values() if token not in old]
        tied = model.config.tie_word_embeddings
        layers = [model.get_input_embeddings, *([] if tied else [model.get_output_embeddings])]
        tables, bias = [layer().weight.clone() for layer in layers], getattr(model, "final_logits_bias", None)
        size, used = max(new.values()) + 1, max(old.values()) + 1  # M2M-100 has spare rows after those.
        model.resize_token_embeddings(size + len(tables[0]) - used, mean_resizing=False)
        for layer, table in zip(layers, tables, strict=True):
            layer().weight.copy_(torch.cat([carried_rows(table, old, new, lexicon), table[used:]]))
            layer().weight[added] = table[related].mean(0)
        if bias is not None:
            model.final_logits_bias[0, :size] = by_name(bias[0], old, new, bias.mean())
        return model


class MultilingualBackbone(StockBackbone):
    pretrained = PretrainedMultilingual

    def _frames_by_language(self) -> dict[str, Frame]:
        tokenizer, frames = self.tokenizer, {}
        eos, leads = tokenizer.eos_token_id, bool(tokenizer.prefix_tokens)
        for code, name in language_tokens(tokenizer).items():
            token = tokenizer.convert_tokens_to_ids(name)
            # The first mBART starts its output from the language token. The others start from `</s>`.
            prompt = [token] if self.model.config.model_type == "mbart" and not leads else [eos, token]
            frames[code] = Frame([token], [eos], prompt) if leads else Frame([], [eos, token], prompt)
        return frames

    def export(self, direction: Direction, folder: Path, quantization: str) -> None:
        if self.model.config.model_type == "mbart":  # The converter reads these, which few checkpoints have.
            self.model.config.normalize_before = self.model.config.normalize_embedding = True
            self.tokenizer.bos_token = self.tokenizer.cls_token
        super().export(direction, folder, quantization)


def _extend_sentencepiece(tokenizer: Any, lines: Sequence[str], folder: Path) -> Any:
    """M2M-100's tokenizer with pieces for `lines`. Its languages are numbered after them, so they move up."""
    protocol: Any = sentencepiece_model_pb2
    model, vocabulary = protocol.ModelProto(), dict(tokenizer.encoder)
    model.ParseFromString(tokenizer.sp_model.serialized_model_proto())
    scores = {piece.piece: piece.score for piece in model.pieces}
    known = scores.keys() & vocabulary
    pieces, _ = unseen_pieces(lines, known, pre_tokenizers.Metaspace(), normalizers.NFKC())
    lowest = min(scores.values())
    for rank, piece in enumerate(pieces, 1):
        vocabulary.setdefault(piece, len(vocabulary))
        if piece not in scores:
            model.pieces.add(piece=piece, score=lowest - rank / len(pieces))
    (folder / "pieces.model").write_bytes(model.SerializeToString())
    (folder / "pieces.json").write_text(json.dumps(vocabulary), "utf-8")
    languages = sorted(language_tokens(tokenizer).values(), key=tokenizer.convert_tokens_to_ids)
    files = str(folder / "pieces.json"), str(folder / "pieces.model")
    extended = type(tokenizer)(*files, language_codes=tokenizer.language_codes)
    add_special_tokens(extended, languages)
    return extended
