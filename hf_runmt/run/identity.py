"""`run.json`: what a run was asked, what it planned, and whether a new command asks the same."""

import hashlib
import json
from dataclasses import replace

from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.config.reading import RecipeSource
from hf_runmt.config.recipe import Recipe, to_plain
from hf_runmt.formats import FILE_KEYS, Stored
from hf_runmt.text.sources import as_given

# These change nothing that is learned, so they may differ when a run is resumed.
INCIDENTAL = {"disable_tqdm", "log_level", "logging_steps", "report_to", "run_name", "ddp_timeout", "use_cpu"}


def record(asked: Recipe, planned: Recipe, files: Stored) -> Stored:
    """The contents of `run.json`. `files` has their digests, and `data_name` names their prepared form."""
    plan = _stored(planned, defaults=True)
    name = hashlib.sha256(json.dumps([files, plan["data"], plan["pretrained"]]).encode()).hexdigest()[:12]
    return {"files": files, "request": _stored(asked, defaults=False), "plan": plan, "data_name": name}


def difference(saved: Stored, asked: Recipe, files: Stored) -> str | None:
    """A part in which `asked` is not the saved run, or `None`. Its saved plan counts as asking the same."""
    if files != saved.get("files"):
        return "text"
    recipes = asked, restored(saved["request"], asked), restored(saved["plan"], asked)
    new, request, plan = (_stored(recipe, defaults=False) for recipe in recipes)
    if (shape := new.get("model")) and plan.get("model"):  # A later release's plan spells out more of it.
        plan["model"] = {key: getattr(ModelSettings, key) for key in shape} | plan["model"]
    changed = (key for key in new | request if new.get(key) != request.get(key))
    return None if new in (request, plan) else f"{next(changed)} settings"


def restored(stored: Stored, asked: Recipe) -> Recipe:
    """A stored recipe, with the files and incidental settings of `asked`. A newer setting has its default."""
    files = {key: list(map(as_given, getattr(asked.data, key))) for key in FILE_KEYS}
    recipe = RecipeSource({k: stored[k] for k in stored if k != "format_version"}, files=files).recipe()
    incidental = {key: value for key, value in asked.training.items() if key in INCIDENTAL}
    return replace(recipe, training=recipe.training | incidental)


def _stored(recipe: Recipe, defaults: bool) -> Stored:
    plain = to_plain(recipe, defaults)
    for section, left_out in (("data", FILE_KEYS), ("training", INCIDENTAL)):
        plain[section] = {key: value for key, value in plain[section].items() if key not in left_out}
    return plain
