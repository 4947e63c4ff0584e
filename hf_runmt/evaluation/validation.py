"""The score that chooses a checkpoint, with references or without."""

import statistics
from collections.abc import Sequence

import regex

from hf_runmt.evaluation.metrics import score
from hf_runmt.evaluation.testing import Aligned
from hf_runmt.model.normalization import UNSPACED_SCRIPTS, normalize
from hf_runmt.translator import Translator

_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|(?:(?![{UNSPACED_SCRIPTS}])\w)+|\S")


def without_copied(returned: str, original: str, halfway: str) -> str:
    """Remove the words that came back only because they were never translated."""
    copied = set(_WORD.findall(original.casefold())) & set(_WORD.findall(halfway.casefold()))
    if not any(word.isalnum() for word in set(_WORD.findall(halfway.casefold())) - copied):
        return ""
    kept = _WORD.sub(lambda at: "" if at[0].isalnum() and at[0].casefold() in copied else at[0], returned)
    return " ".join(kept.split())


def concatenated(sets: Sequence[Aligned], languages: Sequence[str]) -> dict[str, list[str]]:
    """The lines of every set that has all of `languages`. It is empty if none has."""
    found = [texts for texts in sets if set(languages) <= set(texts)]
    return {name: [line for texts in found for line in texts[name]] for name in languages if found}


def validate(translator: Translator, sets: Sequence[Aligned], num_beams: int = 1) -> dict[str, float]:
    """BLEU and chrF for each trained direction, and `score`, the mean of them all.

    A direction that no set covers is scored by a round trip. That ends in a language aligned with the
    source if there is one, which a word-for-word cipher does badly at, and otherwise in the source.
    """
    directions, scores = translator.directions, dict[str, float]()
    for source, target in directions:
        aligned = [name for texts in sets if source in texts for name in texts]
        ends = sorted((end for end in aligned if (target, end) in directions), key=source.__eq__)
        if target not in aligned and not ends:
            continue
        route = [source, target] if target in aligned else [source, target, ends[0]]
        texts = concatenated(sets, [source, route[-1]])
        output = translator(texts[source], source, target, num_beams=num_beams)
        if target not in aligned:
            returned = translator(output, target, ends[0], num_beams=num_beams)
            originals = [normalize(line, source) for line in texts[source]]
            output = list(map(without_copied, returned, originals, output))
        result = score(output, [texts[route[-1]]], route[-1], ("bleu", "chrf"))
        kind = "" if target in aligned else "round_trip_"
        scores |= {f"{kind}{name}_{'-'.join(route)}": result[name] for name in ("bleu", "chrf")}
    return {"score": statistics.fmean(scores.values()), **scores} if scores else {}
