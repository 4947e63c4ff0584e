"""Shows the decoder's attention which source tokens each target token may come from."""

import numpy as np
import torch

from hf_runmt.backbones import Backbone
from hf_runmt.data.batches import Pairs
from hf_runmt.data.corpora import Corpora
from hf_runmt.training.aligned import aligned
from hf_runmt.training.rewriting import Rewriter


class Guiding(Rewriter):
    """Gives `partners` to the pairs of any two languages that `corpora` has parallel text in."""

    setting = "guide_attention"

    def __init__(self, backbone: Backbone, corpora: Corpora) -> None:
        super().__init__(backbone)
        self._corpora, self._uses = corpora, torch.from_numpy(corpora.token_counts.sum(0)).float() + 0.5

    def __call__(self, pairs: Pairs) -> None:
        direction = pairs.source.language, pairs.target.language
        if pairs.offsets is not None or direction[0] == direction[1]:
            return
        if not (links := aligned(self._corpora, direction).links).nnz:
            return
        source, target = pairs.source.closed().ids[:, None], pairs.target.closed().ids[..., None]
        read, written = (each.flatten() for each in np.broadcast_arrays(source.numpy(), target.numpy()))
        counts = links[read, written] if direction[0] < direction[1] else links[written, read]
        counts = torch.from_numpy(counts).view(len(source), -1, source.shape[-1])
        pairs.partners = (counts / self._uses[source]).clamp_(max=1).masked_fill_(source == target, 1)
