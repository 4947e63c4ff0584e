"""The `compare` section of a recipe. A system is a change to the recipe, and the papers' have names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hf_runmt.config.reading import merged
from hf_runmt.config.values import build, mapping, refuse_unknown
from hf_runmt.data.settings import DataSettings
from hf_runmt.model.errors import UserError
from hf_runmt.model.languages import find_language


@dataclass(frozen=True)
class System:
    """One line of a comparison.

    Attributes:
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

    def chosen(self, names: Sequence[str], data: DataSettings, joint: bool) -> list[System]:
        """The systems called `names`, or else all that are listed, or else all that suit the data."""
        papers = JOINT_SYSTEMS if joint else []
        if not joint and data.parallel and len(data.languages) > 2:
            codes = self.source, self.reference, self.target
            given = [code and find_language(code, data.languages) for code in codes]
            others = (language for language in data.languages if language not in given)
            papers = reference_systems(*(language or next(others) for language in given))
        known = {system.name: system for system in [*GENERAL_SYSTEMS, *papers]}
        listed, baselines = list[str](), list[str]()
        for entry in self.systems or list(known):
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


def reference_systems(source: str, reference: str, target: str) -> list[System]:
    """Li et al.'s eleven systems, and pivoting."""
    added: dict[str, Any] = {name: (name,) for name in ("rat", "rabt", "xbt")}
    added["all"] = tuple(added)
    alone = ("supervised", "tlm")
    systems = [
        System("unmt", without=alone, languages=(source, target), agreement=(), against="munmt"),
        System("unmt-reference", without=alone, languages=(reference, target), agreement=(), against="munmt"),
    ]
    for base, without in (("munmt", alone), ("munmt+rnmt", ())):
        systems.append(System(base, without=without, agreement=(), against="munmt"))
        systems += [System(f"{base}+{name}", {}, without, None, added[name], against=base) for name in added]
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
