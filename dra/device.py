"""What a driver finds on its node. `dra.slices` turns this into what the API server accepts."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from msgspec import Struct


class Version(Struct, frozen=True):
    """An attribute that selectors compare as a version. It need not be strict semver."""

    text: str


Value = str | int | bool | Version | None
"""An attribute's value. None stands for unknown, and is not published."""


class Topology(Struct, frozen=True):
    pci_address: str | None = None
    pcie_root: str | None = None
    numa_node: int | None = None
    rail: int | None = None


def common_topology(parts: Sequence[Topology]) -> Topology:
    """A whole, such as a bond or a volume group, is where its parts agree that they are."""
    values = {
        field: {getattr(part, field) for part in parts} for field in Topology.__struct_fields__
    }
    return Topology(**{field: seen.pop() for field, seen in values.items() if len(seen) == 1})


class Capacity(Struct, frozen=True):
    """An amount that a device has. The last four fields matter on a shared device only."""

    value: int
    binary: bool = False
    """Written in Ki, Mi and Gi."""
    default: int | None = None
    """What a claim that names no amount takes; all of it if unset."""
    minimum: int = 1
    step: int | None = None
    maximum: int | None = None
    """The most that one request may take."""


class Device(Struct, frozen=True):
    name: str
    """A DNS label, made from what does not move: see `device_name`."""
    type: str
    label: str = ""
    """What people call it, such as `eth1`."""
    attributes: Mapping[str, Value] = {}
    """The most wanted first, since a slice has room for only so many."""
    capacity: Mapping[str, Capacity] = {}
    shared: bool = False
    topology: Topology = Topology()
    unhealthy: str = ""
    """Why it must not be handed out now."""
    aliases: frozenset[str] = frozenset()
    """What a device plugin may call it or a part of it: ids, and domains such as `example.com/`."""
    dependents: tuple[tuple[str, str], ...] = ()
    """This driver's devices that live on it, by type and name. Its cordon covers them too."""
    cordoned: str = ""
    """The kit sets it, to words such as `cordoned (fan failed)`."""


class Withheld(Struct, frozen=True):
    """Something that was found, or configured, and is not offered."""

    label: str
    type: str
    reason: str
    topology: Topology = Topology()
    status: str = "withheld"
    """What `inspect` calls it, such as `planned` for what is yet to be made."""


class Inventory(Struct, frozen=True, dict=True):
    devices: tuple[Device, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    notes: tuple[str, ...] = ()
    """What could not be read, and why."""
    annotations: Mapping[str, str] | None = None
    """All of this driver's annotations on the Node. With None they are left as they are."""

    def find(self, type: str, name: str) -> Device | None:
        return self._index.get((type, name))

    @cached_property
    def _index(self) -> dict[tuple[str, str], Device]:
        return {(device.type, device.name): device for device in self.devices}


@lru_cache(maxsize=1024)
def device_name(text: str) -> str:
    """`text` if it is a DNS label; otherwise a label like it that no other text gets."""
    label = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        return text
    return f"{label[:54].rstrip('-')}-{digest(text)}".lstrip("-")


def pci_name(address: str) -> str:
    """`0000:41:00.0` is `pci-0000-41-00-0`."""
    return device_name("pci-" + re.sub(r"[:.]", "-", address.lower()))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
