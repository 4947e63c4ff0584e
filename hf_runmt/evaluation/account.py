"""What a run has written down about its training and its model. Nothing here imports torch."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hf_runmt.evaluation.tables import Table, iterations_table, scores_table
from hf_runmt.files import read_json
from hf_runmt.formats import DIAGNOSTICS, ITERATIONS, SCORES, TRANSLATIONS, YARDSTICKS

Rows = list[dict[str, Any]]


@dataclass
class Account:
    """A run's results. Each part is empty until the run has got that far.

    Attributes:
        sets, outputs: The test text by name and language, and the model's translations of it.
        yardsticks: What the verdict rests on: each direction's pairs and, if known, its chrF beside copying.
    """

    scores: Rows = field(default_factory=list)
    diagnostics: Rows = field(default_factory=list)
    iterations: Rows = field(default_factory=list)
    yardsticks: Rows = field(default_factory=list)
    sets: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    outputs: Rows = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> Self:
        rows = (read_json(folder / name, []) for name in (SCORES, DIAGNOSTICS, ITERATIONS, YARDSTICKS))
        return cls(*rows, **read_json(folder / TRANSLATIONS, {}))

    def tables(self) -> list[Table]:
        return [each for each in (iterations_table(self.iterations), scores_table(self.scores)) if each.rows]


def training_logs(folder: Path) -> dict[str, Rows]:
    """The latest saved log of each stage and M-step, in order, by its folder."""
    logs: dict[Path, Rows] = {}
    for path in (p for top in ("stages", "iterations") for p in folder.glob(f"{top}/**/trainer_state.json")):
        place = path.parents[path.parent.name.startswith("checkpoint-")].relative_to(folder)
        with contextlib.suppress(ValueError):  # A checkpoint may be damaged, or half written.
            logs[place] = max(logs.get(place, []), read_json(path)["log_history"], key=len)
    order = sorted(logs, key=lambda at: (at.parts[0] != "stages", int(at.parts[1].partition("-")[0]), at))
    return {at.as_posix(): logs[at] for at in order if at.name != ".saving"}
