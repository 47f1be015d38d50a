"""One node as a picture: NUMA nodes hold PCIe roots, which hold devices, which pods hold."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from dra.slices import NUMA_NODE, PCIE_ROOT
from drayard.console import gauges, holdings, networks, nodes
from drayard.console.gauges import Gauge
from drayard.console.holdings import Holding
from drayard.console.survey import Kind, Survey
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device
from drayard.scheduling.formatting import counted
from drayard.scheduling.placement import format_taint

T = TypeVar("T")
State = Literal["free", "shared", "full"] | Kind

_MOST_TILES = 16
"""More devices of one type that have no place in the machine, such as VLAN ids, share a tile."""


class Tile(Struct, frozen=True):
    id: str
    label: str
    family: str
    caption: str
    state: State
    troubles: list[str]
    gauges: list[Gauge]
    holders: list[Holding]
    attributes: dict[str, str]


class Root(Struct, frozen=True):
    name: str
    tiles: list[Tile]


class Numa(Struct, frozen=True):
    name: str
    roots: list[Root]


class Picture(Struct, frozen=True):
    card: nodes.NodeCard
    unpublished: list[Tile]
    """Where these were in the machine went with their slices."""
    numa: list[Numa]
    """An empty name, here and in a root, means that the devices report none."""
    labels: dict[str, str]
    taints: list[str]


def picture(cluster: Cluster, name: str) -> Picture:
    survey, known = Survey(cluster), cluster.known_networks
    every = survey.devices_on(name)
    listed = [device for device in every if device.is_published]
    if not name:
        missing = known.unready.keys() - {device.name for device in every if device.is_network}
        listed += [device for device in known.stand_ins if device.name in missing]
    numa = [
        Numa(
            number,
            [Root(root, _tiles(survey, on_root, root)) for root, on_root in _by(devices, _root)],
        )
        for number, devices in _by(listed, _numa)
    ]
    node = cluster.node(name)
    taints = [format_taint(taint) for taint in node.spec.taints]
    absent = _tiles(survey, [device for device in every if not device.is_published], "")
    return Picture(nodes.card(survey, name), absent, numa, node.metadata.labels, taints)


def _numa(device: Device) -> str:
    return device.text(NUMA_NODE) or device.text("numaNode")


def _root(device: Device) -> str:
    return device.text(PCIE_ROOT)


def _by(items: Iterable[T], key: Callable[[T], str]) -> list[tuple[str, list[T]]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return sorted(groups.items(), key=lambda group: (not group[0], len(group[0]), group[0]))


def _tiles(survey: Survey, devices: Sequence[Device], root: str) -> list[Tile]:
    tiles: list[Tile] = []
    for _, alike in _by(devices, lambda device: f"{device.driver}/{device.type}"):
        if alike[0].is_network:
            tiles += [_network_tile(survey, device) for device in alike]
        elif len(alike) > _MOST_TILES and not root and not alike[0].shared:
            tiles.append(_shared_tile(survey, alike))
        else:
            tiles += [_tile(survey, device) for device in alike]
    return sorted(tiles, key=lambda tile: (tile.family, len(tile.label), tile.label))


def _tile(survey: Survey, device: Device) -> Tile:
    has_parts = device.shared and device.spec.capacity
    holders, obstacle = holdings.of_device(survey, device), survey.obstacle(device)
    product = device.text("productName") or device.text("model")
    memory = None if device.shared else device.usage.get("memory")
    size = memory.format_amount(memory.total) if memory else ""
    traits = (device.type or device.driver, product, size)
    troubles = [obstacle.text] if obstacle and obstacle.text else []
    is_dataset = device.type == "dataset" and device.text("name")
    return Tile(
        id=device.id,
        label=f"{device.text('namespace')}/{device.text('name')}" if is_dataset else device.label,
        family=gauges.family(device),
        caption=" · ".join(filter(None, traits)),
        state=obstacle.kind if obstacle else _state(holders, gauges.is_full(device)),
        troubles=[*troubles, *holdings.faults(device)],
        gauges=gauges.of_devices(survey, [device]) if has_parts else [],
        holders=holders,
        attributes={
            "driver": device.driver,
            "pool": device.pool.name,
            "device": device.name,
            **{name: device.text(name) for name in device.spec.attributes},
            **{name: capacity.value for name, capacity in device.spec.capacity.items()},
        },
    )


def _network_tile(survey: Survey, device: Device) -> Tile:
    tile, known = _tile(survey, device), survey.cluster.known_networks
    tile = replace(tile, caption=" · ".join((tile.caption, *networks.traits(known, device.name))))
    if failing := known.unready.get(device.name):
        return replace(tile, state="unhealthy", troubles=[failing.message], gauges=[])
    return tile


def _shared_tile(survey: Survey, devices: Sequence[Device]) -> Tile:
    first, obstacles = devices[0], [survey.obstacle(device) for device in devices]
    troubles = [
        f"{device.label}: {obstacle.text}"
        for device, obstacle in zip(devices, obstacles, strict=True)
        if obstacle and obstacle.text
    ]
    if len(troubles) > _MOST_TILES:
        troubles[_MOST_TILES:] = [f"and {len(troubles) - _MOST_TILES} more"]
    holders = [
        holdings.of_holder(holder, device.label) for device in devices for holder in device.holders
    ]
    bars = gauges.of_devices(survey, devices)
    state = _state(holders, all(bar.free == "0" for bar in bars))
    return Tile(
        id=f"{first.driver}/{first.type}/{first.is_published}",
        label=gauges.title(first, first.type),
        family=gauges.family(first),
        caption=counted(len(devices), "device"),
        state=obstacles[0].kind if obstacles[0] and all(obstacles) else state,
        troubles=troubles,
        gauges=bars,
        holders=holders,
        attributes={"driver": first.driver, "first": first.name, "last": devices[-1].name},
    )


def _state(holders: Sequence[Holding], full: bool) -> State:
    return "full" if full else "shared" if holders else "free"
