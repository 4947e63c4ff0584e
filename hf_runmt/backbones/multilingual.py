"""Adds languages and scripts to mBART, M2M-100 and NLLB. The result is a stock checkpoint of its family."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from sentencepiece import sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers

from hf_runmt.backbones.language_tokens import add_language_tokens, language_tokens, new_language_token
from hf_runmt.backbones.loading import load_model
from hf_runmt.backbones.new_pieces import extend_backend, unseen_pieces
from hf_runmt.backbones.pretrained import Base
from hf_runmt.backbones.rows import by_name, carried_rows
from hf_runmt.data.corpora import Corpora
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.text.languages import find_foreign_language


def extended_tokenizer(base: Base, samples: Mapping[str, Sequence[str]], folder: Path) -> Any:
    """`folder` is for files that the tokenizer needs until it has been saved."""
    tokenizer, added = base.tokenizer, [language for language in samples if not base.translates(language)]
    if not added:
        return tokenizer
    lines = [line for language in added for line in samples[language]]
    tokenizer.save_pretrained(folder)
    if hasattr(tokenizer, "sp_model"):
        tokenizer = _extend_sentencepiece(tokenizer, lines, folder)
    else:
        extend_backend(tokenizer.backend_tokenizer, lines).save(str(folder / "tokenizer.json"))
        tokenizer = type(tokenizer).from_pretrained(folder)
    add_language_tokens(tokenizer, [new_language_token(tokenizer, language) for language in added])
    return tokenizer


def _extend_sentencepiece(tokenizer: Any, lines: Sequence[str], folder: Path) -> Any:
    """M2M-100 numbers its languages from the end of its vocabulary, so they move up."""
    protocol: Any = sentencepiece_model_pb2
    model, vocabulary = protocol.ModelProto(), dict(tokenizer.encoder)
    model.ParseFromString(tokenizer.sp_model.serialized_model_proto())
    scores = {piece.piece: piece.score for piece in model.pieces}
    pieces, _ = unseen_pieces(
        lines, scores.keys() & vocabulary, pre_tokenizers.Metaspace(), normalizers.NFKC()
    )
    lowest = min(scores.values())
    for rank, piece in enumerate(pieces, 1):
        vocabulary.setdefault(piece, len(vocabulary))
        if piece not in scores:
            model.pieces.add(piece=piece, score=lowest - rank / len(pieces))
    (folder / "pieces.model").write_bytes(model.SerializeToString())
    (folder / "pieces.json").write_text(json.dumps(vocabulary), "utf-8")
    languages = sorted(language_tokens(tokenizer).values(), key=tokenizer.convert_tokens_to_ids)
    extended = type(tokenizer)(
        str(folder / "pieces.json"), str(folder / "pieces.model"), language_codes=tokenizer.language_codes
    )
    add_language_tokens(extended, languages)
    return extended


@torch.no_grad()
def extended_model(
    base: Base, corpora: Corpora, given: Mapping[str, Any], lexicon: Lexicon | None = None
) -> Any:
    """A new language's token starts at the mean of those of the other languages in training."""
    rates = {key: given[key] for key in ("dropout", "attention_dropout") if key in given}
    model, tokenizer = load_model(base.name, dtype=torch.float32, **rates)
    old, new = tokenizer.get_vocab(), corpora.tokenizer.get_vocab()
    model.config.new_token_ids = sorted(new[token] for token in new.keys() - old.keys())
    if not model.config.new_token_ids:
        return model
    known = language_tokens(tokenizer)
    names = [find_foreign_language(code, list(known)) for code in corpora.languages if base.translates(code)]
    related = [old[known[name]] for name in names or known]
    added = [new[token] for token in language_tokens(corpora.tokenizer).values() if token not in old]
    tables = [
        module.weight.clone() for module in (model.get_input_embeddings(), model.get_output_embeddings())
    ]
    bias = getattr(model, "final_logits_bias", None)
    size, spare = max(new.values()) + 1, len(tables[0]) - max(old.values()) - 1  # M2M-100 has rows to spare.
    model.resize_token_embeddings(size + spare, mean_resizing=False)
    for module, table in zip(
        (model.get_input_embeddings(), model.get_output_embeddings()), tables, strict=True
    ):
        module.weight.copy_(torch.cat([carried_rows(table, old, new, lexicon), table[len(table) - spare :]]))
        module.weight[added] = table[related].mean(0)
        if model.config.tie_word_embeddings:
            break
    if bias is not None:
        model.final_logits_bias[0, :size] = by_name(bias[0], old, new, bias.mean())
    return model
