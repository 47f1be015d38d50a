"""Devices that an operator has taken out of service.

Cordons are kept in one annotation of the Node, so they outlast the agent. Each driver answers in
an annotation of its own with the devices that they cover, since those may be in no slice.
"""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from dra.base.errors import Problem
from dra.claim import Claim
from dra.device import Device, Inventory
from dra.kube.objects import Metadata, Struct

ANNOTATION = "drayard.io/cordons"
REPORT_PREFIX = "cordoned.drayard.io/"
"""The driver's name follows it."""
VERSION = 1
EVERYTHING = "*"
PCI_PLACE = re.compile(r"pci[0-9a-f]{4,5}:[0-9a-f]{2}|[0-9a-f]{4,5}(:[0-9a-f]{2}){2}\.[0-7]")
"""A PCIe root, or a PCI address."""

_MOST_REPORTED = 256

DeviceKey = tuple[str, str, str]
"""Driver, type and name."""


class DeviceRef(Struct, frozen=True):
    """All that a cordon goes by, and enough to find the device's holders."""

    driver: str
    type: str
    name: str
    label: str = ""
    pcie_root: str = ""
    pci_address: str = ""
    dependents: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return self.label or self.name

    @property
    def key(self) -> DeviceKey:
        return self.driver, self.type, self.name

    @classmethod
    def of(cls, driver: str, device: Device) -> "DeviceRef":
        root, address = device.topology.pcie_root or "", device.topology.pci_address or ""
        # A label may also be a mere description, such as a GPU's model.
        label = device.label if device.label == device.attributes.get("name") else ""
        return cls(driver, device.type, device.name, label, root, address, device.dependents)


class Cordon(Struct, frozen=True):
    target: str
    """A device's name, a PCIe root or a PCI address."""
    driver: str = ""
    """With none it covers every driver's devices, and `target` may be a label too."""
    label: str = ""
    """What people called the device when it was cordoned."""
    alias: str = ""
    """Another name by which it was cordoned, such as its UUID."""
    reason: str = ""
    since: str = ""
    drained: bool = False
    """What is on the device already, such as a PVC, is given to no new pod either."""

    def __str__(self) -> str:
        return self.label or self.target

    @property
    def key(self) -> tuple[str, str]:
        """A node has one cordon for each."""
        return self.driver, self.target

    @property
    def state(self) -> str:
        """`cordoned (fan failed)`."""
        word = "drained" if self.drained else "cordoned"
        return f"{word} ({self.reason})" if self.reason else word

    def covers(self, device: DeviceRef) -> bool:
        if self.driver:
            return (self.driver, self.target) == (device.driver, device.name)
        names = (device.name, device.label, device.pcie_root, device.pci_address, EVERYTHING)
        return bool(self.target) and self.target in names

    def cure(self, node: str) -> str:
        what = f"{node} --all" if self.target == EVERYTHING else f"{node}/{self}"
        return f"`drayard uncordon {what}` puts it back in service"


class Cordons(Struct, frozen=True):
    """Those of one node."""

    version: int
    cordons: tuple[Cordon, ...] = ()

    def covering(self, device: DeviceRef) -> Cordon | None:
        """A drain counts before a plain cordon."""
        found = (cordon for cordon in self.cordons if cordon.covers(device))
        return max(found, key=lambda cordon: cordon.drained, default=None)

    def cover(self, devices: Iterable[DeviceRef]) -> dict[DeviceKey, Cordon]:
        """Those of `devices` that are cordoned, and all that live on them."""
        covered: dict[DeviceKey, Cordon] = {}
        for device in devices if self.cordons else ():
            if cordon := self.covering(device):
                covered[device.key] = cordon
                for kind, name in device.dependents:
                    covered.setdefault((device.driver, kind, name), cordon)
        return covered

    def mark(self, driver: str, inventory: Inventory) -> Inventory:
        covered = self.cover(DeviceRef.of(driver, device) for device in inventory.devices)
        if not covered:
            return inventory
        devices = (
            replace(device, cordoned=cordon.state)
            if (cordon := covered.get((driver, device.type, device.name)))
            else device
            for device in inventory.devices
        )
        return replace(inventory, devices=tuple(devices))

    def admit(self, claim: Claim, driver: str, inventory: Inventory, *, node: str) -> None:
        """Refuse a new claim that tolerates the taint, or that was allocated before the cordon.

        One with admin access passes, so that an operator can examine the device.
        """
        covered = self.cover(DeviceRef.of(driver, device) for device in inventory.devices)
        for allocation in claim.allocations:
            cordon = covered.get((driver, allocation.type, allocation.device))
            if cordon and not allocation.admin_access:
                raise Problem(
                    f"{allocation.device} is {cordon.state}, so claim {claim} does not get it; "
                    "recreate the pod, with no toleration of the taint drayard.io/cordoned, or "
                    f"wait until {cordon.cure(node)}"
                )


NONE = Cordons(VERSION)
UNREADABLE = Cordons(
    VERSION, (Cordon(EVERYTHING, reason=f"the Node's annotation {ANNOTATION} cannot be read"),)
)


class _Report(Struct, frozen=True):
    version: int
    devices: tuple[DeviceRef, ...] = ()


def read(node: Metadata) -> Cordons:
    """What cannot be read may name any device, so it cordons them all."""
    if not (text := node.annotations.get(ANNOTATION)):
        return NONE
    try:
        found = msgspec.json.decode(text, type=Cordons)
    except (msgspec.DecodeError, RecursionError):
        return UNREADABLE
    return found if found.version == VERSION else UNREADABLE


def encode(cordons: Iterable[Cordon]) -> str | None:
    """The annotation's value; None where there should be none."""
    whole = Cordons(VERSION, tuple(cordons))
    return msgspec.json.encode(whole).decode() if whole.cordons else None


def report(driver: str, marked: Inventory) -> str | None:
    """The value of the driver's own annotation; None where there should be none."""
    devices = [DeviceRef.of(driver, device) for device in marked.devices if device.cordoned]
    whole = _Report(VERSION, tuple(devices[:_MOST_REPORTED]))
    return msgspec.json.encode(whole).decode() if devices else None


def cordoned_devices(node: Metadata) -> list[tuple[DeviceRef, Cordon]]:
    """Those that the node's agent has taken out of service, whether or not a slice has them."""
    devices = [
        device
        for key, text in sorted(node.annotations.items())
        if key.startswith(REPORT_PREFIX)
        for device in _reported(text)
    ]
    covered = read(node).cover(devices)
    return [(device, covered[device.key]) for device in devices if device.key in covered]


def _reported(text: str) -> tuple[DeviceRef, ...]:
    try:
        found = msgspec.json.decode(text, type=_Report)
    except (msgspec.DecodeError, RecursionError):
        return ()
    return found.devices if found.version == VERSION else ()
