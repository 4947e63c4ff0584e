"""The names of a run's files, and how the small ones are written: whole, or not at all."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

RUN, RECIPE, LOCK = "run.json", "recipe.yaml", ".lock"
LEXICON, ITERATIONS, CLOCK = "lexicon.json", "iterations.json", "clock.json"
DIRECTIONS = "directions.json"  # In place of a model, names the subfolder that serves each direction.
SCORES, DIAGNOSTICS, TRANSLATIONS = "scores.json", "diagnostics.json", "translations.json"
COMPARISON, REPORT = "comparison.json", "report.html"


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(path.name + ".incomplete")
    draft.write_text(text, "utf-8")
    draft.replace(path)


def flush(paths: Iterable[Path]) -> None:
    """Wait until these files, and all within these folders, would survive a power cut."""
    for path in (file for top in paths for file in [top, *top.rglob("*")] if file.is_file()):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def commit(draft: Path, final: Path) -> None:
    """Rename a folder, once its files would survive a power cut."""
    flush([draft])
    draft.replace(final)


def is_ours(path: Path, *keys: str) -> bool:
    """Whether `path` is JSON with a format version and `keys`. Other tools use our file names too."""
    try:
        stored = read_json(path)
    except (ValueError, OSError):
        return False
    return isinstance(stored, dict) and {"format_version", *keys} <= set(stored)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False))


def write_directions(folder: Path, directions: Iterable[tuple[str, str]]) -> None:
    write_json(folder / DIRECTIONS, [{"source": a, "target": b, "folder": f"{a}-{b}"} for a, b in directions])


def read_json(path: Path, default: Any = None) -> Any:
    return json.loads(path.read_text("utf-8")) if path.exists() else default


def training_logs(folder: Path) -> list[tuple[str, list[dict[str, Any]]]]:
    """The name and log of each stage and M-step so far, in order. An unfinished one has its last save's."""
    trainings = sorted(
        folder.glob("stages/*"), key=lambda path: (int(path.name.partition("-")[0]), path.name)
    )
    names = [path.name.partition("-")[2] for path in trainings]
    for iteration in sorted(folder.glob("iterations/*"), key=lambda path: int(path.name)):
        for path in [iteration, *sorted(iteration.glob("*-*"))]:
            if not path.name.startswith("checkpoint-"):
                trainings.append(path)
                names.append(f"iteration {' '.join(path.relative_to(iteration.parent).parts)}")
    logs = []
    for name, path in zip(names, trainings, strict=True):
        states = [*path.glob("trainer_state.json"), *path.glob("checkpoint-*/trainer_state.json")]
        if states:
            logs.append(
                (name, max(map(read_json, states), key=lambda state: state["global_step"])["log_history"])
            )
    return logs
