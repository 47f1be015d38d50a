"""Where a device sits: its PCI address, PCIe root, NUMA node and rail."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from dra.device import Topology
from dra.host.tree import HostPath, Tree

GPU_CLASSES = (0x03, 0x12)  # display controllers, and accelerators
DEVICES = "/sys/bus/pci/devices"
VFIO_DRIVER = "vfio-pci"
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_ROOT = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}")
# ASPEED, Matrox, Huawei, Silicon Motion, XGI; Cirrus, QEMU, Red Hat, VMware, Microsoft, Amazon.
_CONSOLE_VENDORS = frozenset(
    {0x1A03, 0x102B, 0x19E5, 0x126F, 0x18CA, 0x1013, 0x1234, 0x1B36, 0x15AD, 0x1414, 0x1D0F}
)
_ATI_ES1000 = (0x1002, 0x515E)
_VIRTIO = 0x1AF4


@dataclass(frozen=True)
class Function:
    """One PCI function. Whatever could not be read is None."""

    path: PurePosixPath
    vendor: int | None
    device: int | None
    class_code: int | None
    driver: str | None
    numa_node: int | None
    parent: str | None
    """The address of the physical function, where this is a virtual one."""

    @property
    def address(self) -> str:
        return self.path.name

    @property
    def slot(self) -> str:
        """What the functions of one card have in common."""
        return self.address.rpartition(".")[0]

    @property
    def route(self) -> tuple[str, ...]:
        """The PCIe root, then each bridge on the way here."""
        above = self.path.parent.parts
        return tuple(part for part in above if _ROOT.fullmatch(part) or _ADDRESS.fullmatch(part))

    @property
    def is_network(self) -> bool:
        return (self.class_code or 0) >> 16 == 0x02

    @property
    def is_console(self) -> bool:
        """The display chip of a BMC or a hypervisor."""
        maker = self.vendor in _CONSOLE_VENDORS or (self.vendor, self.device) == _ATI_ES1000
        return maker and (self.class_code or 0) >> 16 == 0x03

    @property
    def is_accelerator(self) -> bool:
        return (self.class_code or 0) >> 16 in GPU_CLASSES and not self.is_console


class Bus:
    """One look at the PCI bus. It reads every function, so make one for each discovery."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        paths = (tree.resolve(f"{DEVICES}/{name}") for name in tree.list(DEVICES))
        self.functions = {path.name: _read(tree, path) for path in paths}
        self._rails = rails(list(self.functions.values()))

    def behind(self, sysfs_path: HostPath) -> Function | None:
        """The function that carries a device such as `/sys/class/net/eth1` or `/sys/block/sda`."""
        path = self._tree.resolve(sysfs_path)
        if "nvme-subsystem" in path.parts:
            # A multipath namespace hangs under its subsystem, which links to the controllers.
            subsystem = PurePosixPath(*path.parts[: path.parts.index("nvme-subsystem") + 2])
            names = [name for name in self._tree.list(subsystem) if re.fullmatch(r"nvme\d+", name)]
            path = self._tree.resolve(subsystem / names[0]) if len(names) == 1 else path
        for folder in (path, *path.parents):
            if _ADDRESS.fullmatch(folder.name):
                return self.functions.get(folder.name) or _read(self._tree, folder)
        return None

    def topology(self, function: Function | None) -> Topology:
        if function is None:
            return Topology()
        return Topology(
            pci_address=function.address,
            pcie_root=next(filter(_ROOT.fullmatch, function.route), None),
            numa_node=function.numa_node,
            rail=self._rails.get(function.address, self._rails.get(function.parent or "")),
        )


def function_at(tree: Tree, address: str) -> Function:
    return _read(tree, tree.resolve(f"{DEVICES}/{address}"))


def _read(tree: Tree, path: PurePosixPath) -> Function:
    numa_node = tree.read_int(f"{path}/numa_node")
    return Function(
        path=path,
        vendor=tree.read_int(f"{path}/vendor", base=16),
        device=tree.read_int(f"{path}/device", base=16),
        class_code=tree.read_int(f"{path}/class", base=16),
        driver=tree.link_name(f"{path}/driver"),
        numa_node=None if numa_node == -1 else numa_node,
        parent=tree.link_name(f"{path}/physfn"),
    )


def rails(functions: list[Function]) -> dict[str, int]:
    """Number accelerators and network cards so that each pair of nearest ones is alike.

    An accelerator takes the nearest card, and among equally near ones the least taken. Rails
    count from 0 in the order of the accelerators' addresses, and cards that none took follow.
    Only the bus is consulted, so that two drivers reach the same numbers without talking.
    """
    physical = sorted(
        (function for function in functions if not function.parent),
        key=lambda function: function.address,
    )
    accelerators = [function for function in physical if function.is_accelerator]
    # Beside real GPUs, a virtio one is the VM's console.
    accelerators = [gpu for gpu in accelerators if gpu.vendor != _VIRTIO] or accelerators
    ports = [function for function in physical if function.is_network]
    cards = {port.slot: port for port in ports}
    taken: dict[str, str] = {}

    def reach(accelerator: Function) -> tuple[int, bool]:
        return max((_nearness(accelerator, port) for port in ports), default=(0, False))

    for accelerator in sorted(accelerators, key=reach, reverse=True):
        best = reach(accelerator)
        nearest = [slot for slot, port in cards.items() if _nearness(accelerator, port) == best]
        taken[accelerator.address] = min(
            nearest, key=list(taken.values()).count, default=accelerator.address
        )
    slots = {gpu.address: taken[gpu.address] for gpu in accelerators}
    slots |= {port.address: port.slot for port in ports}
    numbers = {slot: number for number, slot in enumerate(dict.fromkeys(slots.values()))}
    return {address: numbers[slot] for address, slot in slots.items()}


def _nearness(function: Function, other: Function) -> tuple[int, bool]:
    shared = sum(a == b for a, b in zip(function.route, other.route, strict=False))
    return shared, function.numa_node is not None and function.numa_node == other.numa_node
