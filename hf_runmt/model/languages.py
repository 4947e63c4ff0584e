"""Language codes: one spelling for each, and matching against those a model has."""

import re
from collections.abc import Sequence

from .errors import UserError

_CODE = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_SPELLINGS = {
    "ar": "ara arb arb-Arab",
    "de": "deu deu-Latn",
    "en": "eng eng-Latn",
    "es": "spa spa-Latn",
    "fa": "fas pes fas-Arab pes-Arab",
    "fr": "fra fra-Latn",
    "it": "ita ita-Latn",
    "pt": "por por-Latn",
    "ro": "ron ron-Latn",
    "ru": "rus rus-Cyrl",
    "tr": "tur tur-Latn",
    "zh": "zho cmn zh-CN zh-SG zh-Hans zh-Hans-CN zho-Hans cmn-Hans",
    "zh-Hant": "zh-TW zh-HK zh-MO zh-Hant-TW zh-Hant-HK zho-Hant cmn-Hant",
}
_RIGHT_TO_LEFT = {"ar", "ckb", "dv", "fa", "he", "ps", "sd", "ug", "ur", "yi"}
_RIGHT_TO_LEFT_SCRIPTS = {"Adlm", "Arab", "Hebr", "Nkoo", "Syrc", "Thaa"}
_ALIASES = {alias: code for code, aliases in _SPELLINGS.items() for alias in aliases.split()}


def canonical_language(code: str) -> str:
    """`EN` becomes `en`, `pt_br` becomes `pt-BR`, and `ron_Latn` becomes `ro`."""
    if not _CODE.fullmatch(code):
        raise UserError(f"{code!r} is not a language code. Write it like en, pt-BR or zh-Hant.")
    first, *rest = re.split("[-_]", code)
    tag = "-".join([first.lower(), *(part.title() if len(part) == 4 else part.upper() for part in rest)])
    return _ALIASES.get(tag, tag)


def writes_right_to_left(code: str) -> bool:
    first, *rest = code.split("-")
    scripts = {part for part in rest if len(part) == 4}
    return bool(scripts & _RIGHT_TO_LEFT_SCRIPTS) if scripts else first in _RIGHT_TO_LEFT


def _without_region(code: str) -> str:
    first, *rest = code.split("-")
    return "-".join([first, *(part for part in rest if len(part) == 4)])


def find_language(code: str, known: Sequence[str]) -> str:
    """The member of `known` that `code` means. A region may be missing on one side; a script may not."""
    wanted = canonical_language(code)
    if wanted in known:
        return wanted
    close = [name for name in known if name == _without_region(wanted) or _without_region(name) == wanted]
    if len(close) != 1:
        raise UserError(f"Unknown language {code!r}. Choose from: {', '.join(known)}.")
    return close[0]
