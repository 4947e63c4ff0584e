"""Writes files so that they appear whole or not at all, and lists folders as a user sees them."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_CLUTTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini", ".directory")  # how file managers' names begin


def listed(folder: Path) -> list[Path]:
    """What `folder` holds, in order of name, less the files that a file manager leaves by itself."""
    return sorted(path for path in folder.glob("*") if not path.name.startswith(_CLUTTER))


def read_json(path: Path, default: Any = None) -> Any:
    return json.loads(path.read_text("utf-8")) if path.exists() else default


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False))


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
