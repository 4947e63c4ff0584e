"""A recipe names data, a model and stages. This turns YAML and flags into one, and one into YAML."""

import dataclasses
import difflib
import enum
import inspect
import reprlib
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import pydantic
import yaml

from hf_runmt.backbones.creation import ModelSettings
from hf_runmt.data.reading import read_lines
from hf_runmt.data.settings import DataSettings
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import OBJECTIVES, Objective, Supervised
from hf_runmt.training.arguments import RunmtTrainingArguments
from hf_runmt.training.joint.driver import model_directions, stage_for
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.rounds import Timetable
from hf_runmt.training.stages import Stage

FORMAT_VERSION = 1
FILE_KEYS = ("parallel", "mono", "valid", "test")
# Arguments that a run of several stages sets by itself, or cannot honour.
_REFUSED = {
    "num_train_epochs": "use max_steps",
    "per_device_train_batch_size": "use --round_tokens, or an objective's batch_tokens",
    "auto_find_batch_size": "use --round_tokens, or an objective's batch_tokens",
    "output_dir": "give --output_dir on the command line",
    "resume_from_checkpoint": "run the same command again to resume",
    "save_only_model": "a run resumes from whole checkpoints, and deletes them when it ends",
    "push_to_hub": "call push_to_hub on the finished model and tokenizer",
    "hub_token": "a recipe is saved as plain text",
}

Method = Literal["unmt", "runmt", "joint", "supervised"]
Settings = TypeVar("Settings")


@dataclass
class Recipe:
    """Attributes:
    method: Guides the planner, when there are no `stages`.
    round_tokens: Also guides the planner: the target tokens of all a round's batches, for each process.
    model: Fields of `ModelSettings`.
    training: Training arguments for every stage. `max_steps` is shared among them in proportion.
    joint: Fields of `JointSettings`, for a last stage that is marked `joint`.
    """

    data: DataSettings
    method: Method | None = None
    round_tokens: int | None = None
    model: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    joint: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def check(self) -> None:
        """Refuse what would otherwise fail only once training had begun."""
        if self.data.max_length >= ModelSettings(**self.model).max_position_embeddings:
            raise UserError("max_length must be below the model's max_position_embeddings.")
        if self.joint or any(stage.joint for stage in self.stages):
            self._check_joint()
        for stage in self.stages:
            summed = {**self.training, **stage.training}.get("update", "summed") == "summed"
            if not stage.joint:
                Timetable(stage.objectives, summed, stage.steps)
            for objective in stage.objectives:
                if unknown := set(objective.languages) - set(self.data.languages):
                    raise UserError(f"{objective.label}: there is no text in {min(unknown)}.")
                if not any(set(objective.reads) <= set(files) for files in self.data.training):
                    raise UserError(f"{objective.label} needs parallel text in {'-'.join(objective.reads)}.")

    def _check_joint(self) -> None:
        *before, last = self.stages
        if not before or not last.joint or any(stage.joint for stage in before):
            raise UserError(
                "Joint EM needs a stage to start from, and `joint: true` on the last stage alone."
            )
        if last.answers != "model" or last.decoder_from_encoder:
            raise UserError(f"The joint stage {last.name} takes neither answers nor decoder_from_encoder.")
        settings = JointSettings(**self.joint)
        first, second = settings.pair
        if not {(first, second), (second, first)} & set(self.data.paired):
            raise UserError(f"Joint EM needs --parallel text in {first} and {second}.")
        if not any((first in files) != (second in files) for files in self.data.training):
            raise UserError(f"Joint EM needs --mono text in {first} or {second}. Or use --method supervised.")
        if last.steps < settings.iterations:
            raise UserError(
                f"{settings.iterations} iterations cannot share {last.steps} steps. Raise max_steps."
            )
        for name, directions in model_directions(settings).items():
            trained = {
                (objective.source, objective.target)
                for stage in [stage_for(stage, name, directions) for stage in self.stages][:-1]
                for objective in stage.objectives
                if isinstance(objective, Supervised)
            }
            if missing := set(directions) - trained:
                raise UserError(f"Joint EM needs an earlier stage with supervised {'-'.join(min(missing))}.")


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and reads `no` as text: it is Norwegian, and a value of `save_strategy`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_constructor(
    "tag:yaml.org,2002:bool",
    lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value),
)


def _parse_yaml(text: str, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{origin}{line}: {getattr(error, 'problem', None) or 'this is not YAML'}.") from None


def load_recipe(
    path: Path | None, files: Mapping[str, Any], flags: Mapping[str, str], data_dir: Path | None = None
) -> Recipe:
    """The recipe at `path`, if any, overridden by the command line's `files` and other `flags`.

    Its relative paths start from `data_dir`, or else from its own folder.
    """
    raw = _mapping(_parse_yaml("\n".join(read_lines(path)), path) if path else {}, str(path))
    _refuse_unknown(raw, _field_types(Recipe), "recipe key")
    if _convert(int, raw.get("format_version", FORMAT_VERSION), "format_version") > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer hf_runmt. Upgrade to open it.")
    data, model, training, joint = (
        _mapping(raw.get(key), key) for key in ("data", "model", "training", "joint")
    )
    for key in FILE_KEYS:
        groups = data.get(key) or []
        groups = _convert(
            list[dict[str, Path]], [groups] if isinstance(groups, dict) else groups, f"data.{key}"
        )
        base = data_dir or (path.parent if path else Path())
        groups = files.get(key) or [
            {name: base / file.expanduser() for name, file in group.items()} for group in groups
        ]
        data[key] = [{name: file.absolute() for name, file in group.items()} for group in groups]
    stages = [_mapping(stage, "A stage") for stage in _convert(list, raw.get("stages") or [], "stages")]
    homes = [
        (raw, ["method", "round_tokens"]),
        (data, _field_types(DataSettings)),
        (model, _field_types(ModelSettings)),
        (training, _training_types()),
        (joint, _field_types(JointSettings)),
    ]
    _refuse_unknown(flags, [key for _, keys in homes for key in keys], "flag", "--")
    for key, value in flags.items():
        home = next(section for section, keys in homes if key in keys)
        home[key] = _parse_yaml(value, f"--{key}") if value.startswith(("{", "[")) else value
        for stage in stages:  # A flag speaks for every stage.
            stage["training"] = {
                k: v for k, v in _mapping(stage.get("training"), "training").items() if k != key
            }
    if stages and (guides := {"method", "round_tokens"} & set(flags)):
        raise UserError(
            f"--{min(guides)} guides the planner, and {path} has its own stages. Edit those instead."
        )
    return Recipe(
        data=_build(DataSettings, data, "data"),
        method=_convert(Method | None, raw.get("method"), "method"),
        round_tokens=_convert(pydantic.PositiveInt | None, raw.get("round_tokens"), "round_tokens"),
        model=_typed(model, _field_types(ModelSettings), "model"),
        training=_training(training, "training"),
        stages=[_stage(stage) for stage in stages],
        joint=_typed(joint, _field_types(JointSettings), "joint"),
    )


def _stage(raw: dict[str, Any]) -> Stage:
    where = f"stage {raw.get('name', '')}".strip()
    objectives = [
        _objective(entry) for entry in _convert(list, raw.pop("objectives", []), f"{where}: objectives")
    ]
    training = _training(_mapping(raw.pop("training", None), f"{where}: training"), f"{where}: training")
    if "max_steps" in training:
        raise UserError(f"{where}: give its length as steps, not as training.max_steps.")
    return _build(Stage, raw, where, objectives=objectives, training=training)


def _objective(entry: Any) -> Objective:
    raw = _mapping(entry, "An objective")
    name = str(raw.pop("name", ""))
    _refuse_unknown([name], OBJECTIVES, "objective")
    return _build(OBJECTIVES[name], raw, f"objective {name}")


def _training_types() -> dict[str, Any]:
    return {f.name: f.type for f in dataclasses.fields(RunmtTrainingArguments) if f.init}


def _training(raw: Mapping[str, Any], where: str) -> dict[str, Any]:
    if refused := [key for key in raw if key in _REFUSED]:
        raise UserError(f"{refused[0]} cannot be set here: {_REFUSED[refused[0]]}.")
    typed = _typed(raw, _training_types(), where)
    if typed.get("metric_for_best_model") not in (None, "score", "eval_score"):
        raise UserError(
            f"Unknown metric_for_best_model {typed['metric_for_best_model']!r}. Runs choose by score."
        )
    return typed


def _field_types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{where} must hold keys with values, as `key: value`.")
    return {str(key): item for key, item in (value or {}).items()}


def _refuse_unknown(given: Iterable[str], known: Iterable[str], kind: str, prefix: str = "") -> None:
    known = list(known)
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            choices = f"Choose from: {', '.join(known)}." if len(known) < 20 else "See hf-runmt train --help."
            raise UserError(
                f"Unknown {kind} '{prefix}{key}'. "
                + (f"Did you mean {prefix}{close[0]}?" if close else choices)
            )


def _convert(kind: Any, value: Any, where: str) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _build(kind, _mapping(value, where), where)
    options = typing.get_args(kind)
    if typing.get_origin(kind) is tuple and isinstance(value, str):
        value = value.split(",")
    if bool in options and str in options and value in ("true", "false"):
        return value == "true"
    try:
        config = pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
        return pydantic.TypeAdapter(kind, config=config).validate_python(value)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{where}: {problem['msg']}, not {reprlib.repr(problem['input'])}.") from None


def _typed(raw: Mapping[str, Any], types: Mapping[str, Any], where: str) -> dict[str, Any]:
    _refuse_unknown(raw, types, f"{where} key")
    return {key: _convert(types[key], value, f"{where}: {key}") for key, value in raw.items()}


def _build(kind: type[Settings], raw: Mapping[str, Any], where: str, **ready: Any) -> Settings:
    values = {**_typed(raw, _field_types(kind), where), **ready}
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.default is parameter.empty and name not in values:
            raise UserError(f"{where} needs the key {name!r}.")
    return kind(**values)


def to_plain(value: Any) -> Any:
    """A recipe, or part of one, as YAML's types. Defaults are spelt out, as later ones may differ."""
    if dataclasses.is_dataclass(value):
        named = {"name": value.name} if isinstance(value, Objective) else {}
        fields = sorted(dataclasses.fields(value), key=lambda field: bool(field.kw_only))
        return named | {field.name: to_plain(getattr(value, field.name)) for field in fields}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    return str(value) if isinstance(value, Path) else value


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(
        to_plain(recipe), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
