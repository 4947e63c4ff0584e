"""Which of a list of language codes a user's code means."""

from collections.abc import Sequence

import langcodes

from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language


def same_languages(code: str, known: Sequence[str]) -> list[str]:
    """Those of `known` that `code` names: `sw` is NLLB's `swh-Latn`, and `ro` is mBART's `ro-RO`."""
    wanted = canonical_language(code)
    for key in (str, _standard, _language_and_script):
        if found := [name for name in known if key(name) == key(wanted)]:
            return found
    return []


def find_foreign_language(code: str, known: Sequence[str]) -> str:
    found = same_languages(code, known)
    if len(found) != 1:
        raise UserError(f"Unknown language {code!r}. Choose from: {', '.join(found or known)}.")
    return found[0]


def _standard(code: str) -> str:
    return langcodes.standardize_tag(code, macro=True) if langcodes.tag_is_valid(code) else code


def _language_and_script(code: str) -> str:
    if not langcodes.tag_is_valid(code):
        return code
    given = langcodes.Language.get(_standard(code))
    return f"{given.language}-{given.maximize().script}"
