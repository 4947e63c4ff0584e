"""What the rewriters of training pairs share.

They handle a row as a string with one character for each token id, which lets `re` find its words.
"""

import dataclasses
import random
import re
from collections.abc import Iterable

import regex
import torch

from hf_runmt.backbones import Backbone
from hf_runmt.backbones.native.family import NativeBackbone
from hf_runmt.data.batches import Direction, Pairs, Sentences
from hf_runmt.data.vocabulary import token_strings
from hf_runmt.model.errors import UserError

Pair = tuple[str, str]  # a row and its translation


def as_row(ids: Iterable[int]) -> str:
    return "".join(map(chr, ids))


class Rewriter:
    """Changes the pairs that one model trains on. `setting` is the training argument that asks for it."""

    setting: str

    def __init__(self, backbone: Backbone) -> None:
        if not isinstance(backbone, NativeBackbone) or "<0x06>" not in backbone.tokenizer.get_vocab():
            raise UserError(
                f"{self.setting} is for this package's own model, with a vocabulary of pieces. Leave it out."
            )
        self._backbone, self._tokens = backbone, token_strings(backbone.tokenizer)
        inner = re.escape(as_row(backbone.vocabulary.continues_word.nonzero().flatten().tolist()))
        first, digit, separator = map(self._any_token, (r" ?\d", r"\d", "[.,:/-]"))
        self._word = re.compile(f"{first}(?:{separator}?{digit})*|.[{inner}]*", re.DOTALL)

    def _any_token(self, pattern: str) -> str:
        """A pattern for one token whose text matches `pattern`."""
        matches = regex.compile(pattern).fullmatch
        found = re.escape(as_row(number for number, token in enumerate(self._tokens) if matches(token)))
        return f"[{found}]" if found else "(?!)"

    def _changed(self, pair: Pair, direction: Direction, rng: random.Random) -> Pair:
        raise NotImplementedError

    def __call__(self, pairs: Pairs) -> None:
        """Change some rows of `pairs`, by torch's random numbers. None grows too long for the model."""
        direction = pairs.source.language, pairs.target.language
        if pairs.offsets is not None or direction[0] == direction[1]:
            return
        rng, rows = random.Random(int(torch.randint(2**62, ()))), []
        for source, target in zip(pairs.source.tolist(), pairs.target.tolist(), strict=True):
            changed = self._changed(pair := (as_row(source), as_row(target)), direction, rng)
            rows.append(changed if max(map(len, changed)) < self._backbone.positions else pair)
        pairs.source, pairs.target = map(_with_rows, (pairs.source, pairs.target), zip(*rows, strict=True))


def _with_rows(side: Sentences, rows: Iterable[str]) -> Sentences:
    """`side` with other ids. If it is `Hypotheses`, it keeps what is known of them."""
    new = Sentences.of([list(map(ord, row)) for row in rows], side.language, side.vocabulary)
    return dataclasses.replace(side, ids=new.ids, lengths=new.lengths)
