"""Whatever may be a GPU, as the PCI bus and the DRM class show it, before any vendor is asked."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from dra.device import Topology, device_name, pci_name
from dra.host.pci import VFIO_DRIVER, Bus, Function
from dra.host.tree import Tree
from gpu.unit import Gpu

NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086
_VENDORS = {NVIDIA: "nvidia", AMD: "amd", INTEL: "intel", 0x1AF4: "virtio"}
_DRM = "/sys/class/drm"


@dataclass(frozen=True)
class Card:
    folder: PurePosixPath
    """In sysfs."""
    topology: Topology
    vendor: int | None
    device: int | None
    driver: str | None
    nodes: tuple[str, ...] = ()
    """Under /dev/dri."""
    parent: str | None = None
    """The address of the physical function, where this is a virtual one."""

    @property
    def address(self) -> str | None:
        return self.topology.pci_address

    @property
    def renders(self) -> bool:
        return any("renderD" in node for node in self.nodes)


def find(tree: Tree) -> list[Card]:
    """PCI GPUs of the three vendors, with a driver or not, and all else that has a DRM node."""
    bus = Bus(tree)
    nodes: dict[PurePosixPath, list[str]] = {}
    for name in tree.list(_DRM):
        if re.fullmatch(r"(card|renderD)\d+", name):
            folder = tree.resolve(f"{_DRM}/{name}/device")
            nodes.setdefault(folder, []).append(f"/dev/dri/{name}")
    cards = [_drm_card(tree, bus, folder, tuple(paths)) for folder, paths in nodes.items()]
    seen = {card.address for card in cards}
    cards += [
        Card(
            function.path,
            bus.topology(function),
            function.vendor,
            function.device,
            function.driver,
            parent=function.parent,
        )
        for function in bus.functions.values()
        if _is_gpu(function) and function.address not in seen
    ]
    consoles = {function.address for function in bus.functions.values() if function.is_console}
    return [card for card in cards if card.address not in consoles]


def describe(tree: Tree, card: Card) -> Gpu:
    """What holds for every vendor."""
    name = pci_name(card.address) if card.address else device_name(card.folder.name)
    known = card.vendor is not None and card.device is not None
    other = f"{card.vendor:04x}" if card.vendor else card.driver or "unknown"
    return Gpu(
        name=name,
        card=name,
        vendor=_VENDORS.get(card.vendor or 0, other),
        topology=card.topology,
        pci_id=f"{card.vendor:04x}:{card.device:04x}" if known else None,
        kernel_driver=card.driver,
        driver_version=card.driver and (tree.read(f"/sys/module/{card.driver}/version") or None),
        nodes=card.nodes,
    )


def fell_off_bus(tree: Tree, card: Card) -> bool:
    """The kernel keeps listing such a device, and its config space reads as all ones."""
    if tree.read(card.folder / "power/runtime_status") == "suspended":
        return False  # reading would wake it
    try:
        with tree.path(card.folder / "config").open("rb", buffering=0) as config:
            return config.read(12) == b"\xff" * 12
    except OSError:
        return False


def _is_gpu(function: Function) -> bool:
    # Of the three, only AMD classes GPUs as processing accelerators; Intel's are NPUs.
    display = (function.class_code or 0) >> 16 == 0x03
    is_known = function.vendor in (NVIDIA, INTEL) or function.driver == VFIO_DRIVER
    return function.is_accelerator and (function.vendor == AMD or (display and is_known))


def _drm_card(tree: Tree, bus: Bus, folder: PurePosixPath, nodes: tuple[str, ...]) -> Card:
    lines = (tree.read(folder / "uevent") or "").splitlines()
    uevent = dict(line.partition("=")[::2] for line in lines)
    # A virtio GPU's nodes hang on its transport, and the DRM driver on the transport's child.
    virtio = [folder / name for name in tree.list(folder) if re.fullmatch(r"virtio\d+", name)]
    links = (tree.link_name(path / "driver") for path in (*virtio, folder))
    driver = next(filter(None, links), uevent.get("DRIVER"))
    holder = folder.parent if re.fullmatch(r"virtio\d+", folder.name) else folder
    if function := bus.functions.get(holder.name):
        return Card(
            function.path,
            bus.topology(function),
            function.vendor,
            function.device,
            driver,
            nodes,
            function.parent,
        )
    ids = re.fullmatch(r"([0-9A-F]{4}):([0-9A-F]{4})", uevent.get("PCI_ID", ""))
    vendor, device = (int(ids[1], 16), int(ids[2], 16)) if ids else (None, None)
    topology = Topology(pci_address=uevent.get("PCI_SLOT_NAME"))
    return Card(folder, topology, vendor, device, driver, nodes)
