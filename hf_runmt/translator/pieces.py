"""Splits lines into pieces that a model can take, has them translated, and joins the results."""

import dataclasses
import math
from collections.abc import Sequence

import regex

from hf_runmt.answerers import Answerer
from hf_runmt.data.batches import Request, Search, Sentences
from hf_runmt.data.codec import Codec
from hf_runmt.model.normalization import is_unspaced

# After closing punctuation, but not after initials and short titles ("J.", "Mr.") or before lower case.
_SENTENCE_END = regex.compile(
    r"""(?<=[.!?…؟۔।][\p{Pe}\p{Pf}"']*)(?<!\b(?:\p{Lu}\p{Ll}?|Mrs|Mme|Sra|Prof)\.)\s++(?![\p{Ll}»])"""
    r"|(?<=[。！？][\p{Pe}\p{Pf}]*)(?![。！？\p{Pe}\p{Pf}])"
)

Piece = Sequence[list[int]]  # the ids of one sentence in each source language, or none where one lacks it


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    score: float  # log-probability of the whole text
    tokens: int  # how many predictions that is, `</s>` included


def split(codec: Codec, sides: Sequence[Sequence[str]], languages: Sequence[str]) -> list[list[Piece]]:
    """The pieces of each line of aligned `sides`. The others help only where they split as the first does."""
    most, by_line = codec.positions - 1, list[list[Piece]]()
    encoded = zip(*map(codec.encode_text, sides, languages), strict=True)
    for number, whole in enumerate(encoded):
        if len(whole[0]) <= min(most, codec.trained_length or most):
            by_line.append([[ids if len(ids) <= most else [] for ids in whole]] if whole[0] else [])
            continue
        first, *others = map(_sentences, [codec] * len(sides), [side[number] for side in sides], languages)
        others = [other if len(other) == len(first) else [[]] * len(first) for other in others]
        by_line.append(list(zip(first, *others, strict=True)))
    return by_line


def _sentences(codec: Codec, text: str, language: str) -> list[list[int]]:
    """The ids of each sentence. One that is still too long is cut between words, with room to grow."""
    most, continues = codec.positions - 1, codec.vocabulary.continues_word
    pieces = []
    for ids in codec.encode_text(_SENTENCE_END.split(text), language):
        size, start = (most if len(ids) <= most else max(1, most // 2)), 0
        while len(ids) - start > size:
            cuts = range(start + size, start, -1)
            stop = next((cut for cut in cuts if not continues[ids[cut]]), cuts[0])
            pieces.append(ids[start:stop])
            start = stop
        pieces.append(ids[start:])
    return [piece for piece in pieces if piece]


def answer(
    answerer: Answerer, pieces: Sequence[Piece], languages: Sequence[str], target: str, search: Search
) -> list[list[Translation]]:
    """The translations of each piece, best first."""
    groups: dict[tuple[int, ...], list[int]] = {}  # piece numbers, by which sources they have
    for number, piece in enumerate(pieces):
        groups.setdefault(tuple(side for side, ids in enumerate(piece) if ids), []).append(number)

    def sentences(side: int, numbers: list[int]) -> Sentences:
        return Sentences.of([pieces[n][side] for n in numbers], languages[side], answerer.codec.vocabulary)

    requests = [Request([sentences(side, groups[key]) for side in key], target, search) for key in groups]
    found: list[list[Translation]] = [[] for _ in pieces]
    for numbers, reply in zip(groups.values(), answerer(requests), strict=True):
        texts, scores = answerer.codec.decode_text(reply), reply.scores.tolist()
        sizes = reply.lengths.tolist()
        for row, text, score, size in zip(reply.rows.tolist(), texts, scores, sizes, strict=True):
            if score > -math.inf or not found[numbers[row]]:
                found[numbers[row]].append(Translation(text, score, size + 1))
    return found


def join(pieces: Sequence[list[Translation]]) -> list[Translation]:
    """The translations of a line. Its n-th best is made of the n-th best of each piece."""
    if len(pieces) <= 1:
        return pieces[0] if pieces else [Translation("", 0.0, 0)]
    joined = []
    for parts in zip(*pieces, strict=False):
        text = "".join(" " * (not is_unspaced(part.text)) + part.text for part in parts if part.text).strip()
        joined.append(Translation(text, sum(p.score for p in parts), sum(p.tokens for p in parts)))
    return joined
