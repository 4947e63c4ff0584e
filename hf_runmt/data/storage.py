"""Small files that are either whole or absent."""

import json
from pathlib import Path
from typing import Any


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(path.name + ".incomplete")
    draft.write_text(text, "utf-8")
    draft.replace(path)


def read_json(path: Path, default: Any = None) -> Any:
    return json.loads(path.read_text("utf-8")) if path.exists() else default
