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


class Codec:
    """A tokenizer, with its languages and the limits of whatever reads its ids.

    Attributes:
        languages: Canonical codes.
        positions: The longest sentence in tokens, plus one for `</s>`.
        trained_length: Lines with more tokens are translated a sentence at a time.
        knows_all_directions: Whether a direction that we did not train may still be good.
    """

    positions = 4096
    trained_length: int | None = None
    knows_all_directions = True

    def __init__(self, tokenizer: Any, languages: Sequence[str], trained_length: int | None = None) -> None:
        self.tokenizer, self.languages, self.trained_length = tokenizer, list(languages), trained_length

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return describe_vocabulary(self.tokenizer)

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
        return encode_lines(self.tokenizer, [normalize(line, language) for line in lines], language)

    def decode_text(self, sentences: Sentences) -> list[str]:
        return self.tokenizer.batch_decode(sentences.tolist(), skip_special_tokens=True)

    def default_search(self) -> Search:
        return Search()

    def foreign_tokens(self, source: Sentences, target: str) -> Tensor | None:
        """[rows, vocabulary]: tokens typical of a language other than `target`, if they are on record."""
        return None
