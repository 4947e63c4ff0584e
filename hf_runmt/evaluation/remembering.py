"""Scores and diagnostics ask for many of the same translations. This makes each of them once."""

import collections
from collections.abc import Sequence
from typing import Any

from hf_runmt.model.normalization import normalize
from hf_runmt.translator import Translator, Wrapper


class Remembering(Wrapper):
    """For as long as the weights stay as they are."""

    def __init__(self, translator: Translator) -> None:
        super().__init__(translator)
        self._known: dict[tuple[Any, ...], dict[str, str]] = collections.defaultdict(dict)

    def without_mask(self) -> Translator:
        return self._own.without_mask()

    def __call__(
        self, lines: Sequence[str], source: str, target: str, num_beams: int | None = None, **options: Any
    ) -> list[str]:
        if any(options.values()):
            return self._own(lines, source, target, num_beams=num_beams, **options)
        known, keys = self._known[source, target, num_beams], [normalize(line, source) for line in lines]
        if new := {key: line for key, line in zip(keys, lines, strict=True) if key not in known}:
            known |= zip(new, self._own(list(new.values()), source, target, num_beams=num_beams), strict=True)
        return [known[key] for key in keys]
