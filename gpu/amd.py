"""AMD GPUs and their compute partitions, through KFD's topology and sysfs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from msgspec.structs import replace

from dra.device import Topology
from dra.host.tree import Tree
from gpu import cards, products
from gpu.cards import AMD, Card
from gpu.unit import Gpu

DRIVER = "amdgpu"
KFD = "/dev/kfd"
_NODES = PurePosixPath("/sys/class/kfd/kfd/topology/nodes")
_VRAM_HEAPS = (1, 2)


@dataclass(frozen=True)
class _Node:
    """What KFD lets a program compute on: a GPU, or one partition."""

    properties: Mapping[str, int]
    memory: int | None

    @property
    def function(self) -> int:
        """A partition's number stands in the place of the PCI function."""
        return self.properties["location_id"] & 7

    @property
    def slot(self) -> str:
        location, domain = self.properties["location_id"], self.properties.get("domain", 0)
        return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}"


def describe(tree: Tree, found: Sequence[Card]) -> list[Gpu]:
    """Every GPU that amdgpu drives. `found` holds all cards, since partitions have their own."""
    driven = {card.address: card for card in found if card.driver == DRIVER and card.address}
    nodes: dict[str, dict[int, _Node]] = {address: {} for address in driven}
    for node in _nodes(tree):
        own = f"{node.slot}.{node.function}"
        address = own if own in driven else f"{node.slot}.0"
        # Two nodes in one place are one piece of silicon, which must not be handed out twice.
        nodes.setdefault(address, {}).setdefault(node.function, node)
    siblings = {path: card.nodes for card in found for path in card.nodes}
    return [
        gpu
        for address, members in nodes.items()
        for gpu in _units(
            tree, driven.get(address) or _card(address, members), [*members.values()], siblings
        )
    ]


def _units(
    tree: Tree, card: Card, nodes: list[_Node], siblings: Mapping[str, tuple[str, ...]]
) -> list[Gpu]:
    whole = cards.describe(tree, card)
    product = tree.read(card.folder / "product_name") or ""
    if "MI" not in product:  # some boards' own name is empty, or a part number
        product = products.product_name(tree, whole.pci_id) or product
    serial = tree.read_int(card.folder / "unique_id", base=16)
    whole = replace(
        whole,
        product_name=product or None,
        model=products.model(product),
        uuid=_uuid(serial),
        serial_number=tree.read(card.folder / "serial_number") or None,
        memory=tree.read_int(card.folder / "mem_info_vram_total") or None,
    )
    units = [_unit(whole, node, siblings) for node in nodes]
    if len(units) < 2:
        return [replace(unit, memory=unit.memory or whole.memory) for unit in units] or [whole]
    serials = {unit.uuid for unit in units}
    mode = tree.read(card.folder / "current_compute_partition")
    # Some kernels give each partition the size of the memory that all of them share.
    overlapping = whole.memory and sum(unit.memory or 0 for unit in units) > whole.memory * 1.05
    return [
        replace(
            unit,
            name=f"{whole.name}-p{node.function}",
            partition=True,
            profile=mode or None,
            uuid=unit.uuid if len(serials) == len(units) else None,
            parent_uuid=whole.uuid or (unit.uuid if len(serials) == 1 else None),
            memory=None if overlapping else unit.memory,
        )
        for node, unit in zip(nodes, units, strict=True)
    ]


def _unit(whole: Gpu, node: _Node, siblings: Mapping[str, tuple[str, ...]]) -> Gpu:
    get = node.properties.get
    simds, hive, target = get("simd_per_cu"), get("hive_id"), get("gfx_target_version")
    render = [f"/dev/dri/renderD{minor}" for minor in [get("drm_render_minor")] if minor]
    own = siblings.get(render[0], render) if render else ()
    return replace(
        whole,
        uuid=_uuid(get("unique_id")) or whole.uuid,
        memory=node.memory,
        compute_units=node.properties["simd_count"] // simds if simds else None,
        architecture=_architecture(target) if target else None,
        link_domain=f"xgmi-{hive:016x}" if hive else None,
        nodes=(KFD, *own),
    )


def _architecture(target: int) -> str:
    """90010 is gfx90a."""
    return f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"


def _uuid(serial: int | None) -> str | None:
    """As ROCm spells it."""
    return f"GPU-{serial:016x}" if serial else None


def _card(address: str, nodes: Mapping[int, _Node]) -> Card:
    """One that only KFD knows of."""
    device = next(iter(nodes.values())).properties.get("device_id")
    folder = PurePosixPath("/sys/bus/pci/devices", address)
    return Card(folder, Topology(pci_address=address), AMD, device, DRIVER)


def _nodes(tree: Tree) -> list[_Node]:
    nodes = []
    for name in sorted(filter(str.isdecimal, tree.list(_NODES)), key=int):
        properties = _properties(tree, _NODES / name)
        if properties.get("simd_count") and "location_id" in properties:
            folder = _NODES / name / "mem_banks"
            banks = [_properties(tree, folder / bank) for bank in tree.list(folder)]
            vram = (bank for bank in banks if bank.get("heap_type") in _VRAM_HEAPS)
            nodes.append(
                _Node(properties, sum(bank.get("size_in_bytes", 0) for bank in vram) or None)
            )
    return nodes


def _properties(tree: Tree, folder: PurePosixPath) -> dict[str, int]:
    lines = (line.split() for line in (tree.read(folder / "properties") or "").splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) == 2 and words[1].isdecimal()}
