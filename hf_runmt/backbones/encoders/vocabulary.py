"""Our lossless tokenizer, made of the pieces of XLM's, XLM-R's or mBERT's.

Theirs lose spaces, case or characters, which a translator cannot afford to. Ours is a Unigram model over
their pieces: with XLM-R's own scores, and for the others with scores that prefer the fewest pieces.
"""

import collections
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenizers import Tokenizer, models

from hf_runmt.auto import RunmtTokenizer
from hf_runmt.backbones.new_pieces import unseen_pieces
from hf_runmt.data.vocabulary import BYTE_TOKENS, Marked, finish_tokenizer
from hf_runmt.model.normalization import AS_IS, JOIN, is_unspaced
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS

PIECE_COST = -10.0


def encoder_pieces(tokenizer: Any, model_type: str) -> dict[str, tuple[int, float]]:
    """The embedding row and score of each piece, spelt our way: with the space before it."""
    rows = tokenizer.get_vocab()
    unigram = hasattr(tokenizer, "backend_tokenizer") and isinstance(
        tokenizer.backend_tokenizer.model, models.Unigram
    )
    scores = dict(json.loads(tokenizer.backend_tokenizer.to_str())["model"]["vocab"]) if unigram else {}
    special = set(tokenizer.all_special_tokens)
    spelt = sorted(
        (rank, rows[token], text, token)
        for token in rows.keys() - special
        for rank, text in enumerate(_spellings(token, "unigram" if unigram else model_type))
    )
    pieces: dict[str, tuple[int, float]] = {}
    for _, row, text, token in spelt:
        pieces.setdefault(text, (row, scores.get(token, PIECE_COST + len(text) ** 2 / 1000)))
    return pieces


def _spellings(token: str, kind: str) -> Iterator[str]:
    """What a token stands for, and then what it can stand in for."""
    if kind == "unigram":
        texts = [token.replace("▁", " ")]
    elif kind == "xlm":  # It marks the ends of words, and not their starts.
        texts = [" " + token[:-4], token[:-4]] if token.endswith("</w>") else [token, " " + token]
    elif token.startswith("##") and len(token) > 2:
        texts = [token[2:]] if token[2:].isalnum() and not is_unspaced(token[2:]) else []
    else:  # WordPiece starts a new word at all punctuation and each Chinese character.
        texts = [" " + token, *([] if token.isalnum() and not is_unspaced(token) else [token])]
    yield from texts
    yield from (text + JOIN for text in texts if not any(map(str.isalnum, text)) and text.strip())


def encoder_tokenizer(
    pieces: Mapping[str, tuple[int, float]], samples: Mapping[str, Sequence[str]], most: int | None
) -> RunmtTokenizer:
    """With `most`, keep only that many pieces: those that the normalised `samples` use most."""
    marked = Marked(samples)
    lines = [line for texts in marked.lines.values() for line in texts]
    scores = {piece: score for piece, (_, score) in pieces.items()}
    lowest = min(scores.values())
    scores = dict.fromkeys([" ", JOIN, AS_IS], lowest) | scores
    scores |= dict.fromkeys(unseen_pieces(lines, scores, marked.splitter)[0], lowest)
    if most is not None:
        backend = _unigram(scores)
        backend.pre_tokenizer = marked.splitter
        uses: dict[str, float] = collections.defaultdict(float)
        for texts in marked.lines.values():  # Each language counts alike, however little text it has.
            counts = collections.Counter(i for found in backend.encode_batch_fast(texts) for i in found.ids)
            for index, count in counts.items():
                uses[str(backend.id_to_token(index))] += count / counts.total()
        letters = [character for character in sorted(set("".join(lines))) if character in scores]
        wanted = dict.fromkeys(
            [*letters, *sorted(uses.keys() & scores, key=lambda piece: (-uses[piece], piece))]
        )
        scores = {
            piece: scores[piece] for piece in list(wanted)[: most - len(SPECIAL_TOKENS) - len(BYTE_TOKENS)]
        }
    return finish_tokenizer(_unigram(scores), marked)


def _unigram(scores: Mapping[str, float]) -> Tokenizer:
    # No text can spell these, as the splitter cuts at their brackets.
    reserved = dict.fromkeys([*SPECIAL_TOKENS.values(), *BYTE_TOKENS], 0.0)
    return Tokenizer(models.Unigram(list((reserved | dict(scores)).items()), unk_id=0, byte_fallback=True))
