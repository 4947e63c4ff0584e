"""Paired tests of whether two systems' BLEU differs by more than chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest
from scipy.stats import binomtest

from hf_runmt.evaluation.metrics import RESAMPLES, Lines, metric_for


def paired_tests(
    baseline: Lines,
    system: Lines,
    references: Sequence[Lines],
    language: str,
    name: str = "bleu",
    lowercase: bool = False,
) -> dict[str, float]:
    """The `gain`, and its two-sided p-values by `bootstrap` and by the `sign` test of Collins et al. 2005."""
    metric, prepared = metric_for(name, language, lowercase)
    baseline, system, references = prepared(baseline), prepared(system), list(map(prepared, references))
    before, after = (_statistics(metric, lines, references) for lines in (baseline, system))
    if (before == after).all():  # sacreBLEU would give these its smallest p-value.
        return {"gain": 0.0, "bootstrap": 1.0, "sign": 1.0}
    test: Any = PairedTest(
        [("baseline", baseline), ("system", system)], {"BLEU": metric}, references, "bs", RESAMPLES
    )
    # A sentence counts for the system if putting it alone into the baseline's output raises corpus BLEU.
    total = before.sum(0)
    changes = np.array([_bleu(metric, total + change) for change in after - before]) - _bleu(metric, total)
    wins, losses = int((changes > 0).sum()), int((changes < 0).sum())
    sign = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    gain = _bleu(metric, after.sum(0)) - _bleu(metric, total)
    return {"gain": gain, "bootstrap": float(test()[1]["BLEU"][1].p_value), "sign": sign}


def _statistics(metric: BLEU, lines: Lines, references: Sequence[Lines]) -> np.ndarray:
    scores = (
        metric.corpus_score([line], [[each] for each in row])
        for line, *row in zip(lines, *references, strict=True)
    )
    return np.array([[*found.counts, *found.totals, found.sys_len, found.ref_len] for found in scores])


def _bleu(metric: BLEU, statistics: np.ndarray) -> float:
    values = statistics.tolist()
    return BLEU.compute_bleu(values[:4], values[4:8], values[8], values[9], metric.smooth_method).score
