"""Parsed documents become typed values here, with errors that name the key and the cure."""

import contextlib
import difflib
import functools
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from dra.base.errors import Invalid

T = TypeVar("T")

_type_info = functools.cache(inspect.type_info)

_MOST_LISTED = 50
_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "null": "nothing",
}


class Section(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """A part of a config file: `spare_gb` is written `spare-gb`, and other keys are refused."""


class Criteria(Section, frozen=True):
    """A `match`. Each key narrows it, so one that was left empty is refused and not skipped."""


class Parameters(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Parameters in an API object: `fs_type` is written `fsType`, and other keys are refused."""


def convert(data: object, kind: type[T], *, source: str) -> T:
    """Check `data` against `kind`.

    A field's type may be a class with `parse(value)`, or one that is built from text, such as
    `IPv4Network`. These, and `__post_init__`, refuse a value with Invalid or ValueError.
    A choice may be in any letter case. So may the key of a Section, where an empty value is
    the same as none, except in Criteria.
    """
    try:
        if not isinstance(kind, type) or not issubclass(kind, Section):
            with contextlib.suppress(msgspec.ValidationError):
                return msgspec.convert(data, kind, dec_hook=_build, strict=False)
        return msgspec.convert(_tidy(data, _types(kind), ""), kind, dec_hook=_build, strict=False)
    except msgspec.ValidationError as error:
        message, _, location = str(error).partition(" - at `")
        path = location.rpartition("$")[2].removesuffix("`")
        where = f"{source}: {path.removeprefix('.')}" if path else source
        raise Invalid(f"{where}: {_reword(message, _at(_types(kind), path))}") from error
    except Invalid as error:
        raise Invalid(f"{source}: {error}") from error


def unknown_key(key: object, known: Iterable[str]) -> str:
    return f"unknown key {str(key)[:64]!r}; {suggest(str(key), known)}"


def check_alternatives(section: Section) -> None:
    """One key of each list in `alternatives` must be set. The chart's schema reads those too."""
    for keys in getattr(section, "alternatives", ()):
        if not any(getattr(section, key.replace("-", "_")) for key in keys):
            raise ValueError(f"give {', or '.join(keys)}")


def suggest(word: str, known: Iterable[str]) -> str:
    """`did you mean ...?`, or else what is allowed."""
    by_lower_case = {name.lower(): name for name in known if name}
    if close := difflib.get_close_matches(word[:64].lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    names = sorted(by_lower_case.values())
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"expected one of: {', '.join(names[:_MOST_LISTED]) or '(none)'}{more}"


def _build(kind: Any, value: object) -> object:
    try:
        return kind.parse(value) if hasattr(kind, "parse") else kind(str(value))
    except Invalid as error:
        raise ValueError(str(error)) from error  # msgspec adds the path to this kind of error


def _tidy(data: object, kinds: list[inspect.Type], path: str) -> object:
    if not kinds:
        return data
    if isinstance(data, str):
        choices = _choices(kinds)
        alike = [choice for choice in choices if choice.lower() == data.lower()]
        return alike[0] if len(alike) == 1 else data
    if isinstance(data, list):
        inner = _elements(kinds)
        return [_tidy(item, inner, f"{path}[{number}]") for number, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    fields = {field.encode_name: field for field in _fields(kinds)}
    is_section, is_criteria = _is(kinds, Section), _is(kinds, Criteria)
    spellings = {name.lower(): name for name in fields} if is_section else {}
    tidied = {}
    for key, value in data.items():
        name = spellings.get(str(key).lower()) or key
        if name != key and (name in data or name in tidied):
            raise Invalid(f"the key {name!r} is given twice, once as {key!r}; keep one")
        field = fields.get(name)
        where = f"{path}.{str(name)[:64]}".removeprefix(".")
        if is_criteria and field and _is_empty(value):
            raise Invalid(
                f"{where}: is empty, which would fit anything; give it a value, or drop the key"
            )
        if not (is_section and field and value is None and not field.required):
            inner = _alternatives([field.type]) if field else _elements(kinds)
            tidied[name] = _tidy(value, inner, where)
    return tidied


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is(kinds: list[inspect.Type], base: type) -> bool:
    return any(issubclass(getattr(kind, "cls", object), base) for kind in kinds)


def _types(kind: Any) -> list[inspect.Type]:
    return _alternatives([_type_info(kind)])


def _reword(message: str, kinds: list[inspect.Type]) -> str:
    if match := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        return unknown_key(match[1], (field.encode_name for field in _fields(kinds)))
    if match := re.fullmatch(r"Object missing required field `(.*)`", message):
        return f"the key {match[1]!r} is missing"
    if match := re.fullmatch(r"Invalid enum value '?(.*?)'?", message, re.DOTALL):
        return f"{match[1][:64]!r} is not allowed; {suggest(match[1], _choices(kinds))}"
    if message.startswith("Expected `"):
        words = re.sub(r"`([a-z |]+)`", lambda names: _in_words(names[1]), message)
        return "e" + words[1:]
    return message


def _in_words(names: str) -> str:
    return " or ".join(
        _WORDS.get(name, name) for name in names.removesuffix(" | null").split(" | ")
    )


def _at(kinds: list[inspect.Type], path: str) -> list[inspect.Type]:
    """The types that may stand at a path such as `.nics[0].match`."""
    for key in re.findall(r"\[[^\[\]]*\]|[^.\[]+", path):
        if key.startswith("["):
            kinds = _elements(kinds)
        else:
            kinds = _alternatives(
                [field.type for field in _fields(kinds) if field.encode_name == key]
            )
    return kinds


def _elements(kinds: list[inspect.Type]) -> list[inspect.Type]:
    """The types of what is inside a list or a mapping."""
    inner = (getattr(kind, "item_type", getattr(kind, "value_type", None)) for kind in kinds)
    return _alternatives([kind for kind in inner if kind])


def _choices(kinds: list[inspect.Type]) -> list[str]:
    return [
        str(value)
        for kind in kinds
        for value in (
            [member.value for member in kind.cls]
            if isinstance(kind, inspect.EnumType)
            else getattr(kind, "values", ())
        )
    ]


def _alternatives(kinds: list[inspect.Type]) -> list[inspect.Type]:
    plain = (kind.type if isinstance(kind, inspect.Metadata) else kind for kind in kinds)
    return [member for kind in plain for member in getattr(kind, "types", [kind])]


def _fields(kinds: list[inspect.Type]) -> list[inspect.Field]:
    return [field for kind in kinds for field in getattr(kind, "fields", ())]
