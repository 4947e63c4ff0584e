"""The joint BPE tokenizer, with each language's normalisation inside it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from transformers import BatchEncoding, TokenizersBackend

from .errors import UserError
from .languages import find_language
from .line_encoder import LineEncoder
from .normalization import SLOTS, VERBATIM, normalize, unmark
from .protected import Hidden, with_slots

SPECIAL_TOKENS = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "mask_token": "<mask>"}


class RunmtTokenizer(TokenizersBackend):
    """Encodes a sentence as its tokens and `</s>`, and adds `src_lang_ids` and `tgt_lang_ids`.

    Tensors for text with numbers or addresses also have `slotted_ids` and `part_ids`, which `generate` reads.

    Give `src_lang` and `tgt_lang` with each call, or set them once as attributes.

    Args:
        languages: The model's languages, in the order of its language embeddings.
        capitalized: For each language, the words that keep their capital at the start of a line.
        moses: Normalise punctuation and find words as Moses does.
        without_diacritics: Languages whose letters lose their accents.
        case_marks: A line in capitals or in Title Case gets one token for that, and then its usual ones.
    """

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012
    _auto_class = "AutoTokenizer"

    def __init__(
        self,
        languages: Sequence[str] = (),
        capitalized: Mapping[str, Sequence[str]] | None = None,
        src_lang: str | None = None,
        tgt_lang: str | None = None,
        moses: bool = False,
        without_diacritics: Sequence[str] = (),
        case_marks: bool = False,
        **kwargs: Any,
    ) -> None:
        self.languages = list(languages)
        self.src_lang, self.tgt_lang = src_lang, tgt_lang
        self._capitalized = {language: frozenset(words) for language, words in (capitalized or {}).items()}
        self.moses, self.without_diacritics, self.case_marks = moses, list(without_diacritics), case_marks
        self._encoding_target = False
        # split_special_tokens keeps a literal "</s>" in a sentence as ordinary text.
        defaults = {**SPECIAL_TOKENS, "split_special_tokens": True, "clean_up_tokenization_spaces": False}
        kwargs |= {"languages": self.languages, "src_lang": src_lang, "tgt_lang": tgt_lang}
        kwargs |= {"capitalized": capitalized, "moses": moses, "without_diacritics": self.without_diacritics}
        super().__init__(**{**defaults, **kwargs}, case_marks=case_marks)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        # Here the flag runs no code. It only makes the parent read tokenizer.json whole, where it
        # would otherwise drop the pre-tokenizer and decoder of a subclass that has an __init__.
        return super().convert_to_native_format(trust_remote_code=True, **kwargs)

    def encode_lines(self, lines: Iterable[str], language: str) -> list[list[int]]:
        """Ids without `</s>` for lines that are already normalised: the quick path for bulk text."""
        return self.line_encoder(lines, language)

    @property
    def line_encoder(self) -> LineEncoder:
        rules = self._capitalized, self.moses, self.without_diacritics, self.case_marks
        return LineEncoder(self.backend_tokenizer, *rules)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._decode(self.convert_tokens_to_ids(tokens))

    def _switch_to_input_mode(self) -> None:
        self._encoding_target = False

    def _switch_to_target_mode(self) -> None:
        self._encoding_target = True

    def _encode_plus(
        self,
        text: str | Sequence[str],
        text_pair: None = None,
        src_lang: str | None = None,
        tgt_lang: str | None = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        side = "tgt_lang" if self._encoding_target else "src_lang"
        self._encoding_target = False
        given = {"src_lang": src_lang or self.src_lang, "tgt_lang": tgt_lang or self.tgt_lang}
        found = {key: find_language(code, self.languages) for key, code in given.items() if code}
        if side not in found:
            raise UserError(f"Pass {side}= to the tokenizer. Choose from: {', '.join(self.languages)}.")
        lines = [text] if isinstance(text, str) else list(text)
        if text_pair or kwargs.get("is_split_into_words") or not all(isinstance(x, str) for x in lines):
            raise UserError("Give the tokenizer a sentence or a list of them, and targets as text_target=.")
        mark = self.line_encoder.mark
        lines = [normalize(line, found[side]) for line in lines]
        marked = [mark(line, found[side]) for line in lines]
        encoded = super()._encode_plus(text=marked[0] if isinstance(text, str) else marked, **kwargs)
        batched = not isinstance(text, str) or kwargs.get("return_tensors") is not None
        for key, language in found.items():
            index = self.languages.index(language)
            encoded[f"{key}_ids"] = [index] * len(encoded["input_ids"]) if batched else index
        if self.case_marks and side == "src_lang" and kwargs.get("return_tensors"):
            encoded.update(self._slotted(lines, found[side], encoded["input_ids"].shape[1] + len(SLOTS)))
        return encoded.convert_to_tensors(kwargs.get("return_tensors"))

    def _slotted(self, lines: Sequence[str], language: str, longest: int) -> dict[str, Any]:
        """For `generate`: the lines with slots, and what those stand for. It is empty if no line has any."""
        texts, parts = zip(*map(with_slots, lines), strict=True)
        rows = self.encode_lines(texts, language) if any(parts) else []
        if not rows or max(map(len, rows)) >= longest:  # The caller has had them cut short.
            return {}

        def described(part: Hidden) -> list[int]:
            slot, text = (
                self.backend_tokenizer.encode(x, add_special_tokens=False).ids
                for x in (part.slot, VERBATIM + part.text + VERBATIM)
            )
            return [*(slot or [self.pad_token_id]), part.percent, *text]

        most, nothing = max(map(len, parts)), [self.pad_token_id, 0]
        flat = self._padded(
            [row for each in parts for row in [*map(described, each), *[nothing] * (most - len(each))]]
        )
        return {
            "slotted_ids": self._padded([[*row, self.eos_token_id] for row in rows]),
            "part_ids": [flat[at : at + most] for at in range(0, len(flat), most)],
        }

    def _padded(self, rows: Sequence[list[int]]) -> list[list[int]]:
        width = max(map(len, rows))
        return [row + [self.pad_token_id] * (width - len(row)) for row in rows]

    def _decode(self, token_ids: int | Sequence[int], skip_special_tokens: bool = False, **more: Any) -> str:
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        special = range(len(SPECIAL_TOKENS))  # They come first in the vocabulary.
        if skip_special_tokens:
            ids = [token for token in ids if token not in special]
        parts = []
        for is_special, run in itertools.groupby(ids, special.__contains__):
            text = self.backend_tokenizer.decode(list(run), skip_special_tokens=False)
            parts.append(text if is_special else unmark(text, more.get("keep_slots", False)))
        return "".join(parts)
