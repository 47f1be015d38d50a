"""From the words that an operator types, such as `node1/eth1`, to cordons."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from agent.registry import DRIVERS
from cni.api import parents
from dra import cordons, slices
from dra.base.errors import Invalid, Problem
from dra.base.schema import suggest
from dra.cordons import Cordon, DeviceKey, DeviceRef
from dra.device import device_name
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.objects import NODES, Node
from drayard.scheduling import pools
from drayard.scheduling.devices import Device
from drayard.scheduling.formatting import short_list
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import accounting
from lvm.api.names import DEVICE_TYPE

_OURS = frozenset(driver.name for driver in DRIVERS.values())
_ALIASES = ("uuid", "volumeGroup")
"""Attributes by which other tools call a device."""


def by_node(words: Sequence[str]) -> dict[str, list[str]]:
    """The names on each node. `device/NODE/NAME` is what `drayard get -o name` prints."""
    names = defaultdict(list)
    for word in words:
        whole = word.removeprefix("device/") if word.count("/") > 1 else word
        node, _, name = whole.strip().partition("/")
        if not node or not name:
            raise Invalid(
                f"{word!r} names no device; write NODE/DEVICE, as in node1/eth1 or "
                "node1/pci0000:40. For a whole node, use `kubectl cordon` or `kubectl drain`"
            )
        names[node.lower()].append(name.lower() if is_place(name) else name)
    return dict(names)


def is_place(name: str) -> bool:
    return bool(cordons.PCI_PLACE.fullmatch(name.lower()))


@dataclass
class NodeDevices:
    """What can be known of a node's devices. One that is out of service may be in no slice."""

    node: Node
    published: list[Device]
    held: list[DeviceRef] = field(default_factory=list)

    @classmethod
    async def read(cls, kube: Kube, name: str, claims: Iterable[api.ResourceClaim] = ()) -> Self:
        if not (node := await kube.find(NODES, name)):
            raise Problem(
                f"there is no node {name!r}; `drayard get devices` shows each device's node"
            )
        own = await kube.list(api.SLICES, fields=f"spec.nodeName={name}")
        published = [device for group in pools.device_groups(own, ()) for device in group.devices]
        return cls(node, published, list(_held_on(name, claims)))

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def reported(self) -> list[DeviceRef]:
        return [device for device, _ in cordons.cordoned_devices(self.node.metadata)]

    @property
    def described(self) -> list[DeviceRef]:
        """Those of which the agent says where they are."""
        return [*map(_reference, self.published), *self.reported]

    @property
    def groups(self) -> list[DeviceRef]:
        """From the node's account, which outlasts its slices."""
        account = accounting.read(self.node.metadata)
        return list(map(volume_group, account.classes if account else ()))

    @property
    def known(self) -> list[DeviceRef]:
        """Drayard's own, each from the source that knows most of it."""
        every = (*self.held, *self.groups, *self.described)
        return list({device.key: device for device in every if device.driver in _OURS}.values())

    def covered_by(self, wanted: Iterable[Cordon]) -> dict[DeviceKey, Cordon]:
        return cordons.Cordons(cordons.VERSION, tuple(wanted)).cover(self.known)

    def still_offered(self, wanted: Iterable[Cordon]) -> list[str]:
        """Those that the scheduler may yet hand out."""
        covered = self.covered_by(wanted)
        return [
            device.label
            for device in self.published
            if _reference(device).key in covered and slices.CORDONED not in device.spec.taints
        ]

    def resolve(self, name: str, *, allow_missing: bool = False) -> list[Cordon]:
        """The cordons that `name` stands for. A volume group stands for each of its classes."""
        if is_place(name) and self.covered_by([Cordon(name)]):
            return [Cordon(name)]
        if found := self._called(name):
            return [Cordon(found.name, found.driver, found.label)]
        others = [Cordon(each.name, each.driver, each.label, name) for each in self._aliased(name)]
        others += (
            cordon
            for cordon in cordons.read(self.node.metadata).cordons
            if name in (cordon.target, cordon.label, cordon.alias)
        )
        if others:
            return list({cordon.key: cordon for cordon in others}.values())
        if allow_missing and name != cordons.EVERYTHING and "/" not in name:
            return [Cordon(name)]
        raise Problem(self._why_missing(name))

    def remarks(self, wanted: Sequence[Cordon]) -> Iterator[str]:
        """What an operator might take to be cordoned too."""
        covered = self.covered_by([*wanted, *cordons.read(self.node.metadata).cordons])
        groups = {
            device.text("volumeGroup")
            for device in self.published
            if any(cordon.covers(_reference(device)) for cordon in wanted)
        }
        for device in self.published:
            reference, group = _reference(device), device.text("volumeGroup")
            if reference.key in covered:
                continue
            if group and group in groups:
                yield (
                    f"{self.name}/{device.label} is on the volume group {group} too, and stays in "
                    f"service; name {self.name}/{group} to cover both"
                )
            elif any(cordon.covers(reference) for cordon in wanted):
                yield f"{self.name}/{device.label} stays in service: its driver is {device.driver}"
        places = short_list(cordon.target for cordon in wanted if is_place(cordon.target))
        placed = {device.key for device in self.described} | covered.keys()
        for lost in self.known if places else ():
            if lost.key not in placed:
                yield (
                    f"{self.name}/{lost} is in no slice, so it is not known whether it is under "
                    f"{places}; name it too if it is"
                )

    def check_known(self, wanted: Iterable[Cordon]) -> None:
        """A cordon may name a device that is away, but then nothing tells who holds it."""
        if unknown := short_list(str(each) for each in wanted if not self.covered_by([each])):
            raise Problem(
                f"node {self.name} says nothing of {unknown}, so it is not known which pods use "
                "it; `drayard get devices` has the names of the held devices that are away"
            )

    def _called(self, name: str) -> DeviceRef | None:
        kind, _, short = name.rpartition("/")
        found = [
            device
            for device in self.known
            if short and short in (device.name, device.label) and kind in ("", device.type)
        ]
        if len(found) > 1:
            choices = " or ".join(f"{self.name}/{device.type}/{device.name}" for device in found)
            raise Invalid(f"{self.name}/{name} may mean several devices; write {choices}")
        return found[0] if found else None

    def _aliased(self, name: str) -> list[DeviceRef]:
        return [
            _reference(device)
            for device in self.published
            if device.driver in _OURS and name in map(device.text, _ALIASES)
        ]

    def _why_missing(self, name: str) -> str:
        for device in self.published:
            if device.driver not in _OURS and name in (device.name, device.label):
                return (
                    f"{self.name}/{name} belongs to the driver {device.driver}, which is not "
                    "Drayard's; take it out of service with a DeviceTaintRule"
                )
        roots = sorted({device.pcie_root for device in self.known} - {""})
        if not self.published:
            hint = "it publishes none, so its agent may be down"
        elif is_place(name):
            hint = f"its PCIe roots are {short_list(roots)}" if roots else "it has no PCIe root"
        else:
            hint = suggest(name, [str(device) for device in self.known]).rstrip(".")
        return (
            f"node {self.name} has no device {name!r}; {hint} "
            "(`drayard cordon --allow-missing` takes one that is away for now)"
        )


def volume_group(name: str) -> DeviceRef:
    return DeviceRef(STORAGE_DRIVER, DEVICE_TYPE, device_name(name), name)


def _reference(device: Device) -> DeviceRef:
    attributes = {name: attribute.value for name, attribute in device.spec.attributes.items()}
    return DeviceRef(
        device.driver,
        device.pool.name.rpartition("/")[2],
        device.name,
        device.label,
        device.text(slices.PCIE_ROOT),
        device.text(slices.PCI_BUS_ID),
        tuple(("network", network) for network in parents.networks_in(attributes)),
    )


def _held_on(node: str, claims: Iterable[api.ResourceClaim]) -> Iterator[DeviceRef]:
    for claim in claims:
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            kind = result.pool.rpartition("/")[2]
            if result.pool == slices.pool_name(node, kind):
                yield DeviceRef(result.driver, kind, result.device)
