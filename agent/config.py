"""The agent's config file, whose top-level keys are shared out among the drivers."""

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from msgspec.structs import fields

from agent.registry import DRIVERS
from dra.base import documents, schema
from dra.base.errors import Invalid

VERSION = 1
OWN = "agent"
"""Stands for a driver's name, for the part that is no driver's."""

Config = Mapping[str, schema.Section]
"""By the driver's full name. It has every driver's part, so that one file serves all nodes."""


class Metrics(schema.Section, frozen=True):
    holders: bool = False
    """Serve `drayard_device_holder`, which names the pods that hold each device. Whoever reaches
    the agent's port can then read their names."""


class AgentConfig(schema.Section, frozen=True):
    metrics: Metrics = Metrics()
    """What `/metrics` has beside the usual."""


SECTIONS: Mapping[str, type[schema.Section]] = {
    **{driver.name: driver.config_type for driver in DRIVERS.values()},
    OWN: AgentConfig,
}


def load(path: Path | None) -> Config:
    """A pod with the host's /dev may lack /dev/stdin, so that name is never opened."""
    if path in (Path("-"), Path("/dev/stdin")):
        return parse(documents.parse(_standard_input(), source="stdin"), "stdin")
    source = str(path or "the config")
    return parse(documents.parse(documents.read(path), source=source) if path else None, source)


@cache
def _standard_input() -> bytes:
    """It can be read once, and `doctor` loads the config for each of several checks."""
    return sys.stdin.buffer.read(documents.MAX_BYTES + 1) if sys.stdin else b""


def parse(document: object, source: str) -> Config:
    if document is None:
        document = {}
    if not isinstance(document, dict):
        raise Invalid(f"{source}: expected a mapping with keys such as nics and device-classes")
    owners = {
        field.encode_name: owner for owner, section in SECTIONS.items() for field in fields(section)
    }
    parts: dict[str, dict[str, object]] = {owner: {} for owner in SECTIONS}
    for key, value in document.items():
        name = str(key).lower()
        if name == "version":
            if str(value) != str(VERSION):
                raise Invalid(
                    f"{source}: version: this agent reads version {VERSION}, not {value}; "
                    f"write `version: {VERSION}`, or upgrade Drayard"
                )
        elif name not in owners:
            raise Invalid(f"{source}: {schema.unknown_key(key, [*owners, 'version'])}")
        else:
            parts[owners[name]][key] = value
    return {
        owner: schema.convert(parts[owner], section, source=source)
        for owner, section in SECTIONS.items()
    }
