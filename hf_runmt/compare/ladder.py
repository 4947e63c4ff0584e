"""Reads the `compare` section of a recipe, and plans every system before any of them trains."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hf_runmt.compare.systems import GENERAL_SYSTEMS, JOINT_SYSTEMS, System, reference_systems
from hf_runmt.config.recipe import Recipe, build_recipe, merged, read_recipe, to_plain
from hf_runmt.config.values import build, mapping, refuse_unknown
from hf_runmt.data.settings import DataSettings
from hf_runmt.data.survey import Survey, survey
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import find_language
from hf_runmt.objectives import OBJECTIVES
from hf_runmt.planning.schedules import choose_method
from hf_runmt.run.running import checked_plan


@dataclass(frozen=True)
class CompareSettings:
    """The `compare` section of a recipe.

    Attributes:
        systems: Names, or the fields of `System`, where `like` names a system to start from.
        source, reference, target: By default, the first parallel corpus's languages and the next one.
    """

    systems: list[Any] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    source: str | None = None
    reference: str | None = None
    target: str | None = None


@dataclass
class Rung:
    system: System
    recipe: Recipe  # planned
    surveyed: Survey


@dataclass
class Ladder:
    rungs: list[Rung]
    seeds: list[int]


def load_ladder(
    path: Path | None,
    files: Mapping[str, Any],
    flags: Mapping[str, str],
    data_dir: Path | None = None,
    names: Sequence[str] = (),
    seeds: Sequence[int] = (),
) -> Ladder:
    """The arguments are those of `load_recipe`, and `names` and `seeds` choose among the recipe's own."""
    raw, folder = read_recipe(path), data_dir or (path.parent if path else Path())
    settings = build(CompareSettings, mapping(raw.get("compare"), "compare"), "compare")
    base = build_recipe(raw, folder, files, flags)
    if not base.data.test:
        raise UserError("A comparison needs --test files to score its systems on.")
    systems = _systems(settings, base, names)
    seeds = list(dict.fromkeys(seeds or settings.seeds or [base.training.get("seed", 42)]))
    if min(seeds) < 0:
        raise UserError("Seeds must be at least 0.")
    surveys: dict[str, Survey] = {}

    def surveyed(data: DataSettings) -> Survey:
        key = json.dumps(to_plain(dataclasses.replace(data, vocab_size=None)))
        if key not in surveys:
            surveys[key] = survey(data)
        return surveys[key]

    base = checked_plan(base, surveyed(base.data))
    labels = [objective.label for stage in base.stages for objective in stage.objectives]
    # What the planner chose for the recipe holds for a system that it plans afresh.
    budget = {
        "data": {"vocab_size": base.data.vocab_size},
        "training": {"max_steps": sum(stage.steps for stage in base.stages)},
    }
    rungs = []
    for system in systems:
        try:
            refuse_unknown(system.without, [*OBJECTIVES, *labels], "objective")
            refuse_unknown(system.languages or (), base.data.languages, "language")
            # The command line changes the recipe, and not what makes a system differ from it.
            own = {
                key
                for name, part in system.recipe.items()
                for key in (part if isinstance(part, dict) else [name])
            }
            given = [{key: value for key, value in each.items() if key not in own} for each in (files, flags)]
            recipe = build_recipe(merged(merged(raw, budget), system.recipe), folder, *given)
            if system.untrained:
                recipe = dataclasses.replace(recipe, pretrained={})
            found = surveyed(recipe.data)
            rungs.append(
                Rung(system, checked_plan(system.applied(checked_plan(recipe, found)), found), found)
            )
        except UserError as error:
            raise UserError(f"The system {system.name}: {error}") from None
    return Ladder(rungs, seeds)


def _systems(settings: CompareSettings, base: Recipe, names: Sequence[str]) -> list[System]:
    data = base.data
    joint = base.joint or (base.method or choose_method(data)) == "joint"
    papers = JOINT_SYSTEMS if joint else []
    if not joint and data.parallel and len(data.languages) > 2:
        roles = settings.source, settings.reference, settings.target
        given = [code and find_language(code, data.languages) for code in roles]
        others = (language for language in data.languages if language not in given)
        papers = reference_systems(*(language or next(others) for language in given))
    known = {system.name: system for system in [*GENERAL_SYSTEMS, *papers]}
    listed: list[str] = []
    baselines = []
    for entry in settings.systems or list(known):
        fields = mapping({"name": entry, "like": entry} if isinstance(entry, str) else entry, "A system")
        like = str(fields.pop("like", "default"))
        refuse_unknown([like], known, "system")
        fields["recipe"] = merged(known[like].recipe, mapping(fields.get("recipe"), "A system's recipe"))
        system = build(System, {**vars(known[like]), "name": None, **fields}, "A system")
        if system.name.casefold() in map(str.casefold, listed):
            raise UserError(f"The system {system.name} is listed twice.")
        known[system.name] = system
        listed.append(system.name)
        baselines += [fields["against"]] if fields.get("against") else []
    refuse_unknown([*names, *baselines], known, "system")
    return [known[name] for name in dict.fromkeys(names or listed)]
