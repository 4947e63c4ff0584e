"""Which tokens are used alike, by counting their neighbours (Levy et al. 2015)."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from hf_runmt.lexicon.words import MAX_TOKENS

if TYPE_CHECKING:  # Translating needs no datasets, which is slow to import.
    from hf_runmt.data.corpora import Corpora

FLATTENING = 0.75  # the exponent of a neighbour's count, so that rare ones do not seem telling. Levy's.
ITERATIONS, SPARE = 4, 16  # of the search for the main directions, and how many more of those it follows


def _associations(corpora: "Corpora") -> sparse.csr_array:
    """[tokens, neighbours]: the log of how much oftener than by chance they meet, where that is above 0."""
    size, end = corpora.token_counts.shape[1], np.array([corpora.vocabulary.eos_id])
    rows = (ids for language in corpora.languages for (ids,) in corpora.sample([language], MAX_TOKENS))
    text = np.concatenate([each for ids in rows for each in (ids, end)])

    def apart(gap: int) -> sparse.csr_array:
        return sparse.csr_array(
            (np.ones(len(text[gap:]), np.float32), (text[:-gap], text[gap:])), (size,) * 2
        )

    near, far = apart(1), apart(2) / 2 + apart(3) / 4
    counts = sparse.hstack([near, near.T, far + far.T], "coo")
    uses, neighbours = counts.sum(1), counts.sum(0) ** FLATTENING
    ratios = counts.data * neighbours.sum() / uses[counts.row] / neighbours[counts.col]
    return sparse.csr_array((np.log(ratios).clip(0), counts.coords), counts.shape, np.float32)


def usage_vectors(corpora: "Corpora", width: int) -> Tensor:
    """A vector of length 1 for each token that the text has. Those with the same neighbours lie close."""
    matrix = _associations(corpora)
    basis = torch.randn(matrix.shape[0], width + SPARE)
    for _ in range(ITERATIONS):
        basis = torch.linalg.qr(torch.from_numpy(matrix @ (matrix.T @ basis.numpy()))).Q
    images = torch.from_numpy(matrix.T @ basis.numpy())
    # The strongest direction only tells how common a token is. The others are turned at random.
    main = basis @ torch.linalg.eigh(images.T @ images).eigenvectors[:, -width - 1 : -1]
    turned = main @ torch.linalg.qr(torch.randn(width, width)).Q[: main.shape[1]]
    return F.normalize(turned) * torch.from_numpy(matrix.sum(1) > 0)[:, None]
