"""The Network object. Its spec is an entry of the config's `networks`, in the API's spelling."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from cni import config
from cni.chain import Json
from dra.base import schema
from dra.base.errors import Invalid
from dra.kube.objects import Condition, Metadata, Object, Resource, Struct

DEFINITION = "network.drayard.io/definition"
"""The annotation, `NAMESPACE/NAME`, of a Network that serves a NetworkAttachmentDefinition."""
ACCEPTED, READY = "Accepted", "Ready"
MAX_SPEC_BYTES = 256 << 10


class Addresses(Struct, frozen=True):
    total: int
    used: int


class NotReady(Struct, frozen=True):
    reason: str
    count: int
    nodes: tuple[str, ...]
    """The first few by name."""


class Status(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    nodes: int | None = None
    """On how many it is ready."""
    ready_nodes: tuple[str, ...] = ()
    """The first few by name."""
    not_ready: tuple[NotReady, ...] = ()
    addresses: Addresses | None = None

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)


class NetworkObject(Object, frozen=True):
    spec: Json = {}
    """As it was written. `parse` checks it, so that a bad one can still be given a status."""
    status: Status = Status()

    @property
    def essence(self) -> "NetworkObject":
        """With only what `parse` reads."""
        metadata = self.metadata
        marks = {key: value for key, value in metadata.annotations.items() if key == DEFINITION}
        deleted = metadata.deletion_timestamp
        return NetworkObject(
            Metadata(metadata.name, annotations=marks, deletion_timestamp=deleted), self.spec
        )


NETWORKS = Resource("network.drayard.io/v1alpha1", "Network", "networks", NetworkObject)


class _FromObject(config.Network, frozen=True):
    """With what the object's metadata adds, for which the config file has no keys."""

    tenants: bool = False
    deleted: bool = False

    @property
    def of_tenant(self) -> bool:
        return self.tenants

    @property
    def terminating(self) -> bool:
        return self.deleted


def parse(network: NetworkObject) -> config.Network:
    """Raises Invalid, which names the key as the object spells it."""
    if len(msgspec.json.encode(network.spec)) > MAX_SPEC_BYTES:
        raise Invalid(f"spec: is larger than the limit of {MAX_SPEC_BYTES} bytes")
    if "name" in network.spec:
        raise Invalid("spec.name: a Network is named by metadata.name; drop the key")
    metadata = network.metadata
    entry = _respelt(network.spec, _entry_type(), _config_keys()) | {"name": metadata.name}
    try:
        parsed = schema.convert(entry, config.Network, source="spec")
    except Invalid as error:
        message = re.sub(r"[-a-z]+", lambda word: _api_keys().get(word[0], word[0]), str(error))
        raise Invalid(message) from error
    return _FromObject(
        **msgspec.structs.asdict(parsed),
        tenants=DEFINITION in metadata.annotations,
        deleted=metadata.deletion_timestamp is not None,
    )


def spec_of(entry: Json) -> Json:
    """The spec that says what this entry of the config's `networks` says."""
    rest = {key: value for key, value in entry.items() if key != "name"}
    return _respelt(rest, _entry_type(), _api_keys())


def _respelt(mapping: Json, kind: inspect.StructType, keys: dict[str, str]) -> Json:
    """Only the keys of sections change. Those of labels and of CNI config stay."""
    sections = {
        spelling: next(_sections(field.type), None)
        for field in kind.fields
        for spelling in (field.encode_name, _api_keys()[field.encode_name])
    }

    def inner(value: Any, section: inspect.StructType | None) -> Any:
        if section and isinstance(value, list | tuple):
            return [inner(item, section) for item in value]
        return _respelt(value, section, keys) if section and isinstance(value, dict) else value

    return {keys.get(key, key): inner(value, sections.get(key)) for key, value in mapping.items()}


def _sections(kind: inspect.Type) -> Iterator[inspect.StructType]:
    """The sections that a value of this type may be, or be a list of."""
    match kind:
        case inspect.StructType():
            yield kind
        case inspect.UnionType():
            for member in kind.types:
                yield from _sections(member)
        case inspect.CollectionType():
            yield from _sections(kind.item_type)
        case inspect.Metadata():
            yield from _sections(kind.type)


@cache
def _entry_type() -> inspect.StructType:
    return next(_sections(inspect.type_info(config.Network)))


@cache
def _api_keys() -> dict[str, str]:
    """By the config's spelling: `node-selector` gives `nodeSelector`."""
    keys, left = {}, [_entry_type()]
    while left:
        for field in left.pop().fields:
            key = field.encode_name
            keys[key] = re.sub(r"-(.)", lambda letter: letter[1].upper(), key)
            left += _sections(field.type)
    return keys


@cache
def _config_keys() -> dict[str, str]:
    return {api: key for key, api in _api_keys().items()}
