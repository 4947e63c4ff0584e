"""Plans every system of a comparison before any of them trains."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hf_runmt.config.reading import RecipeSource
from hf_runmt.config.recipe import Recipe, to_plain
from hf_runmt.config.systems import CompareSettings, System
from hf_runmt.config.values import convert, refuse_unknown
from hf_runmt.data.settings import DataSettings
from hf_runmt.data.survey import Survey, survey
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import OBJECTIVES, RABT, Objective
from hf_runmt.objectives.agreement import WithReference
from hf_runmt.planning.planner import plan
from hf_runmt.planning.plans import Plan
from hf_runmt.planning.sizes import Hardware
from hf_runmt.training.arguments import DEFAULT_SEED
from hf_runmt.training.stages import Stage


@dataclass
class Rung:
    """A system and its plan. `given` has the settings that its recipe names, as `section.key` or `key`."""

    system: System
    given: set[str]
    plan: Plan
    surveyed: Survey


@dataclass
class Ladder:
    """The systems and seeds to train."""

    rungs: list[Rung]
    seeds: list[int]


def load_ladder(source: RecipeSource, names: Sequence[str] = (), seeds: Sequence[int] = ()) -> Ladder:
    """The systems of a recipe. `names` and `seeds` choose among its own."""
    settings, asked = convert(CompareSettings, source.raw.get("compare"), "compare"), source.recipe()
    if not asked.data.test:
        raise UserError("A comparison needs --test files to score its systems on.")
    seeds = list(dict.fromkeys(seeds or settings.seeds or [asked.training.get("seed", DEFAULT_SEED)]))
    if min(seeds) < 0:
        raise UserError("Seeds must be at least 0.")
    surveys: dict[str, Survey] = {}

    def surveyed(data: DataSettings) -> Survey:
        if (key := json.dumps(to_plain(replace(data, vocab_size=None)))) not in surveys:
            surveys[key] = survey(data)
        return surveys[key]

    hardware = Hardware.here(asked.training.get("use_cpu", False))
    base, rungs = plan(asked, surveyed(asked.data), hardware), []
    labels = [objective.label for stage in base.stages for objective in stage.objectives]
    for system in settings.chosen(names, base.data, joint=base.joint is not None):
        try:
            refuse_unknown(system.without, [*OBJECTIVES, *labels], "objective")
            refuse_unknown(system.languages or (), base.data.languages, "language")
            recipe = source.changed(system.recipe).recipe()
            given = _named(recipe)
            # The vocabulary and steps that were planned for the recipe hold for every system.
            data = replace(recipe.data, vocab_size=recipe.data.vocab_size or base.data.vocab_size)
            training = {"max_steps": sum(stage.steps for stage in base.stages)} | recipe.training
            pretrained = type(recipe.pretrained)() if system.untrained else recipe.pretrained
            recipe = replace(recipe, data=data, training=training, pretrained=pretrained)
            found = surveyed(data)
            rungs.append(Rung(system, given, _narrowed(plan(recipe, found, hardware), system), found))
        except UserError as error:
            raise UserError(f"The system {system.name}: {error}") from None
    return Ladder(rungs, seeds)


def _named(recipe: Recipe) -> set[str]:
    plain = {key: value for key, value in to_plain(recipe, defaults=False).items() if value}
    return {
        *plain,
        *(f"{name}.{key}" for name, part in plain.items() if isinstance(part, dict) for key in part),
    }


def _narrowed(planned: Plan, system: System) -> Plan:
    """The plan with only the system's objectives, and the same budget."""
    stages = []
    for stage in planned.stages:
        objectives = [objective for objective in stage.objectives if _keeps(system, objective)]
        if system.agreement and stage is planned.stages[-1]:
            objectives += _agreeing(system.agreement, stage)
        # Where each objective takes its own step, an equal number of steps is already an equal budget.
        sequential = (planned.training | stage.training).get("update") == "sequential"
        if objectives and not stage.kind and not sequential:
            scale = _tokens(stage.objectives) / _tokens(objectives)
            objectives = [_scaled(objective, scale) for objective in objectives]
        if objectives or stage.kind:
            stages.append(replace(stage, objectives=objectives))
    if not stages:
        raise UserError("It leaves no objective to train.")
    return replace(planned, stages=stages).checked()


def _keeps(system: System, objective: Objective) -> bool:
    return (
        not {objective.name, objective.label} & set(system.without)
        and (system.languages is None or set(objective.languages) <= set(system.languages))
        and (system.agreement is None or not isinstance(objective, WithReference))
    )


def _agreeing(names: Sequence[str], stage: Stage) -> list[Objective]:
    """The stage's objectives of these names. One that it lacks, such as RAT, takes its RABT's settings."""
    found: list[Objective] = []
    for name in names:
        named = [objective for objective in stage.objectives if objective.name == name]
        found += named or [OBJECTIVES[name](**vars(o)) for o in stage.objectives if isinstance(o, RABT)]
    if not found:
        raise UserError("It needs a recipe whose last stage has agreement objectives.")
    return found


def _tokens(objectives: Sequence[Objective]) -> int:
    return sum(objective.batch_tokens * objective.sides for objective in objectives)


def _scaled(objective: Objective, scale: float) -> Objective:
    size = objective.batch_size and max(1, round(objective.batch_size * scale))
    return replace(objective, batch_tokens=max(1, round(objective.batch_tokens * scale)), batch_size=size)
