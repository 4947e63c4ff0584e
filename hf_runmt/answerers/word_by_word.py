"""Answers requests from a lexicon, before the model can."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from hf_runmt.data.batches import Hypotheses, Request, Sentences
from hf_runmt.lexicon.tables import Lexicon


class WordByWord:
    """Translates each word on its own, and copies the words that the lexicon lacks.

    Of several sources, each row uses the one that the lexicon is surest of.

    Args:
        max_length: Output is cut to this many tokens.
        sample: Draw each word from among its likely translations. Training does, so that the model
            reads every word of the other language, and not only those that are some word's best match.
        noise: Changes the output. Training shuffles and drops words, as real translations do.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        max_length: int,
        sample: bool = False,
        noise: Callable[[Sentences], Sentences] | None = None,
    ) -> None:
        self.lexicon, self.max_length, self.sample, self.noise = lexicon, max_length, sample, noise

    def __call__(self, requests: Sequence[Request]) -> list[Hypotheses]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Hypotheses:
        rows = torch.arange(len(request)).repeat_interleave(request.search.n_best)
        rng = np.random.default_rng(int(torch.randint(2**62, ()))) if self.sample else None
        outputs, confidences = zip(
            *(self.lexicon.translate(source.take(rows), request.into, rng) for source in request.sources),
            strict=True,
        )
        source_scores = torch.tensor(np.stack(confidences, 1), dtype=torch.float32)
        lengths = torch.stack([source.lengths[rows] for source in request.sources], 1)
        surest = (source_scores / lengths.clamp(min=1)).argmax(1)
        chosen = [outputs[side][row][: self.max_length] for row, side in enumerate(surest.tolist())]
        text = Sentences.of(chosen, request.into, request.sources[0].vocabulary)
        text = self.noise(text) if self.noise else text
        scores = source_scores.gather(1, surest[:, None]).squeeze(1)
        return Hypotheses(
            text.ids,
            text.lengths,
            text.language,
            text.vocabulary,
            rows,
            scores,
            source_scores,
            text.lengths > 0,
        )
