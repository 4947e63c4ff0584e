"""Gathers a ladder's results, and tests each system against its baseline."""

import itertools
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_runmt.compare.ladder import Ladder
from hf_runmt.evaluation.account import Account, training_logs
from hf_runmt.evaluation.significance import paired_tests
from hf_runmt.evaluation.tables import MARKS
from hf_runmt.formats import SCORES

Column = tuple[str, str, str]  # a test set, a source and a target
Runs = dict[int, Path]  # by seed


def summarise(ladder: Ladder, folder: Path, errors: Mapping[tuple[str, int], str]) -> dict[str, Any]:
    """The contents of `comparison.json`. `errors` holds what stopped any system, by its name and seed."""
    settings = ladder.rungs[0].plan.evaluation
    metric = next((name for name in settings.metrics if "bleu" in name), settings.metrics[0])
    finished: dict[str, Runs] = {rung.system.name: {} for rung in ladder.rungs}
    for name, seed in itertools.product(finished, ladder.seeds):
        if ((run := folder / name / f"seed-{seed}") / SCORES).exists() and (name, seed) not in errors:
            finished[name][seed] = run
    systems = []
    for rung in ladder.rungs:
        name, first = rung.system.name, ladder.rungs[0].system.name
        against = rung.system.against if rung.system.against in finished else first
        runs = finished[name]
        scores = _by_column([row | {"seed": n} for n in runs for row in Account.read(runs[n]).scores])
        tested = against != name and "bleu" in metric
        tests = _tests(runs, finished[against], metric, settings.lowercase) if tested else {}
        diagnosed = runs and not rung.system.untrained
        system = {
            "name": name,
            "against": against if tests else None,
            "runs": [run.relative_to(folder).as_posix() for run in runs.values()],
            "errors": [f"seed {seed}: {errors[name, seed]}" for failed, seed in errors if failed == name],
            "results": [_result(rows, metric) | tests.get(column, {}) for column, rows in scores.items()],
            "diagnostics": _diagnostics(next(iter(runs.values()))) if diagnosed else [],
        }
        systems.append(system)
    return {"metric": metric, "seeds": ladder.seeds, "systems": systems}


def _by_column(rows: list[dict[str, Any]]) -> dict[Column, list[dict[str, Any]]]:
    columns: dict[Column, list[dict[str, Any]]] = {}
    for row in rows:
        columns.setdefault((row["set"], row["source"], row["target"]), []).append(row)
    return columns


def _result(rows: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    values = [row[metric] for row in rows if metric in row]
    deviation = statistics.stdev(values) if len(values) > 1 else None
    column = {key: rows[0][key] for key in ("set", "source", "target")}
    return column | {"mean": statistics.fmean(values), "deviation": deviation, "seeds": rows}


def _tests(runs: Runs, baselines: Runs, metric: str, lowercase: bool) -> dict[Column, dict[str, Any]]:
    """Each column's gain and p-values. Runs are paired by seed, and the weakest seed decides."""
    found: dict[Column, list[dict[str, float]]] = {}
    for seed in runs.keys() & baselines.keys():
        ours, theirs = (Account.read(run[seed]) for run in (runs, baselines))
        others = _by_column(theirs.outputs)
        for (name, source, target), (output,) in _by_column(ours.outputs).items():
            if (name, source, target) in others and ours.sets[name] == theirs.sets[name]:
                baseline = others[name, source, target][0]["hypotheses"]
                references = [ours.sets[name][target]]
                result = paired_tests(baseline, output["hypotheses"], references, target, metric, lowercase)
                found.setdefault((name, source, target), []).append(result)
    tests = {}
    for column, results in found.items():
        gains = [result["gain"] for result in results]
        agreed = min(gains) > 0 or max(gains) < 0
        p_values = {test: max(each[test] for each in results) if agreed else 1.0 for test in MARKS}
        tests[column] = {"gain": statistics.fmean(gains), "p_values": p_values}
    return tests


def _diagnostics(run: Path) -> list[dict[str, Any]]:
    """A run's diagnostics, with its masked-language scores from the end of the stage that trained them."""
    logs = [{key: entry[key] for entry in log for key in entry} for log in training_logs(run).values()]
    logged = {key: log[key] for log in logs if any(key.startswith("loss/mlm") for key in log) for key in log}
    rows = Account.read(run).diagnostics
    return [{key: logged.get(f"eval_{key}_{row['source']}", row[key]) for key in row} for row in rows]
