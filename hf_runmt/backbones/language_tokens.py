"""The tokens by which mBART, M2M-100 and NLLB name languages."""

import re
from collections.abc import Sequence
from typing import Any

from hf_runmt.model.languages import canonical_language

_TOKEN = re.compile(r"__([a-z][\w-]*)__|([a-z][a-z0-9]*(?:_[A-Za-z0-9]+)+)")


def language_tokens(tokenizer: Any) -> dict[str, str]:
    """By canonical code."""
    found = filter(None, map(_TOKEN.fullmatch, tokenizer.all_special_tokens))
    return {canonical_language((match[1] or match[2]).removesuffix("_XX")): match[0] for match in found}


def new_language_token(tokenizer: Any, code: str) -> str:
    """In the style of the tokenizer's others."""
    if any(token.startswith("__") for token in language_tokens(tokenizer).values()):
        return f"__{code}__"
    return code.replace("-", "_") if "-" in code else f"{code}_XX"


def add_language_tokens(tokenizer: Any, tokens: Sequence[str]) -> None:
    special = set(tokenizer.all_special_tokens)
    if new := [token for token in tokens if token not in special]:
        tokenizer.add_special_tokens({"extra_special_tokens": new}, replace_extra_special_tokens=False)
