"""What a report shows."""

import collections
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_runmt.evaluation import tables
from hf_runmt.evaluation.account import Account, training_logs
from hf_runmt.evaluation.verdict import verdict
from hf_runmt.formats import COMPARISON, SCORES
from hf_runmt.report.plots import plot

SAMPLES = 6  # sentences shown for each direction
# The start of a key in the log, whose rest names an objective or a direction.
CURVES = {
    "loss/": "Loss per token, by objective",
    "eval_bleu_": "Validation BLEU",
    "eval_round_trip_bleu_": "Round-trip BLEU, without copied words",
    **{f"eval_{key}_": title[0].upper() + title[1:] for key, (title, _) in tables.DIAGNOSTICS.items()},
}

Points = dict[str, list[tuple[float, float]]]


def run_contents(folder: Path) -> dict[str, Any]:
    account, (points, ends), plots = Account.read(folder), _history(folder), {}
    for start, title in CURVES.items():
        if curves := {key.removeprefix(start): line for key, line in points.items() if key.startswith(start)}:
            plots[title] = plot(title, curves, list(ends.values())[:-1])
    shown = *reversed(account.tables()), tables.diagnostics_table(account.diagnostics)
    stages = "; ".join(f"{name}, to step {end:,}" for name, end in ends.items())
    return {
        "summary": ("" if (folder / SCORES).exists() else "Training has not finished. ")
        + (stages and f"Stages: {stages}."),
        "verdict": verdict(folder),
        "problems": list(tables.warnings(account.diagnostics)),
        "tables": [table for table in shown if table.rows],
        "plots": plots,
        "samples": _samples({"model": folder}),
    }


def comparison_contents(folder: Path) -> dict[str, Any]:
    comparison = COMPARISON.read(folder)
    runs = {system["name"]: folder / system["runs"][0] for system in comparison["systems"] if system["runs"]}
    histories = {name: _history(run)[0] for name, run in runs.items()}
    plots = {}
    for key in dict.fromkeys(key for points in histories.values() for key in points):
        for start in ("eval_bleu_", "eval_bt_bleu_"):
            if key.startswith(start):
                title = f"{CURVES[start]}, {key.removeprefix(start)}"
                curves = {name: points[key] for name, points in histories.items() if key in points}
                plots[title] = plot(title, curves)
    found = {s["name"]: [*s["errors"], *tables.warnings(s["diagnostics"])] for s in comparison["systems"]}
    problems = [f"{name}: {message}" for name, messages in found.items() for message in messages]
    seeds = comparison["seeds"]
    return {
        "summary": f"Seeds: {', '.join(map(str, seeds))}."
        + " Curves, diagnostics and samples are of the first." * (len(seeds) > 1),
        "verdict": [],
        "problems": problems,
        "tables": [table for table in tables.comparison_tables(comparison) if table.rows],
        "plots": plots,
        "samples": _samples(runs),
    }


def _history(folder: Path) -> tuple[Points, dict[str, int]]:
    """Every logged number against the steps of the whole run, and the step at which each stage ends."""
    points: Points = collections.defaultdict(list)
    ends, done = {}, 0
    for place, log in training_logs(folder).items():
        for entry in log:
            for key, value in entry.items():
                points[key].append((done + entry["step"], value))
        done += max((entry["step"] for entry in log), default=0)
        ends[re.sub(r"^stages/\d+-", "", place).replace("iterations/", "iteration ").replace("/", " ")] = done
    return points, ends


def _samples(runs: Mapping[str, Path]) -> list[dict[str, Any]]:
    """For each direction, its first sentences in columns: the source, each run's output and any reference."""
    found: dict[tuple[str, str, str], dict[str, tuple[str, list[str]]]] = {}
    for system, folder in runs.items():
        account = Account.read(folder)
        for output in account.outputs:
            source, target, texts = output["source"], output["target"], account.sets[output["set"]]
            given = {"(source)": source, "(reference)": target}
            columns = {name: (code, texts[code][:SAMPLES]) for name, code in given.items() if code in texts}
            columns = found.setdefault((output["set"], source, target), columns)
            columns[system] = target, output["hypotheses"][:SAMPLES]
    return [{"title": f"{a} → {b}, {name}", "columns": columns} for (name, a, b), columns in found.items()]
