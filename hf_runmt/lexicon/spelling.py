"""Which tokens are spelt alike, such as the forms of one word, or a word and its cognate."""

import collections
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
from scipy import sparse

PART_LENGTHS = 1, 2, 3, 4  # characters, with the space that starts a word
_WORD_PIECE, _ACCENTS = regex.compile(r" ?\p{L}[\p{L}\p{M}]*"), regex.compile("[\u0300-\u036f]")


def shared_parts(tokens: Sequence[str]) -> sparse.csr_array:
    """A matrix [tokens, parts] of the runs of letters that two tokens or more have, whatever their case.

    A whole token is a part too. Each row has length 1, or is empty.
    """
    holders = collections.defaultdict(list)
    for number, token in enumerate(tokens):
        if _WORD_PIECE.fullmatch(token):
            text = _ACCENTS.sub("", unicodedata.normalize("NFD", token.lower()))
            runs = [text[at : at + size] for size in PART_LENGTHS for at in range(len(text) - size + 1)]
            for part in dict.fromkeys([*runs, "=" + text.strip()]):
                holders[part].append(number)
    shared = [numbers for numbers in holders.values() if len(numbers) > 1]
    rows = np.array([number for numbers in shared for number in numbers], int)
    columns = np.repeat(np.arange(len(shared)), list(map(len, shared)))
    values = np.bincount(rows)[rows].astype(np.float32) ** -0.5
    return sparse.csr_array((values, (rows, columns)), (len(tokens), len(shared)))
