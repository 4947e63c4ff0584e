"""Checks a sample of a file for the wrong script, and for text that was already tokenised."""

import logging
from collections.abc import Sequence

import langcodes
import regex

from hf_runmt.model.errors import UserError

logger = logging.getLogger(__name__)

# Every threshold in this file is a judgement.
LINES = 2000  # lines checked in each file
LEAST_OWN_SCRIPT = 0.1  # share of the letters; technical Chinese and Persian can be mostly Latin
_SCRIPTS = {"Hans": ["Han"], "Hant": ["Han"], "Jpan": ["Han", "Hira", "Kana"], "Kore": ["Hang", "Han"]}
# What it looks like, the share of lines that must show it, and what it means.
_PROCESSED = [
    (regex.compile(r"\w@@ \w"), 0.02, "split by BPE (un@@ likely)"),
    (regex.compile(r"▁\w"), 0.02, "split by SentencePiece (▁un likely)"),
    (regex.compile(r" &(?:apos|quot);|&(?:apos|quot); | @-@ "), 0.02, "tokenised by Moses (it &apos;s)"),
    (regex.compile(r"\w [.,](?: |$)"), 0.5, "tokenised (a space before . and ,)"),
]


def check_script(lines: Sequence[str], language: str, origin: object) -> None:
    """Refuse `lines` that are not in their language's script. Unregistered codes are taken on trust."""
    if not langcodes.tag_is_valid(language):
        return
    known = langcodes.Language.get(language)
    script = known.maximize().script or ""
    if not known.script and (script == "Latn" and not known.writing_population()):  # Latin is also the guess.
        return
    classes = "".join(rf"\p{{Script={name}}}" for name in _SCRIPTS.get(script, [script]))
    try:
        in_script = regex.compile(f"[{classes}]")
    except regex.error:
        return
    letters = "".join(regex.findall(r"\p{L}+", "".join(line[:500] for line in lines[:LINES])))
    if len(letters) >= 50 and len(in_script.findall(letters)) < LEAST_OWN_SCRIPT * len(letters):
        raise UserError(
            f"{origin} is given as {language}, but is not in its script, {known.maximize().script_name()}. "
            "Are two sides swapped? If it is written in another, add that to its code, as in sr-Latn."
        )


def report_processing(lines: Sequence[str], origin: object) -> None:
    """Warn if `lines` look tokenised or split into pieces."""
    lines = lines[:LINES]
    for pattern, share, meaning in _PROCESSED:
        if sum(bool(pattern.search(line)) for line in lines) > share * len(lines):
            advice = "Give it as it was written, or the model will read and write it so."
            logger.warning("%s looks already %s. %s", origin, meaning, advice)
            return
