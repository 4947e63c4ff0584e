"""sacreBLEU's statistics for each sentence, and the scores of their sums.

Its public calls hold every reference's n-grams and every resample at once, which is gigabytes for a large
file, and use one core. These give the same figures by the steps that those calls share.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLES, SEED = 1000, 12345  # sacreBLEU's defaults for the bootstrap
LINES_AT_ONCE = 100  # A rule of thumb, which bounds the n-grams in memory.
PARALLEL_SECONDS = 2  # With less work, starting workers costs more than it saves.

Lines = Sequence[str]


def _statistics(metric: Any, hypotheses: Lines, *references: Lines) -> np.ndarray:
    return np.array(metric._extract_corpus_statistics(hypotheses, references))


def sentence_statistics(metric: Any, hypotheses: Lines, references: Sequence[Lines]) -> np.ndarray:
    """The metric's counts [sentences, statistics]. This also readies the metric's signature."""
    texts, starts = (hypotheses, *references), range(0, len(hypotheses), LINES_AT_ONCE)
    first, *rest = ([lines[at : at + LINES_AT_ONCE] for lines in texts] for at in starts)
    start = time.monotonic()
    parts = [_statistics(metric, *first)]
    if (time.monotonic() - start) * len(rest) < PARALLEL_SECONDS:
        parts += [_statistics(metric, *chunk) for chunk in rest]
    else:
        import joblib

        parts += joblib.Parallel(-1)(joblib.delayed(_statistics)(metric, *chunk) for chunk in rest)
    counts = {len(row) - row.count(None) for row in zip(*references, strict=True)}
    metric.num_refs = counts.pop() if len(counts) == 1 else -1
    return np.concatenate(parts)


def score_of(metric: Any, total: np.ndarray) -> float:
    """The corpus score for a sum of sentences' statistics."""
    return float(metric._compute_score_from_stats(total.tolist()).score)


def resampled_scores(metric: Any, statistics: np.ndarray) -> np.ndarray:
    """The score of each bootstrap resample. All systems get the same resamples, so they can be paired."""
    rng, count, values = np.random.default_rng(SEED), len(statistics), statistics.astype(float)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.array([score_of(metric, times @ values) for times in draws])
