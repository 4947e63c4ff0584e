"""Whole-word noise."""

from dataclasses import dataclass

import torch

from hf_runmt.data.batches import Sentences
from hf_runmt.model.errors import UserError


@dataclass(frozen=True)
class Noise:
    """Shuffles, drops and blanks whole words, as Lample et al. (2018) do.

    Attributes:
        shuffle: Words are sorted by their position plus a random amount below this.
        drop: The chance that a word is removed. One word always stays.
        blank: The chance that a word's tokens become `<mask>`.
    """

    shuffle: float = 3.0
    drop: float = 0.1
    blank: float = 0.1

    def __post_init__(self) -> None:
        if self.shuffle < 0 or not (0 <= self.drop <= 1 and 0 <= self.blank <= 1):
            raise UserError("Noise needs shuffle of 0 or more, and drop and blank from 0 to 1.")

    def __call__(self, sentences: Sentences) -> Sentences:
        words = sentences.word_numbers()
        shift, keep, blank = torch.rand(3, *words.shape).gather(2, words.expand(3, -1, -1))
        keep = keep.masked_fill(~sentences.mask, -1)
        if not words.numel():
            return sentences
        kept = sentences.mask & ((keep >= self.drop) | (keep == keep.amax(1, keepdim=True)))
        ids = sentences.ids.masked_fill(blank < self.blank, sentences.vocabulary.mask_id)
        order = (words + shift * self.shuffle).masked_fill(~kept, torch.inf).argsort(dim=1, stable=True)
        return sentences.with_ids(ids.gather(1, order), kept.sum(1))
