"""Carries embeddings over to a new vocabulary, by name."""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor

from hf_runmt.lexicon.embeddings import token_links
from hf_runmt.lexicon.tables import Lexicon

logger = logging.getLogger(__name__)


def by_name(table: Tensor, old: Mapping[str, int], new: Mapping[str, int], fill: Tensor | bool) -> Tensor:
    """Reorder the rows of `table` from the numbering `old` to `new`. Names that it lacks get `fill`."""
    result = table.new_empty(max(new.values()) + 1, *table.shape[1:])
    result[:] = fill
    kept = [name for name in new if name in old]
    result[[new[name] for name in kept]] = table[[old[name] for name in kept]]
    return result


def carried_rows(
    embeddings: Tensor, old: Mapping[str, int], new: Mapping[str, int], lexicon: Lexicon | None = None
) -> Tensor:
    """Embeddings for `new`. An added token starts near the mean of its translations, or of all tokens."""
    mean = embeddings.mean(0)
    rows = by_name(embeddings, old, new, mean)
    if added := sorted(index for name, index in new.items() if name not in old):
        counts = f"{len(added):,}", f"{len(new):,}"
        logger.info("%s of %s tokens are new, and have no pretrained embedding.", *counts)
        if lexicon:
            rows[added] = (mean + token_links(lexicon, len(rows)) @ (rows - mean))[added]
        # Noise tells the new tokens apart. A tenth of the old ones' deviation is a rule of thumb.
        rows[added] += torch.randn(len(added), rows.shape[1]) * 0.1 * embeddings.std(0)
    return rows
