"""What the slices alone do not say: which devices cannot be had, and which have left them."""

from collections import defaultdict
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from dra import cordons
from dra.cordons import Cordon, Cordons, DeviceRef
from dra.kube import resources as api
from dra.slices import CORDONED, PCI_BUS_ID, PCIE_ROOT
from drayard.scheduling import agents, unpublished
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device, DeviceKey, Holder, Pool
from drayard.scheduling.placement import NOT_READY_TAINTS, format_taint
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset
from lvm.api.logicalvolume import LogicalVolume

Kind = Literal["missing", "unhealthy", "cordoned", "unavailable", "blocked"]
NODE_IS_CLOSED = "the node takes no new claims"
"""For an obstacle with no text, on a page that does not tell of the node."""


class Obstacle(Struct, frozen=True):
    """Why no new claim gets a device, or what is left of it."""

    kind: Kind
    text: str = ""
    """Empty where the cause is the node's, and is told there."""


class _Node(NamedTuple):
    is_closed: bool
    drivers_down: set[str]
    cordons: Cordons


class Survey:
    """Of one Cluster. Each answer costs no more than the node that it is about."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._nodes: dict[str, _Node] = {}

    def devices_on(self, node: str) -> list[Device]:
        """With a stand-in for each that is held or cordoned, and in no slice."""
        listed = [device for device in self.cluster.devices_on(node) if not device.is_reservation]
        return listed + self._stand_ins.get(node, [])

    def is_closed(self, node: str) -> bool:
        """Whether it is cordoned or not ready."""
        return self._node(node).is_closed

    def obstacle(self, device: Device) -> Obstacle | None:
        node, pool = self._node(device.node), device.pool
        cordon = device.cordon or (
            _covering(node.cordons, device) if node.cordons.cordons else None
        )
        taints = [taint for taint in device.taints if taint.effect != "None"]
        if others := [format_taint(taint) for taint in taints if taint.key != CORDONED.key]:
            return Obstacle("unhealthy", ", ".join([*others, *([cordon.state] if cordon else ())]))
        if cordon or taints:
            return Obstacle("cordoned", cordon.state if cordon else "cordoned")
        if not device.is_published:
            if device.type == dataset.DEVICE_TYPE:
                return Obstacle("unavailable", "its pods keep this copy, and no others get it")
            return Obstacle("missing", "it is in use, and its driver no longer publishes it")
        if device.is_network and (failing := self.cluster.known_networks.unready.get(device.name)):
            return Obstacle("unavailable", failing.message or failing.reason)
        if pool.invalid or not pool.complete:
            fault = pool.invalid or "it lacks some of its slices"
            return Obstacle("unavailable", f"the scheduler skips its pool: {fault}")
        if node.is_closed or device.driver in node.drivers_down:
            return Obstacle("unavailable")
        if device.counters and not device.holders and (counter := device.scarce_counter()):
            return Obstacle("blocked", f"other parts of its hardware hold the {counter[2]}")
        return None

    def volumes(self, device: Device) -> list[LogicalVolume]:
        """The PVs, snapshots and Datasets on a volume group. Its slice leaves them out."""
        if device.driver != STORAGE_DRIVER or "size" not in device.spec.capacity:
            return []
        return self._volumes.get((device.node, device.label), [])

    def _node(self, name: str) -> _Node:
        if name not in self._nodes:
            cluster, node = self.cluster, self.cluster.node(name)
            is_away = any(taint.key in NOT_READY_TAINTS for taint in node.spec.taints)
            suspects = DRIVERS if name and agents.trouble(cluster, name) else ()
            self._nodes[name] = _Node(
                node.spec.unschedulable or is_away,
                {driver for driver in suspects if agents.trouble(cluster, name, driver)},
                cordons.read(node.metadata),
            )
        return self._nodes[name]

    @cached_property
    def _volumes(self) -> dict[tuple[str, str], list[LogicalVolume]]:
        by_group = defaultdict(list)
        for volume in unpublished.stored(self.cluster):
            by_group[volume.spec.node_name, volume.device_class].append(volume)
        return by_group

    @cached_property
    def _stand_ins(self) -> dict[str, list[Device]]:
        # One with neither stands for a cordon as a whole, which the node's notes tell of.
        found = [each for each in unpublished.devices(self.cluster) if each.type or each.holders]
        by_node = defaultdict(list)
        for device in (*found, *self._strays(found)):
            by_node[device.node].append(device)
        return by_node

    def _strays(self, stand_ins: list[Device]) -> list[Device]:
        """Those that are held by an allocation which names no node, such as a deleted network."""
        cluster = self.cluster
        known = {(each.driver, each.pool.name, each.name) for each in cluster.devices + stand_ins}
        found: dict[DeviceKey, Device] = {}
        for claim in cluster.claims.values():
            allocation = claim.status.allocation
            for result in allocation.devices.results if allocation else ():
                key = (result.driver, result.pool, result.device)
                if key not in known and not result.admin_access:
                    found.setdefault(key, self._stray(result)).holders.append(Holder(claim, result))
        return list(found.values())

    def _stray(self, result: api.Result) -> Device:
        """Nearly every driver names a node's pools after the node."""
        place, _, kind = result.pool.partition("/")
        typed = {"type": api.Attribute(string=kind.rpartition("/")[2])}
        spec = api.SliceDevice(result.device, typed if result.driver in DRIVERS else {})
        node = place if place in self.cluster.nodes else ""
        return Device(Pool(result.driver, result.pool, 0, 0), spec, node, [], {})


def _covering(of_node: Cordons, device: Device) -> Cordon | None:
    """A cordon holds before the agent has answered it, as while the agent is down."""
    names = (device.name, device.label, device.text(PCIE_ROOT), device.text(PCI_BUS_ID))
    is_ours = device.driver in DRIVERS
    return of_node.covering(DeviceRef(device.driver, device.type, *names)) if is_ours else None
