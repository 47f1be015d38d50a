"""A CEL selector's verdict on a device. Only the controller and the CLI import it."""

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from dra.kube import cel_library
from dra.kube.resources import Attribute, SliceDevice, other_spelling

_TEXT = r"""(?<!\\)(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_DOMAIN = re.compile(rf"{_TEXT}|\b(device\s*\.\s*(?:attributes|capacity))\s*\[([^][?]+)\]")
_MAP = r"""\bdevice\.(attributes|capacity)\[["']([-.\w]+)["']\]"""
_READ = re.compile(rf"{_MAP}\.\??(\w+)\b(?!\s*\()")
_TEST = re.compile(rf"""["'](\w+)["'] in {_MAP}(?!\s*[.[])""")
_PLAIN = re.compile(rf"{_TEXT}|\bdevice\.(?:driver|allowMultipleAllocations)\b")
_MOST_REMEMBERED = 4096


class Failure(Struct, frozen=True):
    """Neither true nor false."""

    message: str
    ours: bool = False
    """The scheduler may well have a verdict; it is this evaluator that has none."""


class Selector:
    def __init__(self, expression: str) -> None:
        self.expression = expression
        reads = _READ.findall(expression)
        reads += [(part, domain, name) for name, part, domain in _TEST.findall(expression)]
        self._reads = [(part, f"{domain}/{name}") for part, domain, name in dict.fromkeys(reads)]
        rest = _PLAIN.sub("", _TEST.sub("", _READ.sub("", expression)))
        # Where the text shows all that it reads, devices that agree on that share one verdict.
        self._transparent = not re.search(r"\bdevice\b", rest)
        self._verdicts: dict[tuple[object, ...], bool | Failure] = {}
        self._program = _compile(expression)

    @property
    def syntax_error(self) -> str:
        """Any other failure to compile may be for want of a function that Kubernetes has."""
        message = self._program.message if isinstance(self._program, Failure) else ""
        return message if message.startswith("Syntax error") else ""

    def verdict(self, driver: str, device: SliceDevice) -> bool | Failure:
        if not self._transparent:
            return self._run(driver, device)
        values = [read(driver, device, part, name) for part, name in self._reads]
        key = (driver, device.allow_multiple_allocations, *values)
        if (verdict := self._verdicts.get(key)) is None:
            if len(self._verdicts) > _MOST_REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._run(driver, device)
        return verdict

    def _run(self, driver: str, device: SliceDevice) -> bool | Failure:
        if isinstance(self._program, Failure):
            return self._program
        result = self._program.eval(data={"device": _variable(driver, device)})
        value = result.value()
        if isinstance(value, bool):
            return value
        if result.type().name() != "ERROR":
            return Failure("its result is neither true nor false")
        if missing := re.search(r'Key not found in map : "(.*)"', value):
            # Kubernetes gives an empty map for any domain, which `_compile` mimics only in part.
            return Failure(f"it has no {missing[1]!r}", ours="." in missing[1])
        text = re.sub(r"^[A-Z_]+: ", "", value)
        return Failure(text.replace("No matching overloads found :", "the types do not suit"))


@lru_cache(maxsize=512)
def selector(expression: str) -> Selector:
    return Selector(expression)


def _compile(expression: str) -> Any:
    def with_default(match: re.Match[str]) -> str:
        return f"dyn({match[1]}[?{match[2]}].orValue({{}}))" if match[1] else match[0]

    try:
        return cel_library.environment().compile(_DOMAIN.sub(with_default, expression))
    except RuntimeError as error:
        message = str(error)
    except UnicodeDecodeError as error:  # the library's message quotes half of a character
        message = error.object.decode(errors="replace")
    cause = re.sub(r"^.*?<input>:\d+:\d+: | \(in container.*", "", message.split("\n")[0])
    return Failure(cause, ours=True)


def read(driver: str, device: SliceDevice, part: str, name: str) -> object:
    """An attribute or a capacity's value, by either spelling of its name."""
    alias = other_spelling(name, driver)
    if part == "attributes":
        return device.attributes.get(name) or device.attributes.get(alias)
    capacity = device.capacity.get(name) or device.capacity.get(alias)
    return capacity and capacity.value


def _value(attribute: Attribute) -> object:
    if attribute.version:
        return cel_library.to_version(attribute.version)
    if attribute.value is not None:
        return attribute.value
    versions = map(cel_library.to_version, attribute.versions)
    return [*attribute.strings, *attribute.ints, *attribute.bools, *versions]


def _variable(driver: str, device: SliceDevice) -> dict[str, object]:
    def by_domain(values: dict[str, object]) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {}
        for name, value in values.items():
            domain, _, short = name.rpartition("/")
            domains.setdefault(domain or driver, {})[short] = value
        return domains

    attributes: dict[str, object] = {
        name: _value(attribute) for name, attribute in device.attributes.items()
    }
    capacity: dict[str, object] = {
        name: cel_library.to_quantity(amount.value) for name, amount in device.capacity.items()
    }
    return {
        "driver": driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        "attributes": by_domain(attributes),
        "capacity": by_domain(capacity),
    }
