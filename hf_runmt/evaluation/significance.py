"""Paired tests of whether two systems' BLEU differs by more than chance."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest

from hf_runmt.evaluation.metrics import Lines, metric_for
from hf_runmt.evaluation.sentences import resampled_scores, score_of, sentence_statistics


def paired_tests(
    baseline: Lines,
    system: Lines,
    references: Sequence[Lines],
    language: str,
    name: str = "bleu",
    lowercase: bool = False,
) -> dict[str, float]:
    """The system's `gain`, with two-sided p-values by `bootstrap` and `sign` test (Collins et al. 2005)."""
    metric, prepared = metric_for(name, language, lowercase, references[0])
    baseline, system, references = prepared(baseline), prepared(system), list(map(prepared, references))
    before, after = (sentence_statistics(metric, lines, references) for lines in (baseline, system))
    if (before == after).all():  # The bootstrap would give these its smallest p-value.
        return {"gain": 0.0, "bootstrap": 1.0, "sign": 1.0}
    total = before.sum(0)
    base = score_of(metric, total)
    gain = score_of(metric, after.sum(0)) - base
    gaps = abs(resampled_scores(metric, after) - resampled_scores(metric, before))
    bootstrap = (int((gaps - gaps.mean() > abs(gain)).sum()) + 1) / (len(gaps) + 1)
    # A sentence counts for the system if putting it alone into the baseline's output raises corpus BLEU.
    changes = np.array([score_of(metric, total + change) for change in after - before]) - base
    wins, losses = int((changes > 0).sum()), int((changes < 0).sum())
    sign = float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0
    return {"gain": gain, "bootstrap": bootstrap, "sign": sign}
