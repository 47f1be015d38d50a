"""A machine's devices as a tree of NUMA nodes and PCIe roots."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dra.base import quantity
from dra.device import Device, Inventory, Topology, Version, Withheld

_FOLD_FROM = 17
_HEADLINE_ATTRIBUTES = ("productName", "driver", "rdmaProtocol")


class Row(NamedTuple):
    topology: Topology
    type: str
    label: str
    status: str
    detail: str


def rows(inventories: Iterable[Inventory], *, wide: bool) -> list[Row]:
    """What is offered, then what is withheld."""
    offered, withheld = [], []
    for inventory in inventories:
        offered += [_offered(device, wide=wide) for device in inventory.devices]
        withheld += [_withheld(device) for device in inventory.withheld]
    return offered + withheld if wide else _folded(offered + withheld)


def draw(rows: Sequence[Row]) -> list[tuple[str, Row | None]]:
    """Each line's branches and title, with its row where it is a leaf."""
    numa_nodes: defaultdict[int | None, defaultdict[str | None, list[Row]]]
    numa_nodes = defaultdict(lambda: defaultdict(list))
    for row in rows:
        numa_nodes[row.topology.numa_node][row.topology.pcie_root].append(row)
    lines: list[tuple[str, Row | None]] = []
    for number in sorted(numa_nodes, key=lambda number: (number is None, number)):
        lines.append(("No NUMA node" if number is None else f"NUMA node {number}", None))
        roots = sorted(numa_nodes[number], key=lambda root: (root is None, root))
        for root in roots:
            fork, stem = ("└─ ", "   ") if root == roots[-1] else ("├─ ", "│  ")
            lines.append((fork + (root or "no PCIe root"), None))
            *others, last = numa_nodes[number][root]
            lines += [(f"{stem}├─ {row.label}", row) for row in others]
            lines.append((f"{stem}└─ {last.label}", last))
    return lines


def _offered(device: Device, *, wide: bool) -> Row:
    facts = [
        f"{name}={quantity.rounded(capacity.value, binary=capacity.binary)}"
        for name, capacity in device.capacity.items()
    ]
    attributes = {"device": device.name, **device.attributes} if wide else device.attributes
    for name, value in attributes.items():
        if value not in (None, "") and (wide or name in _HEADLINE_ATTRIBUTES):
            text = value.text if isinstance(value, Version) else value
            facts.append(f"{name}={str(text).lower() if isinstance(text, bool) else text}")
    if device.topology.rail is not None:
        facts.append(f"rail={device.topology.rail}")
    detail = "; ".join(filter(None, (device.unhealthy, ", ".join(facts))))
    status = "unhealthy" if device.unhealthy else "offered"
    return Row(device.topology, device.type, device.label or device.name, status, detail)


def _withheld(device: Withheld) -> Row:
    return Row(device.topology, device.type, device.label, device.status, device.reason)


def _folded(rows: Sequence[Row]) -> list[Row]:
    """A long run of alike rows, such as a range of VLAN ids, becomes one."""
    alike = defaultdict(list)
    for row in rows:
        place = Topology(pcie_root=row.topology.pcie_root, numa_node=row.topology.numa_node)
        alike[row._replace(label="", topology=place)].append(row)
    return [
        row
        for common, run in alike.items()
        for row in (
            run
            if len(run) < _FOLD_FROM
            else [common._replace(label=f"{run[0].label} … {run[-1].label} ({len(run)})")]
        )
    ]
