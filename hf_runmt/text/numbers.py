"""Finds numbers in text, and writes them as another language does."""

import unicodedata

import regex

DIGITS = regex.compile(r"\d+")
_DIGIT = regex.compile(r"\d")


def in_digits(text: str, zero: str = "0") -> str:
    """`text` with every digit in the script whose zero is `zero`. With no zero, it is unchanged."""
    return _DIGIT.sub(lambda digit: chr(ord(zero) + unicodedata.decimal(digit[0], 0)), text) if zero else text


def digit_runs(text: str) -> list[str]:
    """Each run of digits in `text`, in ASCII, so that `۳٫۵` and `3,5` compare equal."""
    return [in_digits(run) for run in DIGITS.findall(text)]


def repunctuated(number: str, theirs: str, decimal: str, group: str) -> str:
    """A number with new `decimal` and `group` marks. Dates, times and doubtful ones are unchanged.

    Args:
        theirs: The decimal mark of the language that it is in, if known. It tells what `1,500` means.
    """
    found = regex.fullmatch(
        r"(\d+|\d{1,3}(?:([., \u00a0\u202f٬])\d{3})(?:\2\d{3})*)(?:(?!\2)([.,٫])(\d+))?", number
    )
    if not found or not decimal or decimal == theirs:
        return number
    whole, old_group, mark, fraction = found.groups()
    if mark and len(fraction) == 3 and not old_group and mark != theirs:  # as in 1,500
        if not theirs or len(whole) > 3 or not int(in_digits(whole)):
            return number
        whole, old_group, mark = number, mark, None
    return (whole.replace(old_group, group) if old_group else whole) + (decimal + fraction if mark else "")
