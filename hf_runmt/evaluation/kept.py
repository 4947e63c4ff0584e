"""How many of a source's numbers and names come through. Nothing here imports torch."""

import collections
import unicodedata
from collections.abc import Sequence

from hf_runmt.text.numbers import digit_runs
from hf_runmt.text.words import WORD, names_in

KEPT = {"numbers_kept": "numbers kept", "names_kept": "names kept"}


def shares_kept(
    sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[str]
) -> dict[str, float]:
    """Of the numbers, and of the names, that the references copy, the share that the hypotheses have too.

    A number is a run of digits in any script. A name is a word with a capital that opens no sentence.
    """
    wanted, kept = collections.Counter[str](), collections.Counter[str]()
    for row in zip(sources, hypotheses, references, strict=True):
        source, *others = (unicodedata.normalize("NFC", line) for line in row)
        for key, given, find in zip(KEPT, (digit_runs, names_in), (digit_runs, WORD.findall), strict=True):
            if found := collections.Counter(given(source)):
                written, copied = (found & collections.Counter(find(line)) for line in others)
                wanted[key] += copied.total()
                kept[key] += (copied & written).total()
    return {key: kept[key] / wanted[key] for key in KEPT if wanted[key]}
