"""Gathers a ladder's results, and tests each system against its baseline."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_runmt.compare.ladder import Ladder
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.evaluation.significance import paired_tests
from hf_runmt.files import DIAGNOSTICS, SCORES, TRANSLATIONS, read_json, training_logs

FORMAT_VERSION = 1

Column = tuple[str, str, str]  # a test set, a source and a target


def summarise(ladder: Ladder, folder: Path, errors: Mapping[tuple[str, int], str]) -> dict[str, Any]:
    """`errors` holds what stopped any system, by its name and seed."""
    settings = EvaluationSettings(**ladder.rungs[0].recipe.evaluation)
    metric = next((name for name in settings.metrics if "bleu" in name), settings.metrics[0])
    finished = {
        rung.system.name: {
            seed: run
            for seed in ladder.seeds
            if ((run := folder / rung.system.name / f"seed-{seed}") / SCORES).exists()
            and (rung.system.name, seed) not in errors
        }
        for rung in ladder.rungs
    }
    systems = []
    for rung in ladder.rungs:
        name, first = rung.system.name, ladder.rungs[0].system.name
        against = rung.system.against if rung.system.against in finished else first
        runs = finished[name]
        scores = _by_column(
            [row | {"seed": seed} for seed, run in runs.items() for row in read_json(run / SCORES)]
        )
        tested = against != name and "bleu" in metric
        tests = _tests(runs, finished[against], metric, settings.lowercase) if tested else {}
        systems.append(
            {
                "name": name,
                "against": against if tests else None,
                "runs": [run.relative_to(folder).as_posix() for run in runs.values()],
                "errors": [
                    f"seed {seed}: {text}" for (failed, seed), text in errors.items() if failed == name
                ],
                "results": [_result(rows, metric) | tests.get(column, {}) for column, rows in scores.items()],
                "diagnostics": [] if rung.system.untrained else _diagnostics(list(runs.values())[:1]),
            }
        )
    return {"format_version": FORMAT_VERSION, "metric": metric, "seeds": ladder.seeds, "systems": systems}


def _by_column(rows: list[dict[str, Any]]) -> dict[Column, list[dict[str, Any]]]:
    columns: dict[Column, list[dict[str, Any]]] = {}
    for row in rows:
        columns.setdefault((row["set"], row["source"], row["target"]), []).append(row)
    return columns


def _result(rows: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    values = [row[metric] for row in rows if metric in row]
    return {
        **{key: rows[0][key] for key in ("set", "source", "target")},
        "mean": statistics.fmean(values),
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
        "seeds": rows,
    }


def _tests(
    runs: Mapping[int, Path], baselines: Mapping[int, Path], metric: str, lowercase: bool
) -> dict[Column, dict[str, Any]]:
    """Runs are paired by seed. A difference counts only as far as its weakest seed shows it."""
    found: dict[Column, list[dict[str, float]]] = {}
    for seed in runs.keys() & baselines.keys():
        ours, theirs = (read_json(run[seed] / TRANSLATIONS) for run in (runs, baselines))
        others = _by_column(theirs["outputs"])
        for (name, source, target), (output,) in _by_column(ours["outputs"]).items():
            if (name, source, target) in others and ours["sets"][name] == theirs["sets"][name]:
                baseline = others[name, source, target][0]["hypotheses"]
                result = paired_tests(
                    baseline, output["hypotheses"], [ours["sets"][name][target]], target, metric, lowercase
                )
                found.setdefault((name, source, target), []).append(result)
    tests = {}
    for column, results in found.items():
        gains = [result["gain"] for result in results]
        agreed = min(gains) > 0 or max(gains) < 0
        p_values = {
            test: max(result[test] for result in results) if agreed else 1.0 for test in ("bootstrap", "sign")
        }
        tests[column] = {"gain": statistics.fmean(gains), "p_values": p_values}
    return tests


def _diagnostics(runs: list[Path]) -> list[dict[str, Any]]:
    """The finished model's, but with masked-language scores from the end of the stage that trained them."""
    rows = []
    for run in runs:
        logs = [
            log
            for _, log in training_logs(run)
            if any(key.startswith("loss/mlm") for entry in log for key in entry)
        ]
        logged = {key: value for log in logs for entry in log for key, value in entry.items()}
        for row in read_json(run / DIAGNOSTICS):
            rows.append({key: logged.get(f"eval_{key}_{row['source']}", value) for key, value in row.items()})
    return rows
