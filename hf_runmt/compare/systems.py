"""A system is a change to a recipe. The papers' systems have names."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hf_runmt.config.recipe import Recipe
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import RABT, RAT, XBT, Objective
from hf_runmt.objectives.agreement import WithReference
from hf_runmt.training.stages import Stage

AGREEMENT = {"rat": RAT, "rabt": RABT, "xbt": XBT}


@dataclass(frozen=True)
class System:
    """Attributes:
    recipe: Sections that are merged into the recipe's own.
    without: Objectives to leave out, by name or by label, such as `bt` or `bt_en-ro`.
    languages: Keep only the objectives that stay within these.
    agreement: The agreement objectives of the last stage. The earlier stages then have none, and so are
        shared with the systems that differ only in this.
    untrained: Copy the source, or translate it word by word.
    against: The system that this one is tested against. By default, the ladder's first.
    """

    name: str
    recipe: dict[str, Any] = field(default_factory=dict)
    without: tuple[str, ...] = ()
    languages: tuple[str, ...] | None = None
    agreement: tuple[Literal["rat", "rabt", "xbt"], ...] | None = None
    untrained: Literal["copy", "lexicon"] | None = None
    against: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9+_-]*", self.name):
            raise UserError(f"The system name {self.name!r} names a folder: use letters, digits, + and -.")

    def applied(self, recipe: Recipe) -> Recipe:
        """`recipe`, which is planned, with only this system's objectives and the same budget."""
        stages = []
        for stage in recipe.stages:
            objectives = list(filter(self._keeps, stage.objectives))
            if self.agreement and stage is recipe.stages[-1]:
                objectives += self._agreeing(stage)
            if objectives and not stage.joint and recipe.sums(stage):
                objectives = _refilled(objectives, _tokens(stage.objectives))
            if objectives or stage.joint:
                stages.append(dataclasses.replace(stage, objectives=objectives))
        if not stages:
            raise UserError("It leaves no objective to train.")
        return dataclasses.replace(recipe, stages=stages)

    def _keeps(self, objective: Objective) -> bool:
        return (
            not {objective.name, objective.label} & set(self.without)
            and (self.languages is None or set(objective.languages) <= set(self.languages))
            and (self.agreement is None or not isinstance(objective, WithReference))
        )

    def _agreeing(self, stage: Stage) -> list[Objective]:
        """One that the stage lacks, as planned stages lack RAT, takes the settings of its RABT."""
        found: list[Objective] = []
        for name in self.agreement or ():
            own = [objective for objective in stage.objectives if objective.name == name]
            found += own or [AGREEMENT[name](**vars(o)) for o in stage.objectives if isinstance(o, RABT)]
        if not found:
            raise UserError("It needs a recipe whose last stage has agreement objectives.")
        return found


def _tokens(objectives: Sequence[Objective]) -> int:
    return sum(objective.batch_tokens * objective.sides for objective in objectives)


def _refilled(objectives: Sequence[Objective], tokens: int) -> list[Objective]:
    """A summed round keeps its size. One by one, an equal number of steps is already an equal budget."""
    scale = tokens / _tokens(objectives)
    return [
        dataclasses.replace(
            objective,
            batch_tokens=max(1, round(objective.batch_tokens * scale)),
            batch_size=objective.batch_size and max(1, round(objective.batch_size * scale)),
        )
        for objective in objectives
    ]


def reference_systems(source: str, reference: str, target: str) -> list[System]:
    """Li et al.'s eleven systems, and pivoting."""
    alone = ("supervised", "tlm")
    systems = [
        System("unmt", without=alone, languages=(source, target), agreement=(), against="munmt"),
        System("unmt-reference", without=alone, languages=(reference, target), agreement=(), against="munmt"),
    ]
    for base, without in (("munmt", alone), ("munmt+rnmt", ())):
        systems.append(System(base, without=without, agreement=(), against="munmt"))
        added: dict[str, Any] = {**{name: (name,) for name in AGREEMENT}, "all": tuple(AGREEMENT)}
        systems += [
            System(f"{base}+{name}", {}, without, None, kinds, against=base) for name, kinds in added.items()
        ]
    direct = (f"bt_{source}-{target}", f"bt_{target}-{source}")
    pivot = System("pivot", {"evaluation": {"via": reference}}, direct, agreement=(), against="munmt+rnmt")
    return [*systems, pivot]


# Ahmadnia et al.'s, as settings of one loop.
JOINT_SYSTEMS = [
    System("baseline", {"joint": {"iterations": 0}}),
    System("bt", {"joint": {"iterations": 1, "k": 1, "weights": "none"}}, against="baseline"),
    System("rt", {"joint": {"k": 4, "weights": "none"}}, against="bt"),
    System("jl", {"joint": {"k": 4, "weights": "softmax"}}, against="rt"),
]
GENERAL_SYSTEMS = [
    System("default", against="munmt+rnmt"),
    System("copy", untrained="copy"),
    System("lexicon", untrained="lexicon"),
]
