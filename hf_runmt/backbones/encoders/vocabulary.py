"""Our lossless tokenizer, made of the pieces of XLM's, XLM-R's or mBERT's.

Theirs lose spaces, case or characters, which a translator cannot afford to. Ours is a Unigram model over
their pieces: with XLM-R's own scores, and for the others with scores that prefer the fewest pieces.
"""

import collections
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tokenizers import Tokenizer, models

from hf_runmt.auto import RunmtTokenizer
from hf_runmt.backbones.new_pieces import unseen_pieces
from hf_runmt.data.vocabulary import BYTE_TOKENS, Marked, Samples, finish_tokenizer
from hf_runmt.model.normalization import AS_IS, JOIN, is_unspaced
from hf_runmt.model.tokenization_runmt import SPECIAL_TOKENS

PIECE_COST = -10.0  # The log-probability of a piece with no score: a rule of thumb. Length breaks ties.
Pieces = dict[str, tuple[int, float]]  # the embedding row and score of each


def encoder_pieces(tokenizer: Any, model_type: str) -> Pieces:
    """The pieces of an encoder's tokenizer, spelt our way: with the space before them."""
    rows = tokenizer.get_vocab()
    backend: Any = getattr(tokenizer, "backend_tokenizer", None)
    unigram = backend is not None and isinstance(backend.model, models.Unigram)
    scores = dict(json.loads(backend.to_str())["model"]["vocab"]) if unigram else {}
    tokens, kind = rows.keys() - set(tokenizer.all_special_tokens), "unigram" if unigram else model_type
    spelt = [(rank, rows[t], text, t) for t in tokens for rank, text in enumerate(_spellings(t, kind))]
    pieces: Pieces = {}
    for _, row, text, token in sorted(spelt):
        pieces.setdefault(text, (row, scores.get(token, PIECE_COST + len(text) ** 2 / 1000)))
    return pieces


def _spellings(token: str, kind: str) -> Iterator[str]:
    """A token's text in our spelling, and then other texts that may borrow its embedding."""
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


def encoder_tokenizer(pieces: Pieces, samples: Samples, most: int | None) -> RunmtTokenizer:
    """Build our tokenizer from `pieces`, or from the `most` that the normalised `samples` use most."""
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
        by_use = sorted(uses.keys() & scores, key=lambda piece: (-uses[piece], piece))
        room = most - len(SPECIAL_TOKENS) - len(BYTE_TOKENS)
        scores = {piece: scores[piece] for piece in list(dict.fromkeys(letters + by_use))[:room]}
    return finish_tokenizer(_unigram(scores), marked)


def _unigram(scores: Mapping[str, float]) -> Tokenizer:
    # No text can spell these, as the splitter cuts at their brackets.
    reserved = dict.fromkeys([*SPECIAL_TOKENS.values(), *BYTE_TOKENS], 0.0)
    return Tokenizer(models.Unigram(list((reserved | dict(scores)).items()), unk_id=0, byte_fallback=True))
