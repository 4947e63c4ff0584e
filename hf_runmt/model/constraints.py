"""The rules that shape output, shared by `generate` and the engine."""

import functools
import math
from typing import Literal

import torch
from torch import Tensor

Agreement = Literal["probabilities", "logits"]


def agree(log_probs: Tensor, agreement: Agreement) -> Tensor:
    """Average log-probabilities [..., sources, vocabulary] over the sources: Li et al.'s equation 6.

    The paper averages probabilities. Its authors' code averages logits.
    """
    if agreement == "logits":
        return log_probs.mean(-2).log_softmax(-1)
    sources = log_probs.unbind(-2)
    return functools.reduce(torch.logaddexp, sources) - math.log(len(sources))


def length_limits(source_lengths: Tensor, ratio: float, slack: int, positions: int) -> Tensor:
    """The most tokens that each output may have before its `</s>`."""
    return (source_lengths.double() * ratio + slack).long().clamp(1, positions - 1)


def keep_only(scores: Tensor, rows: Tensor, token: int) -> None:
    """Leave the rows numbered `rows` no choice but `token`. Its score stays the model's own."""
    kept = scores[rows, ..., token]
    scores.index_fill_(0, rows, -math.inf)
    scores[rows, ..., token] = kept


def discourage_repeats(log_probs: Tensor, written: Tensor, penalty: float) -> Tensor:
    """Multiply by `penalty`, in place, the log-probabilities of the tokens `written`. Returns the old ones.

    A repeat that the model is sure of costs next to nothing, and one that it falls back on costs much.
    """
    before = log_probs.gather(-1, written)
    log_probs.scatter_(-1, written, before * penalty)
    return before


def in_names(ids: Tensor, real: Tensor, continues_word: Tensor, marks_name: Tensor) -> Tensor:
    """Which of the source tokens [rows, length] belong to a name or a number.

    The capital that opens a line says nothing, so a first word counts if it is rare enough to be split.
    """
    starts = ~continues_word[ids] | ~real
    starts[:, :1] = True
    words = starts.cumsum(1) - 1
    evidence = (marks_name[ids] | (words == 0) & ~starts) & real
    return torch.zeros_like(words).scatter_add_(1, words, evidence.long()).gather(1, words) > 0
