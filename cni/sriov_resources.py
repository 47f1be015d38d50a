"""The SR-IOV device plugin's own config, which says what functions a resource name stands for."""

import re
from collections.abc import Iterable, Set
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

from dra.base import documents, schema
from dra.base.errors import Invalid
from dra.device import digest
from dra.host.pci import VFIO_DRIVER
from dra.kube import syntax

MAX_RESOURCES = 256
_SOURCE = "config"
_NUMBERS = re.compile(r"\d{1,5}(-\d{1,5})?(,\d{1,5}(-\d{1,5})?)*", re.ASCII)
_UIO_DRIVERS = frozenset({"igb_uio", "uio_pci_generic"})


class Function(NamedTuple):
    """What selectors can test of a virtual function."""

    pci_address: str
    vendor: str
    device: str
    driver: str
    link_type: str
    rdma: bool
    number: int
    pf_name: str
    pf_address: str


class Selector(schema.Parameters, frozen=True):
    """A function must fit each key that is given, and one entry of that key."""

    vendors: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    pci_addresses: tuple[str, ...] = ()
    pf_names: tuple[str, ...] = ()
    root_devices: tuple[str, ...] = ()
    link_types: tuple[str, ...] = ()
    is_rdma: bool = False
    # A resource that uses one of the rest is not served.
    acpi_indexes: tuple[str, ...] = ()
    ddp_profiles: tuple[str, ...] = ()
    p_keys: tuple[str, ...] = ()
    aux_types: tuple[str, ...] = ()
    vdpa_type: str = ""
    need_vhost_net: bool = False

    def __post_init__(self) -> None:
        for entry in (*self.pf_names, *self.root_devices):
            if "#" in entry and not _NUMBERS.fullmatch(entry.partition("#")[2]):
                raise ValueError(f"{entry[:64]!r}: write the functions' numbers as in eth1#0,2-5")

    def selects(self, function: Function) -> bool:
        plain = (
            (self.vendors, function.vendor),
            (self.devices, function.device),
            (self.drivers, function.driver),
            (self.pci_addresses, function.pci_address),
            (self.link_types, function.link_type),
        )
        return (
            all(value.lower() in map(str.lower, wanted) for wanted, value in plain if wanted)
            and _lists(self.pf_names, function.pf_name, function.number)
            and _lists(self.root_devices, function.pf_address, function.number)
            and (function.rdma or not self.is_rdma)
        )

    @property
    def unsupported(self) -> list[str]:
        keys = {
            "acpiIndexes": self.acpi_indexes,
            "ddpProfiles": self.ddp_profiles,
            "pKeys": self.p_keys,
            "auxTypes": self.aux_types,
            "vdpaType": self.vdpa_type,
            "needVhostNet": self.need_vhost_net,
        }
        return [key for key, value in keys.items() if value]


class _Entry(schema.Parameters, frozen=True):
    resource_name: str
    resource_prefix: str = ""
    device_type: str = "netDevice"
    selectors: Selector | list[Selector] = []
    exclude_topology: bool = False
    """A hint for the kubelet's topology manager, which does not see DRA devices."""
    additional_info: dict[str, Any] = {}


class _File(schema.Parameters, frozen=True):
    resource_list: tuple[_Entry, ...]


class Resource(Struct, frozen=True):
    name: str
    """With its prefix, as in `intel.com/sriov_net`."""
    selectors: tuple[Selector, ...]
    obstacle: str
    """Why Drayard cannot stand in for the device plugin; empty where it can."""

    def without_vfio(self) -> "Resource":
        """As it is on nodes whose rules allow no vfio."""
        if self.obstacle or not _has_only(self.selectors, {VFIO_DRIVER, *_UIO_DRIVERS}):
            return self
        obstacle = f"its functions are bound to {VFIO_DRIVER}, and no rule has `vfio: true`"
        return Resource(self.name, self.selectors, obstacle)


class DevicePlugin(schema.Section, frozen=True, dict=True):
    config: Any
    """The device plugin's `config.json`, as text or as a mapping, with 256 resources at most."""
    resource_prefix: str = "intel.com"
    """Its flag `--resource-prefix`, for resources that name no prefix of their own."""

    def __post_init__(self) -> None:
        _ = self.resources

    @cached_property
    def resources(self) -> dict[str, Resource]:
        """By name, in the file's order."""
        whole = self.config
        if isinstance(whole, str):
            whole = documents.parse(whole.encode(errors="replace"), source=_SOURCE)
        entries = schema.convert(_as_go_reads(whole), _File, source=_SOURCE).resource_list
        if len(entries) > MAX_RESOURCES:
            raise Invalid(f"{_SOURCE}: has more than the limit of {MAX_RESOURCES} resources")
        found: dict[str, Resource] = {}
        for entry in entries:
            resource = _resource(entry, entry.resource_prefix or self.resource_prefix)
            if found.setdefault(resource.name, resource) is not resource:
                raise Invalid(f"{_SOURCE}: two resources are named {resource.name}; rename one")
        return found

    def resource_of(self, function: Function) -> Resource | None:
        """A function belongs to the first resource that selects it."""
        for resource in self.resources.values():
            if any(selector.selects(function) for selector in resource.selectors):
                return resource
        return None


def capacity_name(resource: str) -> str:
    """The capacity of an SR-IOV device that counts this resource's functions. A request takes 1.

    It is the resource's own name wherever the API allows a capacity such a name.
    """
    prefix, _, name = resource.partition("/")
    if len(prefix) <= 63 and re.fullmatch(r"[A-Za-z_]\w{0,31}", name, re.ASCII):
        return resource
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)[:22]
    return f"resources.drayard.io/_{stem}_{digest(resource)}"


def _resource(entry: _Entry, prefix: str) -> Resource:
    name = f"{prefix}/{entry.resource_name}"
    if syntax.subdomain(prefix) or not re.fullmatch(r"[-\w]{1,63}", entry.resource_name, re.ASCII):
        raise Invalid(f"{_SOURCE}: {name[:64]!r} is not a resource's name, as intel.com/net_a is")
    selectors = entry.selectors if isinstance(entry.selectors, list) else [entry.selectors]
    if not selectors:
        raise Invalid(f"{_SOURCE}: the resource {name} has no selectors; give it some")
    keys = [key for selector in selectors for key in selector.unsupported]
    keys += ["additionalInfo"] if entry.additional_info else []
    if entry.device_type not in ("", "netDevice"):
        return Resource(name, (), f"its deviceType is {entry.device_type[:32]}, and not netDevice")
    obstacle = f"it uses {keys[0]}, which is not supported" if keys else ""
    if _has_only(selectors, _UIO_DRIVERS):
        obstacle = "its functions are bound to a UIO driver, which no IOMMU confines"
    return Resource(name, tuple(selectors), obstacle)


def _has_only(selectors: Iterable[Selector], drivers: Set[str]) -> bool:
    return all(selector.drivers and set(selector.drivers) <= drivers for selector in selectors)


def _lists(entries: Iterable[str], pf: str, number: int) -> bool:
    """Entries are such as `eth1` and `eth1#0,2-5`. Only the first that names the PF counts."""
    for entry in entries:
        name, _, numbers = entry.partition("#")
        if name.lower() == pf.lower():
            runs = (run.split("-") for run in numbers.split(","))
            return not numbers or any(int(run[0]) <= number <= int(run[-1]) for run in runs)
    return not entries


_SPELLINGS = {
    key.lower(): key for kind in (_File, _Entry, Selector) for key in kind.__struct_encode_fields__
}


def _as_go_reads(value: object) -> object:
    """The SR-IOV operator writes `IsRdma`, null for what is unset, and a field of its own."""
    if isinstance(value, list):
        return [_as_go_reads(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        _SPELLINGS.get(str(key).lower(), key): _as_go_reads(inner)
        for key, inner in value.items()
        if inner is not None and key != "SelectorObj" and key != "SelectorObjs"
    }
