"""Answers requests from a lexicon, before the model can."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from hf_runmt.answerers.base import Answerer, Material
from hf_runmt.data.batches import Direction, Hypotheses, Request, Sentences
from hf_runmt.data.codec import Codec
from hf_runmt.formats import LEXICON
from hf_runmt.lexicon.tables import Lexicon
from hf_runmt.objectives import Noise, Objective

logger = logging.getLogger(__name__)


def lexicon_pairs(objectives: Iterable[Objective]) -> list[Direction]:
    """The language pairs that a lexicon needs in order to teach `objectives`, each in one order."""
    return sorted({(min(hop), max(hop)) for objective in objectives for hop in objective.hops})


class WordByWord(Answerer):
    """Translates each word on its own, and copies the words that the lexicon lacks.

    Of several sources, each row uses the one that the lexicon is surest of.

    Args:
        teaching: Draw each word from among its likely translations, so that the model reads every word of
            the other language. Then shuffle and drop words, as real translations do.
    """

    name = "lexicon"
    reads_dictionary, stores = True, (LEXICON,)

    def __init__(self, codec: Codec, lexicon: Lexicon, teaching: bool = False) -> None:
        self.codec, self.lexicon, self.teaching = codec, lexicon, teaching

    @classmethod
    def learn(cls, material: Material) -> None:
        corpora, objectives, folder = material
        if not (folder / LEXICON).exists():
            pairs, parallel = lexicon_pairs(objectives), any(len(each.reads) > 1 for each in objectives)
            logger.info("Inducing a lexicon for %s.", ", ".join(map("-".join, pairs)))
            Lexicon.induce(corpora, pairs, parallel).save(folder / LEXICON)

    @classmethod
    def starting_lexicon(cls, material: Material) -> Lexicon:
        return Lexicon.load(material.folder / LEXICON)

    @classmethod
    def for_training(cls, material: Material, backbone: Codec) -> Answerer:
        return cls(backbone, cls.starting_lexicon(material), teaching=True)

    @property
    def directions(self) -> list[Direction]:
        return list(self.lexicon.tables)

    def __call__(self, requests: Sequence[Request]) -> list[Hypotheses]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Hypotheses:
        rows, into = torch.arange(len(request)).repeat_interleave(request.search.n_best), request.into
        rng = np.random.default_rng(int(torch.randint(2**62, ()))) if self.teaching else None
        translated = (self.lexicon.translate(source.take(rows), into, rng) for source in request.sources)
        outputs, confidences = zip(*translated, strict=True)
        by_source = torch.tensor(np.stack(confidences, 1), dtype=torch.float32)
        lengths = torch.stack([source.lengths[rows] for source in request.sources], 1)
        surest = (by_source / lengths.clamp(min=1)).argmax(1)
        longest = self.codec.positions - 1 if self.teaching else None  # The model has to read these.
        chosen = [outputs[side][row][:longest] for row, side in enumerate(surest.tolist())]
        text = Sentences.of(chosen, into, self.codec.vocabulary)
        text = Noise(blank=0)(text) if self.teaching else text
        scores, usable = by_source.gather(1, surest[:, None]).squeeze(1), text.lengths > 0
        return Hypotheses(text.ids, text.lengths, into, text.vocabulary, rows, scores, by_source, usable)
