"""A recipe: what a user asked for, and nothing that the planner adds."""

import dataclasses
import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.backbones.start import PretrainedSettings
from hf_runmt.config.values import Given
from hf_runmt.data.settings import DataSettings
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.formats import RECIPE
from hf_runmt.objectives import Objective
from hf_runmt.text.sources import Table, as_given
from hf_runmt.training.arguments import Arguments
from hf_runmt.training.budget import seconds_in
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.stages import Stage

Method = Literal["unmt", "runmt", "joint", "supervised"]


@dataclass(frozen=True)
class Recipe:
    """The sections of a YAML recipe, with the command line's changes.

    Attributes:
        method: Guides the planner, when there are no `stages`.
        round_tokens: Also guides the planner: the target tokens of all a round's batches, for each process.
        training: Training arguments for every stage. `max_steps` is shared among them in proportion.
        time_budget: How long the whole run may take, such as `2h`.
    """

    data: DataSettings
    method: Method | None = None
    round_tokens: pydantic.PositiveInt | None = None
    model: Given[ModelSettings] = field(default_factory=Given)
    training: Arguments = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    joint: Given[JointSettings] = field(default_factory=Given)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    pretrained: PretrainedSettings = field(default_factory=PretrainedSettings)
    time_budget: str | None = None

    @property
    def seconds(self) -> float | None:
        return None if self.time_budget is None else seconds_in(self.time_budget)


def to_plain(value: Any, defaults: bool = True) -> Any:
    """A recipe, or part of one, as YAML's types. `defaults` spells those out, as later ones may differ."""
    if dataclasses.is_dataclass(value):
        fields = [f for f in dataclasses.fields(value) if defaults or getattr(value, f.name) != f.default]
        values = {f.name: getattr(value, f.name) for f in sorted(fields, key=lambda f: bool(f.kw_only))}
        if isinstance(value, Stage) and value.kind:  # Its `settings` have a section of their own.
            values = {key: values[key] for key in values if key != "settings"} | {value.kind: True}
        value = {"name": value.name} | values if isinstance(value, Objective) else values
    if isinstance(value, dict):
        value = as_given(value) if any(isinstance(item, Table) for item in value.values()) else value
        return {key: to_plain(item, defaults) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, defaults) for item in value]
    return value.value if isinstance(value, enum.Enum) else str(value) if isinstance(value, Path) else value


def to_yaml(recipe: Recipe) -> str:
    plain = to_plain(recipe) | {"format_version": RECIPE.version}
    return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
