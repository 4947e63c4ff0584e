"""Lets a comparison go on as it was planned, though a later release would plan it otherwise."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.compare.ladder import Ladder, Rung
from hf_runmt.formats import COMPARISON, RUN
from hf_runmt.planning.plans import Plan
from hf_runmt.run.identity import restored
from hf_runmt.training.joint.settings import JointSettings


def as_it_began(ladder: Ladder, folder: Path) -> Ladder:
    """The ladder, with the values of the runs in `folder` for the settings that were left to the planner.

    A system that has not begun follows the first that has, so that the two stay comparable. It cannot
    follow another budget, so that difference is left for the runs to refuse.
    """
    saved = {rung.system.name: plan for rung in ladder.rungs if (plan := _saved(rung, folder))}
    if not saved:
        return ladder
    first, once_given = (
        next(r for r in ladder.rungs if r.system.name in saved),
        COMPARISON.read(folder).get("given", {}),
    )
    rungs = []
    for rung in ladder.rungs:
        name, plan = rung.system.name, rung.plan
        guide = rung if name in saved else first
        old, new = saved[guide.system.name], guide.plan
        given = {*rung.given, *guide.given, *once_given.get(guide.system.name, ())}
        model = ModelSettings(**_undone("model", vars(plan.model), vars(old.model), vars(new.model), given))
        data = replace(
            plan.data, vocab_size=plan.data.vocab_size if "data.vocab_size" in given else old.data.vocab_size
        )
        training = _undone("training", plan.training, old.training, new.training, {*given, "training.seed"})
        plan = replace(plan, data=data, model=model, training=training)
        if (
            guide is rung
            and (len(saved) == len(ladder.rungs) or _budget(old) == _budget(new))
            and _outline(old, given) == _outline(new, given)
            and not {"stages", "round_tokens"} & given
        ):
            plan = replace(plan, stages=old.stages)
        rungs.append(replace(rung, plan=plan))
    return replace(ladder, rungs=rungs)


def _saved(rung: Rung, ladder: Path) -> Plan | None:
    for path in sorted((ladder / rung.system.name).glob(f"seed-*/{RUN.name}")):
        if stored := RUN.read(path.parent).get("plan"):
            base = rung.plan.pretrained.base
            return Plan.of(
                restored(stored, rung.plan.as_recipe()),
                base.shape() if base else ModelSettings(),
                JointSettings(),
            )
    return None


def _undone(
    section: str,
    values: Mapping[str, Any],
    old: Mapping[str, Any],
    new: Mapping[str, Any],
    given: Container[str],
) -> dict[str, Any]:
    """`values`, with `old`'s wherever `new` differs from it in a setting that was not `given`."""
    changed = {
        key for key in {*old, *new} if old.get(key) != new.get(key) and f"{section}.{key}" not in given
    }
    return {key: values[key] for key in values if key not in changed} | {
        key: old[key] for key in changed & old.keys()
    }


def _budget(plan: Plan) -> list[Any]:
    return [(stage.steps, [each.batch_tokens for each in stage.objectives]) for stage in plan.stages]


def _outline(plan: Plan, given: Container[str]) -> list[Any]:
    """What the user decided of its stages: their objectives, and any steps and settings of joint EM."""
    objectives = [[each.label for each in stage.objectives] for stage in plan.stages]
    steps = sum(stage.steps for stage in plan.stages) if "training.max_steps" in given else None
    joint = {
        key: value for key, value in vars(plan.joint or JointSettings()).items() if f"joint.{key}" in given
    }
    return [objectives, steps, joint]
