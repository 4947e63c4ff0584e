"""sacreBLEU's TER, made quicker. The original spends nearly all its time on shifts that it then rejects."""

from typing import Any

from rapidfuzz.distance import Levenshtein
from sacrebleu import metrics
from sacrebleu.metrics import lib_ter


class TER(metrics.TER):
    """Gives the same scores as sacreBLEU's class."""

    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[float]:
        references = ref_kwargs["ref_words"]
        fewest = min(_edits(hypothesis.split(), reference) for reference in references)
        return [fewest, sum(map(len, references)) / len(references)]


def _edits(words: list[str], reference: list[str]) -> int:
    if not reference:
        return len(words)
    banded, band = lib_ter.BeamEditDistance(reference), lib_ter._BEAM_WIDTH
    # sacreBLEU searches a band around the diagonal. A path with fewer edits than this cannot leave it.
    exact_below = 2 * (band - 2) - abs(len(words) - len(reference))
    shifts = tried = worst_useful = 0

    def distance(candidate: list[str]) -> tuple[int, str]:
        """The edit distance, or a bound for a shift that cannot win. Only `words` gets an alignment."""
        nonlocal worst_useful
        if candidate is words:
            return unshifted
        found = Levenshtein.distance(candidate, reference)
        if exact_below <= found <= worst_useful:
            found = banded(candidate)[0]
        worst_useful = min(worst_useful, found)
        return found, ""

    while True:
        unshifted = banded(words)
        worst_useful = unshifted[0] - 1
        gain, shifted, tried = lib_ter._shift(words, reference, distance, tried)
        if gain <= 0 or tried >= lib_ter._MAX_SHIFT_CANDIDATES:
            return shifts + unshifted[0]
        words, shifts = shifted, shifts + 1
