"""IOMMU groups, and moving one PCI function between its own driver and vfio-pci."""

import errno
import os
from collections.abc import Collection

from msgspec import Struct

from dra.base.errors import Problem
from dra.host import pci
from dra.host.machine import Host
from dra.host.pci import DEVICES, VFIO_DRIVER, Function
from dra.host.tree import Tree

CONTAINER_NODE = "/dev/vfio/vfio"
_DRIVERS = "/sys/bus/pci/drivers"
_PROBE = "/sys/bus/pci/drivers_probe"
_NO_IOMMU_MODE = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
_BRIDGES = (0x0604, 0x0609)
_PARTS_OF_A_GPU = (0x0403, 0x0C03, 0x0C80)  # audio, and the two controllers of a USB-C socket


class Group(Struct, frozen=True):
    """One function's view of its IOMMU group. Bridges do no DMA, and are left out."""

    number: int | None = None
    companions: tuple[str, ...] = ()
    """The other functions of a GPU's card, which go wherever it goes."""
    others: tuple[str, ...] = ()
    """The rest, which whoever has this function can reach too."""
    unsafe: str = ""
    """Why nothing would keep the function out of the host's memory."""

    @property
    def node(self) -> str:
        return f"/dev/vfio/{self.number}"

    def obstacle(self, held: Collection[str] = ()) -> str:
        """Why a claim that gets the functions `held` through vfio cannot get this one."""
        missing = [address for address in self.others if address not in held]
        if self.unsafe or not missing:
            return self.unsafe
        return (
            f"its IOMMU group {self.number} also has {', '.join(missing[:4])}, and a group goes to "
            "one owner; claim all of it for vfio, or turn ACS on in the firmware"
        )


def group_of(tree: Tree, address: str) -> Group:
    folder = f"{DEVICES}/{address}/iommu_group"
    if tree.read(_NO_IOMMU_MODE) == "Y" or tree.read(f"{folder}/name") == "vfio-noiommu":
        return Group(
            unsafe="vfio is in its no-IOMMU mode, in which a pod can reach all of the host's "
            "memory; load the module vfio without enable_unsafe_noiommu_mode"
        )
    if not (number := tree.link_name(folder) or "").isdecimal():
        return Group(
            unsafe="it is behind no IOMMU; turn VT-d or AMD-Vi on in the firmware, and on Intel "
            "boot with intel_iommu=on"
        )
    names = (name for name in tree.list(f"{folder}/devices") if name != address)
    members = [pci.function_at(tree, name) for name in names]
    members = [member for member in members if _kind(member) not in _BRIDGES]
    own = pci.function_at(tree, address) if members else None
    companions = [member for member in members if own and _is_companion(tree, member, own)]
    return Group(
        int(number),
        tuple(member.address for member in companions),
        tuple(member.address for member in members if member not in companions),
    )


def with_companions(tree: Tree, addresses: Collection[str]) -> list[str]:
    """All that leaves the host with these functions. They themselves come first."""
    companions = (each for address in addresses for each in group_of(tree, address).companions)
    return list(dict.fromkeys([*addresses, *companions]))


def is_present(tree: Tree, address: str) -> bool:
    return tree.exists(f"{DEVICES}/{address}")


def is_loaded(tree: Tree) -> bool:
    return tree.exists(f"{_DRIVERS}/{VFIO_DRIVER}")


def driver_of(tree: Tree, address: str) -> str | None:
    return tree.link_name(f"{DEVICES}/{address}/driver")


def override_of(tree: Tree, address: str) -> str:
    """The only driver that may have the function; empty where any may."""
    override = tree.read(f"{DEVICES}/{address}/driver_override") or ""
    return "" if override == "(null)" else override


def is_open(tree: Tree, group: Group) -> bool:
    """The kernel lets one process open a group, and keeps an unbind waiting until it has left."""
    try:
        os.close(os.open(tree.path(group.node), os.O_RDWR | os.O_CLOEXEC))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False


async def bind(host: Host, address: str) -> None:
    """The override comes first, so that nothing else takes the function while it has no driver."""
    if driver_of(host, address) == VFIO_DRIVER:
        return
    await _write(host, "vfio-override", f"{DEVICES}/{address}/driver_override", VFIO_DRIVER)
    await _unbind(host, address)
    await _attach(host, address, VFIO_DRIVER)


async def restore(host: Host, address: str, *, driver: str | None, override: str) -> None:
    """Undo any part of `bind`. A function that a third driver has by now stays with it."""
    if driver == VFIO_DRIVER or not is_present(host, address):
        return
    if override_of(host, address) != override:
        await _write(host, "vfio-override", f"{DEVICES}/{address}/driver_override", override)
    if driver_of(host, address) == VFIO_DRIVER:
        await _unbind(host, address)
    if driver_of(host, address):
        return
    # A driver that was unloaded meanwhile takes the function when it is loaded again.
    if driver and host.exists(f"{_DRIVERS}/{driver}"):
        await _attach(host, address, driver)
    # After a reboot, a GPU may be lent before its driver is loaded, which then passes it over.
    elif not driver and pci.function_at(host, address).is_accelerator:
        await _write(host, "vfio-bind", _PROBE, address)


async def _unbind(host: Host, address: str) -> None:
    if driver := driver_of(host, address):
        await _write(host, "vfio-unbind", f"{_DRIVERS}/{driver}/unbind", address)


async def _attach(host: Host, address: str, driver: str) -> None:
    try:
        await _write(host, "vfio-bind", f"{_DRIVERS}/{driver}/bind", address)
    except OSError as error:
        if driver_of(host, address) != driver:
            raise Problem(
                f"{address}: {driver} does not take it ({error.strerror}); see `dmesg` on the node"
            ) from error


async def _write(host: Host, step: str, path: str, value: str) -> None:
    await host.change(step, lambda: host.path(path).write_text(f"{value}\n"))


def _kind(function: Function) -> int:
    return (function.class_code or 0) >> 8


def _is_companion(tree: Tree, member: Function, gpu: Function) -> bool:
    """An APU's USB controllers are the board's, and have another vendor id than its GPU."""
    if not gpu.is_accelerator or _kind(member) not in _PARTS_OF_A_GPU:
        return False
    if (member.vendor, member.slot) != (gpu.vendor, gpu.slot):
        return False
    plugged_in = (
        tree.resolve(f"{folder}/{name}")
        for folder in ("/sys/class/net", "/sys/block")
        for name in tree.list(folder)
    )
    return not any(path.is_relative_to(member.path) for path in plugged_in)
