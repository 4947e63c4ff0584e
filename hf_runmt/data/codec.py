"""What is needed to turn text into token ids and back, with or without a model."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hf_runmt.data.batches import Direction, Search, Sentences, Vocabulary
from hf_runmt.data.vocabulary import describe_vocabulary, encode_lines
from hf_runmt.model.languages import find_language
from hf_runmt.model.normalization import normalize
from hf_runmt.text.habits import Habits, Writing


class Codec:
    """A tokenizer, with its languages and the limits of whatever reads its ids.

    Attributes:
        languages: Canonical codes.
        positions: The longest sentence in tokens, plus one for `</s>`.
        trained_length: A sentence with more tokens is translated in halves.
        knows_all_directions: Whether a direction that we did not train may still be good.
        fluent: Whether it was pretrained on enough text to be trusted with names, numbers and loose style.
        has_slots: Whether it was trained to copy `SLOTS`.
    """

    positions = 4096
    trained_length: int | None = None
    knows_all_directions = fluent = True
    has_slots = False

    def __init__(self, tokenizer: Any, languages: Sequence[str]) -> None:
        self.tokenizer, self.languages = tokenizer, list(languages)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return describe_vocabulary(self.tokenizer)

    @functools.cached_property
    def habits(self) -> Habits:
        return Habits(getattr(self.tokenizer, "init_kwargs", {}).get("habits", {}), self._guess_writing)

    def _guess_writing(self, language: str) -> Writing:
        """What can be told of a language when its habits were not stored."""
        return Writing()

    def stand_ins(self, source: str, target: str) -> tuple[Sequence[str], Sequence[str]]:
        """Words, and numbers, that the model is likely to copy. They take the place of protected parts."""
        return [f"X{number}" for number in range(1, 10)], ["37", "58", "64", "79", "83", "46", "92"]

    def find(self, code: str) -> str:
        """The member of `languages` that `code` means."""
        return find_language(code, self.languages)

    @property
    def masked_languages(self) -> Sequence[str]:
        """Those in which a model has learned to fill in hidden words."""
        return ()

    def serves(self, source: str, target: str) -> bool:
        """Whether a direction can be attempted, trained or not."""
        return True

    @property
    def directions(self) -> list[Direction]:
        return [(a, b) for a, b in itertools.permutations(self.languages, 2) if self.serves(a, b)]

    def encode_text(self, lines: Sequence[str], language: str) -> list[list[int]]:
        return self.encode_normalized([normalize(line, language) for line in lines], language)

    def encode_normalized(self, lines: Sequence[str], language: str) -> list[list[int]]:
        """The same for lines that are already normalised, and so may have slots in them."""
        return encode_lines(self.tokenizer, lines, language)

    def decode_text(self, sentences: Sentences, keep_slots: bool = False) -> list[str]:
        options = {"keep_slots": True} if keep_slots and self.has_slots else {}
        return self.tokenizer.batch_decode(sentences.tolist(), skip_special_tokens=True, **options)

    def default_search(self) -> Search:
        return Search()

    def foreign_tokens(self, source: Sentences, target: str) -> Tensor | None:
        """[rows, vocabulary]: tokens typical of a language other than `target`, if they are on record."""
        return None
