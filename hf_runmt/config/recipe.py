"""A recipe names data, a model and stages. This turns YAML and flags into one, and one into YAML."""

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pydantic
import yaml

from hf_runmt.backbones.native.creation import ModelSettings
from hf_runmt.backbones.pretrained import PretrainedSettings
from hf_runmt.backbones.start import Start, starts
from hf_runmt.config.values import build, convert, field_types, mapping, parse_yaml, refuse_unknown, typed
from hf_runmt.data.settings import DataSettings
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.files import DIRECTIONS, read_json
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import OBJECTIVES, Objective, Supervised
from hf_runmt.text.reading import LONGEST_LINE, read_lines
from hf_runmt.text.sources import Table, as_given, located
from hf_runmt.training.arguments import RunmtTrainingArguments
from hf_runmt.training.budget import seconds_in
from hf_runmt.training.joint.settings import JointSettings
from hf_runmt.training.joint.stage import BOTH, model_directions, stage_for
from hf_runmt.training.rounds import Timetable
from hf_runmt.training.stages import Stage

FORMAT_VERSION = 1
FILE_KEYS = ("parallel", "mono", "valid", "test", "dictionary")
# Arguments that a run of several stages sets by itself, or cannot honour.
_REFUSED = {
    "num_train_epochs": "use max_steps",
    "per_device_train_batch_size": "use --round_tokens, or an objective's batch_tokens",
    "auto_find_batch_size": "use --round_tokens, or an objective's batch_tokens",
    "output_dir": "give --output_dir on the command line",
    "resume_from_checkpoint": "run the same command again to resume",
    "save_only_model": "a run resumes from whole checkpoints, and deletes them when it ends",
    "push_to_hub": "run hf-runmt publish on the finished model",
    "hub_token": "a recipe is saved as plain text",
}

Method = Literal["unmt", "runmt", "joint", "supervised"]


@dataclass
class Recipe:
    """Attributes:
    method: Guides the planner, when there are no `stages`.
    round_tokens: Also guides the planner: the target tokens of all a round's batches, for each process.
    model: Fields of `ModelSettings`.
    training: Training arguments for every stage. `max_steps` is shared among them in proportion.
    joint: Fields of `JointSettings`, for a last stage that is marked `joint`.
    evaluation: Fields of `EvaluationSettings`.
    pretrained: Fields of `PretrainedSettings`.
    time_budget: How long the whole run may take, such as `2h`.
    """

    data: DataSettings
    method: Method | None = None
    round_tokens: int | None = None
    model: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    joint: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)
    pretrained: dict[str, Any] = field(default_factory=dict)
    time_budget: str | None = None
    format_version: int = FORMAT_VERSION

    @property
    def seconds(self) -> float | None:
        return None if self.time_budget is None else seconds_in(self.time_budget)

    def starts(self) -> dict[str, Start]:
        """How each of its models starts, by the model's name."""
        serves = model_directions(JointSettings(**self.joint)) if self.joint else {BOTH: []}
        return starts(self.data, self.model, self.pretrained, serves)

    def sums(self, stage: Stage) -> bool:
        return {**self.training, **stage.training}.get("update", "summed") == "summed"

    def check(self) -> None:
        """Refuse what would otherwise fail only once training had begun."""
        if (via := EvaluationSettings(**self.evaluation).via) and via not in self.data.languages:
            raise UserError(f"Cannot translate via {via}: there is no text in it.")
        if self.joint or any(stage.joint for stage in self.stages):
            self._check_joint()
        if self.data.dictionary and all(stage.answers != "lexicon" for stage in self.stages):
            raise UserError(
                "A dictionary guides the lexicon, and no stage of this plan uses one. Leave it out."
            )
        for start in self.starts().values():
            start.check()
        for stage in self.stages:
            if not stage.joint:
                Timetable(stage.objectives, self.sums(stage), stage.steps)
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


def load_recipe(
    path: Path | None, files: Mapping[str, Any], flags: Mapping[str, str], data_dir: Path | None = None
) -> Recipe:
    """The recipe at `path`, if any, overridden by the command line's `files` and other `flags`.

    Its relative paths start from `data_dir`, or else from its own folder.
    """
    return build_recipe(read_recipe(path), data_dir or (path.parent if path else Path()), files, flags)


def read_recipe(path: Path | None, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The YAML at `path`, over that of any recipe that it `extends`."""
    if path is None:
        return {}
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself.")
    if path.is_file() and path.stat().st_size > LONGEST_LINE * 10:
        raise UserError(f"{path} is too large to be a recipe. Name text files with --parallel and --mono.")
    raw = mapping(parse_yaml("\n".join(read_lines(path)), path), str(path))
    if convert(int, raw.get("format_version", FORMAT_VERSION), "format_version") > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer hf_runmt. Upgrade to open it.")
    if parent := convert(Path | None, raw.pop("extends", None), "extends"):
        return merged(read_recipe(path.parent / parent, (*extended_by, path.resolve())), raw)
    return raw


def merged(raw: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Sections are merged key by key. Anything else is replaced."""
    both = {
        key: {**raw[key], **new}
        for key, new in changes.items()
        if isinstance(new, dict) and isinstance(raw.get(key), dict)
    }
    return {**raw, **changes, **both}


def build_recipe(
    raw: Mapping[str, Any], base: Path, files: Mapping[str, Any], flags: Mapping[str, str]
) -> Recipe:
    raw = dict(raw)
    refuse_unknown(raw, [*field_types(Recipe), "compare", "extends"], "recipe key")
    data, model, training, joint, evaluation, pretrained = (
        mapping(raw.get(key), key)
        for key in ("data", "model", "training", "joint", "evaluation", "pretrained")
    )
    for key in FILE_KEYS:
        groups = data.get(key) or []
        groups = convert(
            list[dict[str, Path]], [groups] if isinstance(groups, dict) else groups, f"data.{key}"
        )
        groups = files.get(key) or [
            {name: located(file, base) for name, file in group.items()} for group in groups
        ]
        data[key] = [{name: located(file, Path()) for name, file in group.items()} for group in groups]
    stages = [mapping(stage, "A stage") for stage in convert(list, raw.get("stages") or [], "stages")]
    homes = [
        (raw, ["method", "round_tokens", "time_budget"]),
        (data, field_types(DataSettings)),
        (model, field_types(ModelSettings)),
        (training, _training_types()),
        (pretrained, field_types(PretrainedSettings)),
        (joint, field_types(JointSettings)),
        (evaluation, field_types(EvaluationSettings)),
    ]
    refuse_unknown(flags, [key for _, keys in homes for key in keys], "flag", "--")
    for key, value in flags.items():
        home = next(section for section, keys in homes if key in keys)
        home[key] = parse_yaml(value, f"--{key}") if value.startswith(("{", "[")) else value
        for stage in stages:  # A flag speaks for every stage.
            stage["training"] = {
                k: v for k, v in mapping(stage.get("training"), "training").items() if k != key
            }
    if stages and (guides := {"method", "round_tokens"} & set(flags)):
        raise UserError(
            f"--{min(guides)} guides the planner, and the recipe has its own stages. Edit those instead."
        )
    return Recipe(
        data=build(DataSettings, data, "data"),
        method=convert(Method | None, raw.get("method"), "method"),
        round_tokens=convert(pydantic.PositiveInt | None, raw.get("round_tokens"), "round_tokens"),
        model=typed(model, field_types(ModelSettings), "model"),
        training=_training(training, "training"),
        stages=[_stage(stage) for stage in stages],
        joint=typed(joint, field_types(JointSettings), "joint"),
        evaluation=typed(evaluation, field_types(EvaluationSettings), "evaluation"),
        pretrained=_pretrained(pretrained, Path() if "init" in flags else base),
        time_budget=None if raw.get("time_budget") is None else str(raw["time_budget"]),
    )


def _pretrained(raw: dict[str, Any], base: Path) -> dict[str, Any]:
    """Folders become absolute, and a run with separate models stands for both of them."""
    if isinstance(raw.get("init"), str):
        raw["init"] = [raw["init"]]
    values, names = typed(raw, field_types(PretrainedSettings), "pretrained"), []
    for name in values.get("init", ()):
        folder = (base / Path(name).expanduser()).absolute()
        parts = [entry["folder"] for entry in read_json(folder / DIRECTIONS, [{"folder": ""}])]
        names += [str(folder / part) for part in parts] if folder.is_dir() else [name]
    return values | ({"init": tuple(names)} if names else {})


def _stage(raw: dict[str, Any]) -> Stage:
    where = f"stage {raw.get('name', '')}".strip()
    objectives = [
        _objective(entry) for entry in convert(list, raw.pop("objectives", []), f"{where}: objectives")
    ]
    training = _training(mapping(raw.pop("training", None), f"{where}: training"), f"{where}: training")
    if "max_steps" in training:
        raise UserError(f"{where}: give its length as steps, not as training.max_steps.")
    return build(Stage, raw, where, objectives=objectives, training=training)


def _objective(entry: Any) -> Objective:
    raw = mapping(entry, "An objective")
    name = str(raw.pop("name", ""))
    refuse_unknown([name], OBJECTIVES, "objective")
    return build(OBJECTIVES[name], raw, f"objective {name}")


def _training_types() -> dict[str, Any]:
    return {f.name: f.type for f in dataclasses.fields(RunmtTrainingArguments) if f.init}


def _training(raw: Mapping[str, Any], where: str) -> dict[str, Any]:
    if refused := [key for key in raw if key in _REFUSED]:
        raise UserError(f"{refused[0]} cannot be set here: {_REFUSED[refused[0]]}.")
    values = typed(raw, _training_types(), where)
    if values.get("metric_for_best_model") not in (None, "score", "eval_score"):
        raise UserError(
            f"Unknown metric_for_best_model {values['metric_for_best_model']!r}. Runs choose by score."
        )
    return values


def to_plain(value: Any) -> Any:
    """A recipe, or part of one, as YAML's types. Defaults are spelt out, as later ones may differ."""
    if dataclasses.is_dataclass(value):
        named = {"name": value.name} if isinstance(value, Objective) else {}
        fields = sorted(dataclasses.fields(value), key=lambda field: bool(field.kw_only))
        return named | {field.name: to_plain(getattr(value, field.name)) for field in fields}
    if isinstance(value, dict):
        value = as_given(value) if any(isinstance(item, Table) for item in value.values()) else value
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
