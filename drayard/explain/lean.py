"""What `why` keeps of the objects that are not the subject of its question.

A large cluster has tens of thousands, and most of their values occur again and again.
"""

from collections.abc import Collection, Hashable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from dra.kube import resources as api
from dra.kube.objects import Metadata, Node, NodeStatus
from drayard.scheduling.components import Component
from drayard.scheduling.pods import Pod, PodSpec
from lvm.api.logicalvolume import LogicalVolume

T = TypeVar("T", bound=Hashable)


class Trimmer:
    def __init__(self, subjects: Collection[Pod], pvcs: Collection[str]) -> None:
        self._pods = {pod.metadata.key for pod in subjects}
        self._claims = {key for pod in subjects for key in pod.claim_keys}
        self._pvcs = set(pvcs)
        self._shared: dict[Any, Any] = {}

    def pod(self, pod: Pod) -> Pod:
        """Another pod matters for what it requests of its node."""
        if pod.metadata.key in self._pods or not self._pvcs.isdisjoint(pod.pvcs):
            return pod
        spec = pod.spec
        needs = PodSpec(spec.containers, spec.init_containers, spec.resources, spec.overhead)
        needs = self._shared.setdefault(msgspec.json.encode(needs), needs)
        placed = self._shared.setdefault(
            (id(needs), spec.node_name), replace(needs, node_name=spec.node_name)
        )
        return Pod(self._named(pod.metadata), placed)

    def claim(self, claim: api.ResourceClaim) -> api.ResourceClaim:
        """Another claim matters for what it holds, and for whom."""
        allocation = claim.status.allocation
        if claim.metadata.key in self._claims or not allocation:
            return claim
        held = api.ClaimAllocation(api.AllocatedDevices(allocation.devices.results))
        status = api.ClaimStatus(held, claim.status.reserved_for)
        return api.ResourceClaim(self._named(claim.metadata), status=status)

    def slice(self, found: api.ResourceSlice) -> api.ResourceSlice:
        devices, driver = tuple(map(self._device, found.spec.devices)), found.spec.driver
        spec = replace(found.spec, devices=devices, driver=self._share(driver))
        return api.ResourceSlice(self._named(found.metadata), spec)

    def node(self, node: Node) -> Node:
        return replace(node, status=NodeStatus(allocatable=node.status.allocatable))

    def agent(self, pod: Component) -> Component:
        ending = pod.metadata.deletion_timestamp
        return replace(pod, metadata=replace(self._named(pod.metadata), deletion_timestamp=ending))

    def volume(self, volume: LogicalVolume) -> LogicalVolume:
        metadata = replace(self._named(volume.metadata), generation=volume.metadata.generation)
        spec = replace(volume.spec, node_name=self._share(volume.spec.node_name), claim=None)
        status = self._share(volume.status)
        return replace(volume, metadata=metadata, spec=replace(spec, volume_id=""), status=status)

    def _device(self, device: api.SliceDevice) -> api.SliceDevice:
        attributes = {name: self._share(value) for name, value in device.attributes.items()}
        capacity = self._shared.setdefault(tuple(device.capacity.items()), device.capacity)
        return replace(
            device, name=self._share(device.name), attributes=attributes, capacity=capacity
        )

    def _named(self, metadata: Metadata) -> Metadata:
        return replace(_BLANK, name=metadata.name, namespace=self._share(metadata.namespace))

    def _share(self, value: T) -> T:
        shared: T = self._shared.setdefault(value, value)
        return shared


_BLANK = Metadata()
"""Its copies share its empty maps."""
