"""Works out which language is meant by a user's code, or by the heading of a table's column."""

from collections.abc import Sequence

import langcodes
import regex
from language_data.names import data_filename, load_trie, normalize_name

from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import canonical_language

# How surely a heading names a language: `Hi` or `French toast`; a bare `fr`; `French` or `Text (fr)`.
_MAYBE, _LIKELY, _SURELY = range(3)
_CODE = regex.compile(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,4})*")
_TEXT_WORDS = "source|target|src|tgt|texte?|sentence|phrase|word|translation|original|meaning|input|output"
_TEXT_LABEL = regex.compile(rf"(?i)(?<!\p{{L}})({_TEXT_WORDS})s?(?!\p{{L}})( in )?")
_TARGET_FIRST = regex.compile(r"(?is).*(target|tgt|translation|output).*\t.*(source|src|original|input)")
_METADATA = regex.compile(r"(?i)\s*(.*[ _])?(id|key|index|notes?|comments?|url|date|domain)\s*")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]\W*$")
_NAMES = load_trie(data_filename("trie/und/name_to_language.marisa"))  # `langcodes.find` takes any prefix.


def same_languages(code: str, known: Sequence[str]) -> list[str]:
    """The `known` codes that mean the same as `code`: `sw` is NLLB's `swh-Latn`, and `ro` mBART's `ro-RO`."""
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


def _read_heading(heading: str, languages: Sequence[str]) -> tuple[str, int]:
    """The code of the language that `heading` names, if any, and how surely it is a heading at all."""
    name = _TEXT_LABEL.sub("", heading).strip(" _-.:/()[]")
    if _SENTENCE_END.search(heading) or (_METADATA.fullmatch(heading) and name.lower() not in languages):
        return "", _MAYBE
    # Most words of three letters are some language's code, so only the better known codes count unasked.
    if _CODE.fullmatch(name) and (same_languages(name, languages) or _is_well_known(name)):
        bare = _LIKELY if heading.strip() in (name.lower(), name.upper()) else _MAYBE
        return canonical_language(name), _SURELY if set("_([") & set(heading) else bare
    for part, certainty in (name, _SURELY), (name.partition(" ")[0], _MAYBE):
        if normalize_name(part) in _NAMES and name.count(" ") < 3:
            return str(langcodes.find(part)), certainty
    return "", _MAYBE if name else _LIKELY


def _is_well_known(code: str) -> bool:
    return langcodes.tag_is_valid(code) and len(_standard(code).partition("-")[0]) == 2


def named_columns(row: Sequence[str], languages: Sequence[str]) -> dict[str, int]:
    """The column of each language that just one cell of `row` names, as `fr` or `French text` does."""
    codes = [_read_heading(cell, languages)[0] for cell in row]
    found = {code: same_languages(code, list(filter(None, codes))) for code in languages}
    columns = {codes.index(names[0]): code for code, names in found.items() if len(names) == 1}
    return {code: at for at, code in columns.items()}


def header_columns(
    row: Sequence[str], languages: Sequence[str], text: Sequence[int], origin: object, keys: bool = False
) -> list[int]:
    """The column of each language under the header `row`, or none if `row` is ordinary text.

    A language that no heading names gets the remaining one of the columns that hold `text`.
    With `keys`, `row` is the keys of a record: a header for certain, but in no order.
    """
    # Above numbers, `id` is not Indonesian.
    cells = ["" if at not in text and _METADATA.fullmatch(cell) else cell for at, cell in enumerate(row)]
    named = named_columns(cells, languages)
    missing = [code for code in languages if code not in named]
    read = {at: _read_heading(row[at], languages) for at in text if not _METADATA.fullmatch(row[at])}
    asked = [certainty for code, certainty in read.values() if code and same_languages(code, languages)]
    labels = [at for at in read if row[at] and read[at] == ("", _LIKELY)]  # such as `source`
    familiar = all(map(any, read.values())) and any(read[at][1] and row[at] for at in read)
    familiar |= len(labels) == len(languages) > 1
    prose = any(_SENTENCE_END.search(row[at]) for at in read)
    if missing and not keys and (prose or not (familiar or any(asked))):
        return []
    unnamed = [at for at in read if at not in named.values()]
    spare = [at for at in unnamed if _TEXT_LABEL.search(row[at])] or unnamed
    # Beside a word that is no usual heading, a bare `he` or `en` may be the first entry of a word list.
    doubtful = not (keys or familiar or _SURELY in asked) or (len(missing) > 1 and (named or keys))
    # With `target,source`, the user's codes may follow the columns or the direction of translation.
    doubtful = doubtful or _TARGET_FIRST.match("\t".join(row[at] for at in spare))
    if missing and (doubtful or len(spare) != len(missing) or any(read[at][0] for at in unnamed)):
        raise UserError(
            f"{origin} has the columns {', '.join(row)}, and no single one for {missing[0]}. "
            f"Head one column with each of {', '.join(languages)}."
        )
    named |= dict(zip(missing, spare, strict=False))
    return [named[code] for code in languages]
