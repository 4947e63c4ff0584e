"""What a report shows."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_runmt.evaluation import tables
from hf_runmt.files import (
    COMPARISON,
    DIAGNOSTICS,
    ITERATIONS,
    SCORES,
    TRANSLATIONS,
    read_json,
    training_logs,
)
from hf_runmt.report.plots import plot

SAMPLES = 6
# The start of a key in the log, whose rest names an objective or a direction.
CURVES = {
    "loss/": "Loss per token, by objective",
    "eval_bleu_": "Validation BLEU",
    "eval_round_trip_bleu_": "Round-trip BLEU, without copied words",
    **{f"eval_{key}_": title[0].upper() + title[1:] for key, (title, _) in tables.DIAGNOSTICS.items()},
}

Points = dict[str, list[tuple[float, float]]]


def run_contents(folder: Path) -> dict[str, Any]:
    points, ends = _history(folder)
    diagnostics = read_json(folder / DIAGNOSTICS, [])
    plots = {}
    for start, title in CURVES.items():
        if curves := {key.removeprefix(start): line for key, line in points.items() if key.startswith(start)}:
            plots[title] = plot(title, curves, list(ends.values())[:-1])
    shown = [
        tables.scores_table(read_json(folder / SCORES, [])),
        tables.iterations_table(read_json(folder / ITERATIONS, [])),
        tables.diagnostics_table(diagnostics),
    ]
    stages = "; ".join(f"{name}, to step {end:,}" for name, end in ends.items())
    return {
        "summary": ("" if (folder / SCORES).exists() else "Training has not finished. ")
        + (stages and f"Stages: {stages}."),
        "problems": list(tables.warnings(diagnostics)),
        "tables": [table for table in shown if table.rows],
        "plots": plots,
        "samples": _samples({"model": folder}),
    }


def comparison_contents(folder: Path) -> dict[str, Any]:
    comparison = read_json(folder / COMPARISON)
    runs = {system["name"]: folder / system["runs"][0] for system in comparison["systems"] if system["runs"]}
    histories = {name: _history(run)[0] for name, run in runs.items()}
    plots = {}
    for key in dict.fromkeys(key for points in histories.values() for key in points):
        for start in ("eval_bleu_", "eval_bt_bleu_"):
            if key.startswith(start):
                title = f"{CURVES[start]}, {key.removeprefix(start)}"
                plots[title] = plot(
                    title, {name: points[key] for name, points in histories.items() if key in points}
                )
    problems = [
        f"{system['name']}: {message}"
        for system in comparison["systems"]
        for message in [*system["errors"], *tables.warnings(system["diagnostics"])]
    ]
    seeds = comparison["seeds"]
    return {
        "summary": f"Seeds: {', '.join(map(str, seeds))}."
        + " Curves, diagnostics and samples are of the first." * (len(seeds) > 1),
        "problems": problems,
        "tables": [table for table in tables.comparison_tables(comparison) if table.rows],
        "plots": plots,
        "samples": _samples(runs),
    }


def _history(folder: Path) -> tuple[Points, dict[str, int]]:
    """Every logged number against the steps of the whole run, and the step at which each stage ends."""
    points: Points = collections.defaultdict(list)
    ends, done = {}, 0
    for name, log in training_logs(folder):
        for entry in log:
            for key, value in entry.items():
                points[key].append((done + entry["step"], value))
        done += max((entry["step"] for entry in log), default=0)
        ends[name] = done
    return points, ends


def _samples(runs: Mapping[str, Path]) -> list[dict[str, Any]]:
    """For each direction, its first sentences in columns: the source, each run's output and any reference."""
    found: dict[tuple[str, str, str], dict[str, tuple[str, list[str]]]] = {}
    for system, folder in runs.items():
        written = read_json(folder / TRANSLATIONS, {"outputs": []})
        for output in written["outputs"]:
            source, target, texts = output["source"], output["target"], written["sets"][output["set"]]
            given = {"(source)": source, "(reference)": target}
            columns = found.setdefault(
                (output["set"], source, target),
                {
                    name: (language, texts[language][:SAMPLES])
                    for name, language in given.items()
                    if language in texts
                },
            )
            columns[system] = target, output["hypotheses"][:SAMPLES]
    return [
        {"title": f"{source} → {target}, {name}", "columns": columns}
        for (name, source, target), columns in found.items()
    ]
