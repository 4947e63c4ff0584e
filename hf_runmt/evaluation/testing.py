"""Translates aligned test text, and scores the result."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from hf_runmt.evaluation.kept import shares_kept
from hf_runmt.evaluation.metrics import score
from hf_runmt.translator import Translator

Aligned = Mapping[str, Sequence[str]]
Sets = Sequence[Aligned]
Output = dict[str, Any]  # `source`, `target`, perhaps `via` or `agree`, and the `hypotheses`


def translate_directions(
    translator: Translator,
    texts: Aligned,
    directions: Collection[tuple[str, str]] | None = None,
    via: str | None = None,
    agree: Sequence[str] = (),
    referenced: bool = True,
    **search: Any,
) -> Iterator[Output]:
    """Each of `directions` that `texts` allows, by one route. Language codes are the model's own.

    A direction that starts or ends in a language of the route is left out. So is one that `texts` has no
    target for, if it must be `referenced`.
    """
    if not set(agree) <= set(texts):
        return
    how: dict[str, Any] = {"via": via} if via else {"agree": list(agree)} if agree else {}
    languages = texts if referenced else dict.fromkeys(itertools.chain(*translator.directions))
    ends = [name for name in languages if name not in (via, *agree)]
    for source, target in itertools.permutations(ends, 2):
        wanted = directions is None or (source, target) in directions
        if wanted and source in texts and translator.serves(source, target):
            others = {language: texts[language] for language in agree}
            hypotheses = translator(texts[source], source, target, via=via, agree=others, **search)
            yield {"source": source, "target": target, **how, "hypotheses": hypotheses}


def score_output(
    output: Output, references: Sequence[Sequence[str]], sources: Sequence[str] = (), **options: Any
) -> dict[str, Any]:
    """`output` with scores in place of its hypotheses, and what it keeps of any `sources`. See `score`."""
    row = dict(output)
    hypotheses = row.pop("hypotheses")
    row |= {"sentences": len(hypotheses), **score(hypotheses, references, row["target"], **options)}
    return row | (shares_kept(sources, hypotheses, references[0]) if sources else {})
