"""Chooses the few tokens that a training step scores, in place of the whole vocabulary."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .products import bucket

FEWEST_DRAWN = 512  # of other languages' tokens. Fewer save little time, and slowed learning.
UNSEEN = 0.05  # A token is drawn as if it had this share of the mean count more. A rule of thumb.
RIVALS = 3  # rare tokens for each label. Without them, a model confuses rare words that are spelt alike.


def sample_columns(priorities: Tensor, drawn: int) -> tuple[Tensor, Tensor]:
    """The tokens whose priority is infinite and about `drawn` others, and what to add to each one's logit.

    Those of higher priority are likelier to be drawn, or sure to be. One that is not sure stands for those
    left out, so the sum of the logits' exponentials is unbiased (Duffield et al. 2007).
    """
    count = bucket(int(priorities.isinf().sum()) + drawn)
    if count >= len(priorities):
        return torch.arange(len(priorities)), torch.zeros(len(priorities))
    keys = priorities / (1 - torch.rand(len(priorities)))
    threshold = keys.kthvalue(len(keys) - count).values
    columns = (keys > threshold).nonzero().squeeze(1)
    return columns, (threshold / priorities[columns]).clamp(min=1).log()


@dataclass(frozen=True)
class Sampler:
    """Draws the columns of a sampled softmax. Its tensors are on the CPU.

    Attributes:
        priorities: [languages, vocabulary], as `sample_columns` takes them.
        drawn: How many to draw for each language.
        rivals: [languages, vocabulary, RIVALS], the tokens that are taken with each label.
    """

    priorities: Tensor
    drawn: Sequence[int]
    rivals: Tensor | None = None

    @classmethod
    def of_others(cls, own: Tensor, share: float) -> "Sampler":
        """Takes every token that is a language's `own`, and a `share` of the rest."""
        drawn = [max(FEWEST_DRAWN, math.ceil(share * count)) for count in (~own).sum(1).tolist()]
        return cls(torch.where(own.cpu(), math.inf, 1.0), drawn)

    @classmethod
    def by_frequency(cls, counts: Tensor, drawn: int, embeddings: Tensor) -> "Sampler":
        """Takes a language's common tokens, and its rare ones in proportion to their `counts`.

        A label's rivals are the rare tokens whose `embeddings` are nearest to its own.
        """
        directions = F.normalize((embeddings - embeddings.mean(0)).detach().float().cpu())
        rivals = torch.zeros(*counts.shape, RIVALS, dtype=torch.long)
        for row, found in zip(counts, rivals, strict=True):
            used = row.argsort(descending=True, stable=True)[: int(row.count_nonzero())]
            candidates = directions[rare := used[drawn // 2 :]].T
            for tokens in used.split(512) if len(rare) >= RIVALS else ():
                found[tokens] = rare[(directions[tokens] @ candidates).topk(RIVALS).indices]
        return cls(counts + UNSEEN * counts.mean(1, keepdim=True).clamp(min=1), [drawn] * len(counts), rivals)

    def parts(self, labels: Tensor, languages: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """For each language, the rows that it has among `labels`, and its `sample_columns`."""
        for language in languages.unique().tolist():
            rows = (languages == language).nonzero().squeeze(1)
            priorities = self.priorities[language].index_fill(0, labels[rows], math.inf)
            if self.rivals is not None:
                priorities[self.rivals[language, labels[rows]]] = math.inf
            yield rows, *sample_columns(priorities, self.drawn[language])
