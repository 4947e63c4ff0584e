"""Turns YAML and flags into typed dataclasses, and names whatever does not fit."""

import dataclasses
import difflib
import inspect
import math
import reprlib
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic
import yaml

from hf_runmt.model.errors import UserError

MOST_VALUES = 1_000_000  # in one YAML file, once its aliases are expanded


class Given[Settings](dict[str, Any]):
    """Those fields of a settings class that a user named, with their types checked. The rest are planned."""

    def over(self, planned: Settings) -> Settings:
        return dataclasses.replace(planned, **self)  # type: ignore[type-var]


def _expanded_size(node: Any, sizes: dict[int, float]) -> float:
    if id(node) not in sizes:
        sizes[id(node)] = math.inf  # which it stays, if it holds itself
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        parts = (part for child in children for part in (child if isinstance(child, tuple) else [child]))
        sizes[id(node)] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[id(node)]


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and reads `no` as text: it is Norwegian, and a value of `save_strategy`."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _expanded_size(node, {}) > MOST_VALUES:
            raise yaml.MarkedYAMLError(problem=f"its aliases expand to more than {MOST_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TRUTH = {"true": True, "false": False}
_Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: _TRUTH.get(node.value.lower(), node.value))


def parse_yaml(text: str, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{origin}{line}: {getattr(error, 'problem', None) or 'this is not YAML'}.") from None


def field_types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def mapping(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{where} must hold keys with values, as `key: value`.")
    return {str(key): item for key, item in (value or {}).items()}


def refuse_unknown(given: Iterable[str], known: Iterable[str], kind: str, prefix: str = "") -> None:
    known = list(known)
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            choices = f"Choose from: {', '.join(known)}." if len(known) < 30 else "See hf-runmt train --help."
            hint = f"Did you mean {prefix}{close[0]}?" if close else choices
            raise UserError(f"Unknown {kind} '{prefix}{key}'. {hint}")


def convert(kind: Any, value: Any, where: str) -> Any:
    """`value` as the type `kind`. `where` names its place in the recipe, for the message."""
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, mapping(value, where), where)
    options = typing.get_args(kind)
    if typing.get_origin(kind) is Given:
        return Given(typed(mapping(value, where), field_types(options[0]), where))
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


def typed(raw: Mapping[str, Any], types: Mapping[str, Any], where: str) -> dict[str, Any]:
    refuse_unknown(raw, types, f"{where} key")
    return {key: convert(types[key], value, f"{where}: {key}".lstrip(": ")) for key, value in raw.items()}


def build[Settings](kind: type[Settings], raw: Mapping[str, Any], where: str, **ready: Any) -> Settings:
    values = {**typed(raw, field_types(kind), where), **ready}
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.default is parameter.empty and name not in values:
            raise UserError(f"{where} needs the key {name!r}.")
    return kind(**values)
