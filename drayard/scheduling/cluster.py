"""The cluster at one moment. Its indexes are built when they are first needed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cni.api.network import NetworkObject
from cni.config import Config
from dra import cordons
from dra.cordons import Cordon, DeviceRef
from dra.device import device_name
from dra.kube import node_selection
from dra.kube import resources as api
from dra.kube.objects import ConfigMap, Metadata, Node, Object
from drayard.scheduling import pods, pools, taint_rules
from drayard.scheduling.components import Component, genuine
from drayard.scheduling.devices import Device, DeviceGroup, Pool, Usage
from drayard.scheduling.formatting import Amount, amount, short_list
from drayard.scheduling.networks import Networks, agents_config
from drayard.scheduling.pods import Pod
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api.dataset import Dataset
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import DEVICE_TYPE
from lvm.api.objects import PersistentVolume, PersistentVolumeClaim, StorageClass


@dataclass(frozen=True, eq=False)
class Cluster:
    """Objects are keyed by `metadata.key`."""

    slices: Mapping[str, api.ResourceSlice] = field(default_factory=dict)
    claims: Mapping[str, api.ResourceClaim] = field(default_factory=dict)
    classes: Mapping[str, api.DeviceClass] = field(default_factory=dict)
    rules: Mapping[str, taint_rules.TaintRule] = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)
    pods: Mapping[str, Pod] = field(default_factory=dict)
    agents: Mapping[str, Component] = field(default_factory=dict)
    controllers: Mapping[str, Component] = field(default_factory=dict)
    volumes: Mapping[str, LogicalVolume] = field(default_factory=dict)
    pvcs: Mapping[str, PersistentVolumeClaim] = field(default_factory=dict)
    pvs: Mapping[str, PersistentVolume] = field(default_factory=dict)
    storage_classes: Mapping[str, StorageClass] = field(default_factory=dict)
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    networks: Mapping[str, NetworkObject] = field(default_factory=dict)
    uncreated: frozenset[str] = frozenset()
    """Those of the networks that are only in the file that is being checked."""
    namespaces: Mapping[str, Object] = field(default_factory=dict)
    configs: Mapping[str, ConfigMap] = field(default_factory=dict)
    """Those that have the name of the agents' ConfigMap."""
    agents_file: Config | None = None
    """The agents' config, where the user has given it in place of that."""
    minor: int = 34
    """Of the API server's version, which the scheduler is taken to share."""
    hidden: Mapping[str, str] = field(default_factory=dict)
    """For each field above that the user may not list in full, a sentence that says so."""
    unseen: frozenset[str] = frozenset()
    """The same for the fields that the scheduler does not weigh, and few answers depend on."""
    unloaded: frozenset[str] = frozenset({"pvcs", "pvs", "controllers", "datasets"})
    """The fields that nobody asked for."""
    confined: Mapping[str, str] = field(default_factory=dict)
    """For the fields that were listed in one namespace, that namespace."""
    unreadable: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each field above, the keys of the objects that are there but could not be read."""

    @property
    def remarks(self) -> list[str]:
        return [
            *self.hidden.values(),
            *(
                f"partial answer: this version of Drayard cannot read the {part} {short_list(keys)}"
                for part, keys in self.unreadable.items()
                if keys
            ),
        ]

    @cached_property
    def device_groups(self) -> list[DeviceGroup]:
        groups = pools.device_groups(self.slices.values(), self.claims.values(), self.minor)
        for device in (device for group in groups if not group.node for device in group.devices):
            found = self.networks.get(device.name) if device.is_network else None
            whole = found.status.addresses if found else None
            if whole and (sharers := self.known_networks.sharers(device.name)):
                device.share_range(sharers, Usage(whole.total, whole.used))
        every = [device for group in groups for device in group.devices]
        by_node = {node: {ref.key: by for ref, by in found} for node, found in self.cordons.items()}
        for device in (device for device in every if device.node in by_node):
            device.cordon = by_node[device.node].get((device.driver, device.type, device.name))
        taint_rules.apply(self.rules.values(), every, self.classes)
        return groups

    @cached_property
    def devices(self) -> list[Device]:
        return [device for device_group in self.device_groups for device in device_group.devices]

    @cached_property
    def cordons(self) -> dict[str, list[tuple[DeviceRef, Cordon]]]:
        """By node, for those that have any: the devices that its agent has taken out of service."""
        nodes = (node.metadata for node in self.nodes.values())
        marked = (node for node in nodes if cordons.ANNOTATION in node.annotations)
        return {node.name: cordons.cordoned_devices(node) for node in marked}

    def cordon_of_group(self, node: str, group: str) -> Cordon | None:
        """Also where the agent is away, and has not reported it yet."""
        device = DeviceRef(STORAGE_DRIVER, DEVICE_TYPE, device_name(group), group)
        reported = (ref for ref, _ in self.cordons.get(node, ()) if ref.key == device.key)
        return cordons.read(self.node(node).metadata).covering(next(reported, device))

    def withdrawn(self, node: str) -> list[tuple[DeviceRef, Cordon]]:
        """Those of `cordons` that are in no slice, as in a cluster without device taints."""
        if node not in self.cordons:
            return []
        published = {(each.driver, each.type, each.name) for each in self.devices_on(node)}
        return [(ref, cordon) for ref, cordon in self.cordons[node] if ref.key not in published]

    @cached_property
    def unsettled_counters(self) -> list[Pool]:
        """Broken pools with counters. In 1.35 the scheduler meets those on every node."""
        met = dict.fromkeys(group.pool for group in self.device_groups if self.minor == 35)
        return [pool for pool in met if pool.counters and (pool.invalid or not pool.complete)]

    @cached_property
    def known_networks(self) -> Networks:
        return Networks(self.agents_file or agents_config(self.configs.values()), self.networks)

    @cached_property
    def network_devices(self) -> list[Device]:
        """One for each network: a published one, or else a stand-in."""
        published = (device for device in self.devices if device.is_network)
        every = (*self.known_networks.stand_ins, *published)
        return list({device.name: device for device in every}.values())

    @cached_property
    def node_names(self) -> list[str]:
        """Where nodes are hidden, those that slices name."""
        return sorted(self._by_node.keys() - {""} if "nodes" in self.hidden else self.nodes)

    @cached_property
    def pending(self) -> list[Pod]:
        return [pod for _, pod in sorted(self.pods.items()) if pod.status.phase == "Pending"]

    @cached_property
    def misreads_capacity(self) -> bool:
        """Whether this is Kubernetes 1.34 with consumable capacity, which has two known faults."""
        return self.minor == 34 and any(device.shared for device in self.devices)

    def sees(self, part: str, namespace: str) -> bool:
        return part not in self.hidden or self.confined.get(part) == namespace

    def knows(self, part: str, namespace: str = "") -> bool:
        """Whether an object that is not in the field does not exist."""
        is_partial = part in self.hidden or part in self.unseen or part in self.unloaded
        return not is_partial or self.confined.get(part) == namespace

    @cached_property
    def agents_by_node(self) -> dict[str, Component]:
        """Where one pod is taking the place of another, the better of the two."""
        ordered = sorted(
            genuine(self.agents.values()),
            key=lambda pod: (pod.is_ready, not pod.metadata.deletion_timestamp),
        )
        return {pod.node: pod for pod in ordered}

    def node(self, name: str) -> Node:
        return self.nodes.get(name) or Node(Metadata(name=name))

    def devices_on(self, node: str) -> list[Device]:
        """The node's own; for `""`, those that belong to no one node."""
        return [
            device
            for device_group in self._by_node.get(node, ())
            for device in device_group.devices
        ]

    def within_reach(self, node: Node) -> list[DeviceGroup]:
        name, labels = node.metadata.name, node.metadata.labels
        return self._by_node.get(name, []) + [
            device_group
            for device_group in self._by_node.get("", ())
            if not device_group.selector
            or node_selection.matches(device_group.selector, labels, name)
        ]

    def resources(self, node: str) -> dict[str, Usage]:
        """CPU, memory, pods and the rest: what the node allows, and what its pods request."""
        used: dict[str, Amount] = defaultdict(int)
        for pod in self._pods_by_node.get(node, ()):
            for name, value in pods.requests(pod.spec).items():
                used[name] += value
        return {
            name: Usage(amount(text), used[name], name != "cpu" and "/" not in name)
            for name, text in self.node(node).status.allocatable.items()
        }

    @cached_property
    def _by_node(self) -> dict[str, list[DeviceGroup]]:
        by_node = defaultdict(list)
        for device_group in self.device_groups:
            by_node[device_group.node].append(device_group)
        return dict(by_node)

    @cached_property
    def _pods_by_node(self) -> dict[str, list[Pod]]:
        by_node = defaultdict(list)
        for pod in self.pods.values():
            if not pod.finished:
                by_node[pod.spec.node_name].append(pod)
        return dict(by_node)
