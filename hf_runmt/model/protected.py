"""Patterns for what a translation must copy whole, and the slots through which `generate` copies it."""

from typing import NamedTuple

import regex

from .normalization import NUMBER_SLOTS, UNSPACED_SCRIPTS, WORD_SLOTS

LETTER = rf"[^\P{{L}}{UNSPACED_SCRIPTS}ʼ]"  # of a script that puts spaces between words
# Digits with whatever joins them, as in a date, a time, a range, `.5`, `20 000`, `1 1/2` or a phone number.
NUMBER = r"(?:(?<![^\s(])[.,]|\(\d{2,4}\) ?)?\d+(?:[.,:/'′٫٬ \u00a0\u202f–-]\d+)*"
# The international symbols of units and currencies, and what multiplies a number or makes it a time.
_UNIT = (
    r" ?(?:(?i:[mkµμ]g|mcg|[mcd]l|[mck]m|mmol|k?wh?|[kmg]b|[kmg]?hz|iu|ui|pm|[ap]\.m\.?)"
    r"|[gLm]|[A-Z]{3,4}|AM|am(?! \w))"
    r"[²³]?(?:/\p{LC}{1,4})?|[kKMBhx]|[bm]n"
)
# A code, such as COVID-19, 9h15 or ½. Or else digits, with any sign, currency or unit.
QUANTITY = (
    r"(?P<code>(?<![\p{LC}\d])(?:\p{Lu}\p{LC}*-|\p{LC}+|\d+\p{LC}{1,2})[\d\p{No}][\p{LC}\d\p{No}]*(?:[-.]\d+)*"
    r"|(?:\d+ ?)?\p{No}+)"
    rf"|(?P<before>(?<![^\s(])[-−+±#]|[<>≤≥≈~\p{{Sc}}]{{1,2}} ?)?(?P<digits>{NUMBER})"
    rf"(?P<after> ?(?:[%‰]|\p{{Sc}}(?! ?\d)|°[CF]?)|(?:{_UNIT}|[\"″+])(?![\p{{LC}}\d'’]))?"
)
_IN_ADDRESS = rf"[^\s\p{{Cc}}<>\"“”«»(){{}}\u3000-\u303f\uff00-\uff65{UNSPACED_SCRIPTS}]"
_PATH = rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}{{0,99}}\)|\{{\w{{1,99}}\}})*(?<![.,;:!?'’\]…።،؟।*])"
_NAME = rf"(?:{LETTER}|[\d_])"
# Addresses on the web, of e-mail and of files; placeholders of several languages; entities, code and handles.
OBJECTS = [
    rf"(?<![a-zA-Z])(?i:[a-z]{{2,9}}://|www\.|mailto:)(?=\w){_PATH}",
    rf"(?<!{_NAME}|[.+-]){_NAME}(?:{_NAME}|[.+%-]){{0,63}}@{_NAME}(?:{_NAME}|-|\.(?={_NAME}))*",
    rf"(?<![a-zA-Z\d_.-])[a-zA-Z\d][a-zA-Z\d_.-]{{0,99}}\.(?:com|org|net|edu|gov|int|info|io|pdf|docx?|xlsx?|txt|csv|html?|png|jpe?g)(?:\.[a-z]{{2}})?(?!{_NAME})(?:/{_PATH})?",
    # Names in code, paths and keys: my_file, C:\Users\me, Ctrl+S
    r"(?<![\w\\:+])(?:[A-Z]:(?=\\)|[a-zA-Z][a-zA-Z\d]{0,40}(?=\+[a-zA-Z]|_[a-zA-Z\d]))(?:[_+\\][a-zA-Z\d]+(?:\.[a-z]{2,4})?)+",
    r"%(?:\(\w+\)|\d+\$|(?<!\d%))[-+#]?\d*(?:\.\d+)?(?:l{0,2}[diu]|[sfxXgeEcr@])(?![a-zA-Z])|(?<!\d)%\d\d?|%[A-Z_]+%|%%",
    r"[$%#]?\{\{[^{}]{0,99}\}\}|[$%#]?\{[^{}]{0,99}\}|\$[A-Za-z_]{2,}\$?|&(?:[a-zA-Z]{2,9}|#x?[\da-fA-F]{1,6});",
    rf"(?<!\w)`[^`]{{1,200}}`|\\[nt]|(?<!{_NAME})[@#]{_NAME}*{LETTER}{_NAME}*",
]
_ATTRIBUTE = r"""\s+[\w:.-]+(?:\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+))?"""
TAG = rf"<(?P<slash>/?)(?P<name>[A-Za-z][\w:.-]*|\d+(?=/?>))(?:{_ATTRIBUTE})*+\s*/?>|<!--[^<>]*-->"
EMOJI = r"(?:(?=[#*\d]\ufe0f?\u20e3|(?![°\ufffc\ufffd])[\p{Extended_Pictographic}\p{So}\p{Arrows}])\X)+"
_PART = regex.compile(f"(?P<mark>{TAG}|{EMOJI})|{'|'.join(OBJECTS)}|{QUANTITY}")


class Hidden(NamedTuple):
    """A part's `text`, any `slot` that stands for it, and how far along its sentence it is, in `percent`."""

    slot: str
    percent: int
    text: str


def with_slots(text: str) -> tuple[str, list[Hidden]]:
    """`text` with a slot in place of each part, and those parts. Tags, emoji and any too many get no slot."""
    free, parts, size = [iter(WORD_SLOTS), iter(NUMBER_SLOTS)], list[Hidden](), len(_PART.sub("x", text))
    skipped = 0

    def hidden(found: regex.Match[str]) -> str:
        nonlocal skipped
        slot = "" if found["mark"] else next(free[bool(found["digits"])], "")
        parts.append(Hidden(slot, round(100 * (found.start() - skipped) / max(1, size - 1)), found[0]))
        skipped += len(found[0]) - 1
        return slot

    return " ".join(_PART.sub(hidden, text).split()), parts


def filled(output: list[int], parts: list[list[int]], continues: list[bool], pad: int, end: int) -> list[int]:
    """`output` with each part exactly once: at its slot or, without one, as far along as the source has it.

    Each of `parts` has its slot's id or else `pad`, its percentage, and the ids of its text.
    """
    first, *ids = output[: output.index(end, 1)] if end in output[1:] else output
    starts = [at for at, token in enumerate(ids) if not continues[token]] + [len(ids)]
    inserted: dict[int, list[int]] = {}
    for slot, percent, *text in parts:
        at = ids.index(slot) if slot in ids else starts[round(percent / 100 * (len(starts) - 1))]
        inserted.setdefault(at, []).extend(token for token in text if token != pad)
    slots = {part[0] for part in parts} - {pad}
    pieces = (inserted.get(at, []) + [token] * (token not in slots) for at, token in enumerate([*ids, end]))
    return [first, *(token for piece in pieces for token in piece)]
