"""The keys of the two config files, from their types and the docstring under each field."""

import ast
import itertools
from collections.abc import Iterator
from inspect import getsource

import msgspec
from msgspec import inspect

from agent import config as agent_config
from agent.registry import DRIVERS
from docs.generator.markdown import literal, table
from dra.base.schema import Section
from drayard.addons.idle.duration import Duration, format_duration
from drayard.addons.idle.promql import Query
from drayard.controller import config as controller_config
from drayard.controller import registry

_HEADER = ("Key", "Type", "Default", "Meaning")
_PLAIN = {
    inspect.StrType: "text",
    inspect.BoolType: "boolean",
    inspect.DictType: "mapping",
    inspect.StructType: "mapping",
    inspect.AnyType: "mapping or text",
}
_CUSTOM = {
    "BitsPerSecond": "quantity",
    "BytesPerSecond": "quantity",
    "Quantity": "quantity",
    "Duration": "duration",
    "Query": "text",
    "ActivityQuery": "text",
}


def blocks() -> Iterator[str]:
    yield "# Config keys"
    yield (
        "[Configuration](../guides/configuration.md) says how the two files are read and changed. "
        "`nics[].match` means the key `match` in each entry of the list `nics`."
    )
    yield "## The agent's file"
    yield f"It is the chart's value `config`. {_version(agent_config.VERSION)}"
    for name, driver in DRIVERS.items():
        yield from section_blocks(f"The {name} driver", driver.config_type, prefix="")
    yield from section_blocks("The agent itself", agent_config.AgentConfig, prefix="")
    yield "## The controller's file"
    yield f"It is the chart's value `controller.config`. {_version(controller_config.VERSION)}"
    for name, feature in registry.choose(None, DRIVERS).items():
        yield from section_blocks(f"The {name} feature", feature.config_type, prefix=f"{name}.")


def _version(number: int) -> str:
    return f"The optional key `version` is the file's format, which is `{number}`."


def section_blocks(title: str, section: type[Section], prefix: str) -> Iterator[str]:
    keys = list(_keys(inspect.type_info(section), prefix))
    if not keys:
        return
    yield f"### {title}"
    rows = (
        (f"`{path}`", _type(field.type), _default(field), meaning) for path, field, meaning in keys
    )
    yield table(_HEADER, rows)
    for path, field, _ in keys:
        if isinstance(field.default, Query):
            yield f"The default of `{path}`:\n\n```\n{field.default.template.strip()}\n```"


def _keys(kind: inspect.Type, prefix: str) -> Iterator[tuple[str, inspect.Field, str]]:
    match kind:
        case inspect.UnionType():
            for member in kind.types:
                yield from _keys(member, prefix)
        case inspect.CollectionType():
            yield from _keys(kind.item_type, prefix.removesuffix(".") + "[].")
        case inspect.StructType():
            meanings = _docstrings(kind.cls)
            for field in kind.fields:
                path = prefix + field.encode_name
                if field.name not in meanings:
                    raise LookupError(f"the key {path} needs a docstring, in {kind.cls.__module__}")
                yield path, field, meanings[field.name]
                yield from _keys(field.type, f"{path}.")


def _docstrings(section: type) -> dict[str, str]:
    """By field. Python does not keep an attribute's docstring, so it is read from the source."""
    found = {}
    for base in reversed(section.__mro__[: section.__mro__.index(Section)]):
        for pair in itertools.pairwise(ast.parse(getsource(base)).body[0].body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


def _type(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType():
            members = (member for member in kind.types if not isinstance(member, inspect.NoneType))
            return " or ".join(map(_type, members))
        case inspect.LiteralType():
            return " or ".join(literal(value) for value in kind.values if value)
        case inspect.CollectionType():
            return "list"
        case inspect.IntType() | inspect.FloatType():
            noun = "integer" if isinstance(kind, inspect.IntType) else "number"
            bounds = {"from": kind.ge, "above": kind.gt, "up to": kind.le, "below": kind.lt}
            said = [f"{word} {bound:,.12g}" for word, bound in bounds.items() if bound is not None]
            return " ".join([noun, *said])
        case inspect.CustomType():
            return _CUSTOM[kind.cls.__name__]
    return _PLAIN[type(kind)]


def _default(field: inspect.Field) -> str:
    value = field.default
    if field.required:
        return "required"
    if value is msgspec.NODEFAULT or isinstance(value, Section):
        return ""
    if isinstance(value, Duration):
        return literal(format_duration(value.seconds))
    if isinstance(value, Query):
        return "see below"
    return literal(msgspec.to_builtins(value)) if value or isinstance(value, int) else ""
