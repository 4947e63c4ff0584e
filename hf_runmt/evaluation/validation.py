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
    kept = _WORD.sub(
        lambda word: "" if word[0].isalnum() and word[0].casefold() in copied else word[0], returned
    )
    return " ".join(kept.split())


def validate(translator: Translator, sets: Sequence[Aligned], num_beams: int = 1) -> dict[str, float]:
    """BLEU and chrF for each trained direction, and `score`, the mean of them all.

    A direction that no set covers is scored by a round trip. That ends in a language aligned with the
    source if there is one, which a word-for-word cipher does badly at, and otherwise in the source.
    """
    directions = translator.directions
    scores: dict[str, float] = {}
    for source, target in directions:
        found = [texts for texts in sets if source in texts]
        if not found:
            continue
        texts = next((texts for texts in found if target in texts), found[0])
        output = translator(texts[source], source, target, num_beams=num_beams)
        route = [source, target]
        if target not in texts:
            ends = [
                end for end in [*(x for x in texts if x != source), source] if (target, end) in directions
            ]
            if not ends:
                continue
            route.append(ends[0])
            returned = translator(output, target, ends[0], num_beams=num_beams)
            originals = [normalize(line, source) for line in texts[source]]
            output = list(map(without_copied, returned, originals, output))
        result = score(output, [texts[route[-1]]], route[-1], ("bleu", "chrf"))
        kind = "" if len(route) == 2 else "round_trip_"
        scores |= {f"{kind}{name}_{'-'.join(route)}": result[name] for name in ("bleu", "chrf")}
    return {"score": statistics.fmean(scores.values()), **scores} if scores else {}
