"""Turns a YAML file and the command line into a `Recipe`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hf_runmt.backbones.settings import ModelSettings
from hf_runmt.backbones.start import PretrainedSettings
from hf_runmt.config.recipe import Recipe
from hf_runmt.config.values import build, convert, field_types, mapping, parse_yaml, refuse_unknown, typed
from hf_runmt.data.settings import DataSettings
from hf_runmt.evaluation.assessment import EvaluationSettings
from hf_runmt.files import read_json
from hf_runmt.formats import DIRECTIONS, FILE_KEYS, RECIPE
from hf_runmt.model.errors import UserError
from hf_runmt.objectives import OBJECTIVES, Objective
from hf_runmt.text.reading import LONGEST_LINE, read_lines
from hf_runmt.text.sources import located
from hf_runmt.training.arguments import Arguments, RunmtTrainingArguments
from hf_runmt.training.joint.stage import JointSettings  # which registers its kind of stage
from hf_runmt.training.stages import STAGES, Stage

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
_SECTIONS = {  # A flag belongs to the first that has a field of its name.
    "data": DataSettings,
    "model": ModelSettings,
    "training": RunmtTrainingArguments,
    "pretrained": PretrainedSettings,
    "joint": JointSettings,
    "evaluation": EvaluationSettings,
}
Raw = Mapping[str, Any]  # as YAML gives it


@dataclass(frozen=True)
class RecipeSource:
    """A recipe as typed: its YAML, whose paths start from `base`, and the `files` and `flags` over it."""

    raw: Raw
    base: Path = Path()
    files: Raw = field(default_factory=dict)
    flags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path | None, files: Raw, flags: Raw, data_dir: Path | None = None) -> Self:
        return cls(_read(path) if path else {}, data_dir or (path.parent if path else Path()), files, flags)

    def changed(self, changes: Raw) -> Self:
        """With `changes` merged in, which the command line does not override."""
        keys = {key for name, part in changes.items() for key in (part if isinstance(part, dict) else [name])}
        files, flags = ({k: each[k] for k in each if k not in keys} for each in (self.files, self.flags))
        return type(self)(merged(self.raw, changes), self.base, files, flags)

    def recipe(self) -> Recipe:
        refuse_unknown(self.raw, [*field_types(Recipe), "compare", "extends"], "recipe key")
        raw = {key: value for key, value in self.raw.items() if key in field_types(Recipe)}
        raw |= {name: mapping(raw.get(name), name) for name in _SECTIONS}
        homes = dict.fromkeys(["method", "round_tokens", "time_budget"], raw)
        for name, kind in _SECTIONS.items():
            homes = {each.name: raw[name] for each in dataclasses.fields(kind) if each.init} | homes
        refuse_unknown(self.flags, homes, "flag", "--")
        for key, value in self.flags.items():
            homes[key][key] = parse_yaml(value, f"--{key}") if value.startswith(("{", "[")) else value
        raw["data"] |= {key: self._files(key, raw["data"].get(key) or []) for key in FILE_KEYS}
        raw["pretrained"]["init"] = self._bases(raw["pretrained"].get("init", ()))
        raw["time_budget"] = None if raw.get("time_budget") is None else str(raw["time_budget"])
        stages = list(map(self._stage, convert(list, raw.pop("stages", None) or [], "stages")))
        if stages and (guides := {"method", "round_tokens"} & set(self.flags)):
            raise UserError(f"--{min(guides)} guides the planner, and the recipe has its own stages.")
        return build(Recipe, raw, "", stages=stages, training=_arguments(raw.pop("training"), "training"))

    def _files(self, key: str, groups: Any) -> list[dict[str, Path]]:
        groups = convert(list[dict[str, Path]], [groups] if type(groups) is dict else groups, f"data.{key}")
        groups, base = (self.files[key], Path()) if self.files.get(key) else (groups, self.base)
        return [{name: located(file, base) for name, file in group.items()} for group in groups]

    def _bases(self, init: Any) -> list[str]:
        """Folders become absolute, and a run with separate models stands for both of them."""
        names, base = [], Path() if "init" in self.flags else self.base
        for name in convert(list[str], [init] if isinstance(init, str) else init, "pretrained: init"):
            folder = (base / Path(name).expanduser()).absolute()
            parts = [entry["folder"] for entry in read_json(folder / DIRECTIONS, [{"folder": ""}])]
            names += [str(folder / part) for part in parts] if folder.is_dir() else [name]
        return names

    def _stage(self, entry: Any) -> Stage:
        raw = mapping(entry, "A stage")
        where = f"stage {raw.get('name', '')}".strip()
        kinds = [STAGES[kind] for kind in STAGES if convert(bool, raw.pop(kind, False), f"{where}: {kind}")]
        objectives = list(map(_objective, convert(list, raw.pop("objectives", []), f"{where}: objectives")))
        training = _arguments(mapping(raw.pop("training", None), f"{where}: training"), f"{where}: training")
        training = {key: training[key] for key in training if key not in self.flags}  # A flag speaks for all.
        if "max_steps" in training:
            raise UserError(f"{where}: give its length as steps, not as training.max_steps.")
        refuse_unknown(raw, field_types(kinds[0] if kinds else Stage).keys() - {"settings"}, f"{where} key")
        return build(kinds[0] if kinds else Stage, raw, where, objectives=objectives, training=training)


def _read(path: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The YAML at `path`, over that of any recipe that it `extends`."""
    if path.resolve() in extended_by:
        raise UserError(f"{path} extends itself.")
    if path.is_file() and path.stat().st_size > LONGEST_LINE * 10:
        raise UserError(f"{path} is too large to be a recipe. Name text files with --parallel and --mono.")
    raw = RECIPE.upgraded(mapping(parse_yaml("\n".join(read_lines(path)), path), str(path)), path)
    if parent := convert(Path | None, raw.pop("extends", None), "extends"):
        return merged(_read(path.parent / parent, (*extended_by, path.resolve())), raw)
    return raw


def merged(raw: Raw, changes: Raw) -> dict[str, Any]:
    """`raw` with `changes`. Sections are merged key by key, and anything else is replaced."""
    sections = [key for key in changes if isinstance(changes[key], dict) and isinstance(raw.get(key), dict)]
    return {**raw, **changes, **{key: raw[key] | changes[key] for key in sections}}


def _objective(entry: Any) -> Objective:
    raw = mapping(entry, "An objective")
    name = str(raw.pop("name", ""))
    refuse_unknown([name], OBJECTIVES, "objective")
    return build(OBJECTIVES[name], raw, f"objective {name}")


def _arguments(raw: Raw, where: str) -> Arguments:
    if refused := [key for key in raw if key in _REFUSED]:
        raise UserError(f"{refused[0]} cannot be set here: {_REFUSED[refused[0]]}.")
    values = typed(raw, {f.name: f.type for f in dataclasses.fields(RunmtTrainingArguments) if f.init}, where)
    if (metric := values.get("metric_for_best_model")) not in (None, "score", "eval_score"):
        raise UserError(f"Unknown metric_for_best_model {metric!r}. Runs choose by score.")
    return values
