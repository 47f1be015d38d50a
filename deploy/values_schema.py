"""Writes the config files' part of the chart's values.schema.json from their types: `make schema`.

The schema has the keys, types and bounds, as leniently as `dra.base.schema.convert` reads them.
Amounts, addresses and the rules that span several keys are left to the programs.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import inspect

from agent import config as agent_config
from agent.registry import DRIVERS
from dra.base.schema import Criteria, Section
from drayard.controller import config as controller_config
from drayard.controller import registry

PATH = Path(__file__).parent / "chart/values.schema.json"

Schema = dict[str, Any]

_GENERATED = "generated."
_WIDTH = 100
_QUOTED_NUMBER = "[-+]?[0-9][-+.0-9e]*|[-+]?inf(inity)?|nan"
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _Definitions:
    def __init__(self) -> None:
        self.by_name: dict[str, Schema] = {}

    def add_file(self, name: str, keys: Mapping[str, Schema], version: int) -> None:
        versions = {"enum": [version, str(version)]}
        self.by_name[_GENERATED + name] = _any_case({"version": versions, **keys}, required=())

    def keys(self, section: inspect.Type) -> dict[str, Schema]:
        assert isinstance(section, inspect.StructType)
        assert issubclass(section.cls, Section), f"{section.cls} must be a Section"
        if issubclass(section.cls, Criteria):
            filled = {"type": "string", "pattern": r"\S"}
            return {field.encode_name: filled for field in section.fields}
        return {
            field.encode_name: self.value(field.type, optional=not field.required)
            for field in section.fields
        }

    def value(self, kind: inspect.Type, *, optional: bool = False) -> Schema:
        """A union's members differ in their JSON type, so one flat schema can hold them all."""
        kind = kind.type if isinstance(kind, inspect.Metadata) else kind
        if isinstance(kind, inspect.AnyType):
            return {}
        members = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
        parts = [self._member(member) for member in members]
        types = [name for part in parts for name in part["type"]]
        schema = {key: value for part in parts for key, value in part.items()}
        schema["type"] = list(dict.fromkeys([*types, *(["null"] if optional else [])]))
        texts = [part.get("pattern") for part in parts if "string" in part["type"]]
        if not texts or None in texts:
            schema.pop("pattern", None)
        else:
            schema["pattern"] = f"(?i)^({'|'.join(texts)})$"
        return schema

    def _member(self, kind: inspect.Type) -> Schema:
        match kind:
            case inspect.Metadata():
                return self._member(kind.type)
            case inspect.NoneType():
                return {"type": ["null", "string"], "pattern": "null"}
            case inspect.StrType():
                return {"type": ["string"]}
            case inspect.BoolType():
                truth = {"pattern": "true|false|-?0|1", "minimum": 0, "maximum": 1}
                return {"type": ["boolean", "integer", "string"], **truth}
            case inspect.IntType() | inspect.FloatType():
                number = "integer" if isinstance(kind, inspect.IntType) else "number"
                bounds = {word: getattr(kind, name) for name, word in _BOUNDS.items()}
                given = {word: bound for word, bound in bounds.items() if bound is not None}
                return {"type": [number, "string"], "pattern": _QUOTED_NUMBER, **given}
            case inspect.LiteralType() if all(isinstance(value, str) for value in kind.values):
                return {"type": ["string"], "pattern": "|".join(map(_plain, kind.values))}
            case inspect.CustomType():
                return {"type": ["string", "number"]}
        return self._container(kind)

    def _container(self, kind: inspect.Type) -> Schema:
        match kind:
            case inspect.CollectionType():
                return {"type": ["array"], "items": self.value(kind.item_type)}
            case inspect.DictType():
                return {"type": ["object"], "additionalProperties": self.value(kind.value_type)}
            case inspect.StructType():
                name = f"{_GENERATED}{kind.cls.__module__}.{kind.cls.__name__}"
                required = [[field.encode_name] for field in kind.fields if field.required]
                required += getattr(kind.cls, "alternatives", [])
                self.by_name[name] = _any_case(self.keys(kind), required=required)
                return {"type": ["object"], "allOf": [{"$ref": f"#/definitions/{name}"}]}
        raise TypeError(f"there is no schema for {kind}; add one to {__file__}")


def _any_case(keys: Mapping[str, Schema], *, required: Iterable[Sequence[str]]) -> Schema:
    """One key of each entry of `required` must be there. Helm's patterns are Go's, with `(?i)`."""
    patterns = {key: f"(?i)^{_plain(key)}$" for key in keys}
    needs = [
        {
            "if": {"propertyNames": {"not": {"pattern": "|".join(patterns[key] for key in some)}}},
            "then": {"required": [some[0]]},
        }
        for some in required
    ]
    properties = {patterns[key]: schema for key, schema in keys.items()}
    schema = {"additionalProperties": False, "patternProperties": properties}
    return schema | ({"allOf": needs} if needs else {})


def _plain(text: str) -> str:
    return re.escape(text).replace(r"\-", "-")


def _spelt(value: object, indent: str = "", taken: int = 0) -> str:
    """JSON in which whatever fits stays on one line."""
    line, inner = json.dumps(value), indent + "  "
    if len(indent) + taken + len(line) < _WIDTH or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        items = (inner + _spelt(item, inner) for item in value)
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    labelled = ((f"{json.dumps(key)}: ", item) for key, item in value.items())
    items = (inner + label + _spelt(item, inner, len(label)) for label, item in labelled)
    return "{\n" + ",\n".join(items) + f"\n{indent}}}"


def fresh() -> str:
    """The file as it should be. All but the definitions named `generated.*` is kept."""
    definitions = _Definitions()
    agent: dict[str, Schema] = {}
    for section in agent_config.SECTIONS.values():
        agent |= definitions.keys(inspect.type_info(section))
    definitions.add_file("agent", agent, agent_config.VERSION)
    controller = {
        name: definitions.value(inspect.type_info(feature.config_type), optional=True)
        for name, feature in registry.choose(None, DRIVERS).items()
    }
    definitions.add_file("controller", controller, controller_config.VERSION)

    schema = json.loads(PATH.read_text())
    kept = {
        name: definition
        for name, definition in schema["definitions"].items()
        if not name.startswith(_GENERATED)
    }
    schema["definitions"] = kept | dict(sorted(definitions.by_name.items()))
    return _spelt(schema) + "\n"


if __name__ == "__main__":
    PATH.write_text(fresh())
