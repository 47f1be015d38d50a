"""Stand-ins for devices that are in no slice, and that hold something or are cordoned.

The kubelet deletes a node's slices soon after its agent has gone, and a cluster without device
taints has no way to list a device that is out of service.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from dra import cordons, slices
from dra.device import device_name
from dra.kube import resources as api
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device, DeviceKey, Holder, Pool, node_of
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import accounting
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import DEVICE_TYPE


def devices(cluster: Cluster) -> list[Device]:
    stand_ins = _StandIns(cluster)
    persistent: Counter[tuple[str, str]] = Counter()
    for volume in stored(cluster):
        persistent[volume.spec.node_name, volume.device_class] += volume.actual
    for node, group in persistent:
        stand_ins.add(STORAGE_DRIVER, node, DEVICE_TYPE, device_name(group), group)
    for node in cluster.cordons:
        for ref, cordon in cluster.withdrawn(node):
            if device := stand_ins.add(ref.driver, node, ref.type, ref.name, ref.label):
                device.cordon = cordon
    for claim in cluster.claims.values():
        stand_ins.add_holders(claim)
    for node in cluster.cordons:
        covering = {cordon for _, cordon in cluster.cordons[node]}
        for cordon in set(cordons.read(cluster.node(node).metadata).cordons) - covering:
            stand_ins.add_unreported(node, cordon)
    found = [device for _, device in sorted(stand_ins.found.items())]
    for device in found:
        device.spec = _with_capacity(cluster, device, persistent[device.node, device.label])
    return found


def stored(cluster: Cluster) -> Iterator[LogicalVolume]:
    """Those that take bytes."""
    for _, volume in sorted(cluster.volumes.items()):
        if volume.actual and volume.status.phase not in ("Lost", "Removed"):
            yield volume


class _StandIns:
    def __init__(self, cluster: Cluster) -> None:
        self._published = {(each.driver, each.pool.name, each.name) for each in cluster.devices}
        self._named = {(each.driver, each.node, each.type, each.name) for each in cluster.devices}
        self._on_node: defaultdict[str, list[Device]] = defaultdict(list)
        self.found: dict[DeviceKey, Device] = {}

    def add(
        self, driver: str, node: str, kind: str, name: str, label: str = "", pool: str = ""
    ) -> Device | None:
        """None where a slice has it."""
        key = (driver, pool or slices.pool_name(node, kind), name)
        if key in self._published or (driver, node, kind, name) in self._named:
            return None
        if key not in self.found:
            texts = {"type": kind, "name": label, "class": label}
            attributes = {key: api.Attribute(string=text) for key, text in texts.items() if text}
            spec = api.SliceDevice(name, attributes)
            self.found[key] = Device(Pool(driver, key[1], 0, 0), spec, node, [], {})
            self._on_node[node].append(self.found[key])
        return self.found[key]

    def add_unreported(self, node: str, cordon: cordons.Cordon) -> None:
        """No agent has said what it covers. If no stand-in has its name, it gets its own."""
        named = [
            each
            for each in self._on_node[node]
            if cordon.covers(cordons.DeviceRef(each.driver, each.type, each.name, each.label))
        ]
        if not named and (own := self.add(cordon.driver, node, "", str(cordon))):
            named = [own]
        for device in named:
            device.cordon = cordon

    def add_holders(self, claim: api.ResourceClaim) -> None:
        node = node_of(claim)
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            kind = result.pool.rpartition("/")[2] if result.driver in DRIVERS else ""
            is_local = not kind or result.pool == slices.pool_name(node, kind)
            if not node or not is_local or result.admin_access:
                continue
            if device := self.add(result.driver, node, kind, result.device, pool=result.pool):
                device.holders.append(Holder(claim, result))


def _with_capacity(cluster: Cluster, device: Device, persistent: int) -> api.SliceDevice:
    """A group's size is in its node's account. Of any other, only what is held is known."""
    totals: Counter[str] = Counter()
    for holder in device.holders:
        totals.update({name: int(value) for name, value in holder.consumed.items()})
    if device.type == DEVICE_TYPE:
        account = accounting.read(cluster.node(device.node).metadata)
        entry = account.classes.get(device.label) if account else None
        totals["size"] = max(totals["size"], entry.size - persistent if entry else 0)
    capacity = {name: api.DeviceCapacity(str(total)) for name, total in totals.items()}
    return api.SliceDevice(device.name, device.spec.attributes, capacity, bool(capacity))
