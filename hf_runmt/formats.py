"""The stored formats: the names of our files, their versions, and how an older version is brought up to date.

A checkpoint's own version is in `RunmtConfig`, since that code travels without this package.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_runmt.files import read_json, write_json
from hf_runmt.model.errors import UserError

LEXICON, ITERATIONS, CARD, REPORT = "lexicon.json", "iterations.json", "README.md", "report.html"
SCORES, DIAGNOSTICS, TRANSLATIONS = "scores.json", "diagnostics.json", "translations.json"
YARDSTICKS = "yardsticks.json"
DIRECTIONS = "directions.json"  # In place of a model, names the subfolder that serves each direction.
FILE_KEYS = ("parallel", "mono", "valid", "test", "dictionary")  # of a recipe's `data` section

Stored = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """A kind of stored file.

    Attributes:
        keys: Those that every version has. They tell it from another tool's file of the same name.
        migrations: The first turns version 1 into 2, and so on. They change nothing on disk.
    """

    name: str
    keys: tuple[str, ...] = ()
    migrations: tuple[Callable[[Stored], Stored], ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def upgraded(self, stored: Stored, origin: Path) -> Stored:
        version = stored.get("format_version", 1)
        if not isinstance(version, int) or not 1 <= version <= self.version:
            raise UserError(f"{origin} has format {version!r}, of a newer hf_runmt. Upgrade to open it.")
        for migrate in self.migrations[version - 1 :]:
            stored = migrate(stored)
        return {key: value for key, value in stored.items() if key != "format_version"}

    def read(self, folder: Path) -> Stored:
        """This file in today's version. It is empty if `folder` has none, or has another tool's."""
        try:
            stored = read_json(folder / self.name)
        except (ValueError, IsADirectoryError):
            return {}
        ours = isinstance(stored, dict) and all(key in stored for key in self.keys)
        return self.upgraded(stored, folder / self.name) if ours else {}

    def write(self, folder: Path, values: Stored) -> None:
        write_json(folder / self.name, {"format_version": self.version, **values})


def write_directions(folder: Path, directions: Iterable[tuple[str, str]]) -> None:
    write_json(folder / DIRECTIONS, [{"source": a, "target": b, "folder": f"{a}-{b}"} for a, b in directions])


def _run_2(run: Stored) -> Stored:
    """Version 1 mixed the files' digests and the defaults of `data` with what the user had asked for."""
    defaults = {"encoding": "utf-8", "upsampling": 0.5, "max_length": 127, "deduplicate": True}
    request, plan = run["request"], run["plan"]
    if not plan:  # It was killed just after it claimed its folder.
        return run
    data = {key: value for key, value in plan["data"].items() if key not in FILE_KEYS}
    asked = {key: value for key in data if (value := request["data"][key]) != defaults.get(key)}
    return {
        "files": {key: groups for key in FILE_KEYS if (groups := plan["data"].get(key))},
        "request": request | {"data": asked},
        "plan": plan | {"data": data},
        "data_name": hashlib.sha256(json.dumps([plan["data"], plan["pretrained"]]).encode()).hexdigest()[:12],
    }


def _clock_2(clock: Stored) -> Stored:
    """Spans are now `/STAGE/MODEL` and `/STAGE/ITERATION/MODEL`. Version 1 had `/STAGE` or, with joint EM,
    `/0/MODEL/STAGE` and `/ITERATION/MODEL`.
    """
    spans = clock["parts"]
    early = {f"/{at[2]}/{at[1]}": spans[at[0]] for name in spans if (at := re.match(r"/0/(.*)/(\d+)", name))}
    if not early:
        return clock | {"parts": {f"{name}/": span for name, span in spans.items()}}
    joint = len({name.split("/")[1] for name in early})
    later = {f"/{joint}{name}": span for name, span in spans.items() if not name.startswith("/0")}
    return clock | {"parts": early | later}


RUN = Format("run.json", ("format_version", "request", "plan"), (_run_2,))
CLOCK = Format("clock.json", ("spent", "parts"), (_clock_2,))
PREPARED = Format("manifest.json", ("format_version", "identity"))
COMPARISON = Format("comparison.json", ("format_version", "systems", "seeds"))
RECIPE = Format("recipe.yaml")
