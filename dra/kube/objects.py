"""What all API objects share, and the core kinds that more than one part reads.

A struct holds only the fields in use and drops the rest, so change an object that others own
with `patch` or `apply`, never with `replace`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")
U = TypeVar("U")


class Struct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A part of an API object."""


class OwnerReference(Struct, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class Metadata(Struct, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone where there is no namespace."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(Struct, frozen=True):
    metadata: Metadata


@dataclass(frozen=True)
class Resource(Generic[T]):
    """Where a kind of object lives in the API, and the type that it is read as."""

    api_version: str
    kind: str
    plural: str
    model: type[T]

    def read_as(self, model: type[U]) -> "Resource[U]":
        return Resource(self.api_version, self.kind, self.plural, model)


class BareCondition(Struct, frozen=True):
    """For a cache of many objects, where the words and the times would only take memory."""

    type: str
    status: str = ""


class Condition(BareCondition, frozen=True):
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    observed_generation: int = 0


def readiness(conditions: Iterable[BareCondition]) -> bool | None:
    """None until the condition Ready has been reported."""
    return next((each.status == "True" for each in conditions if each.type == "Ready"), None)


class Requirement(Struct, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Struct, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Struct, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...]


class Taint(Struct, frozen=True):
    """On a node or on a device."""

    key: str
    effect: str
    value: str = ""


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class NodeSpec(Struct, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Struct, frozen=True):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class _Conditions(Struct, frozen=True):
    conditions: tuple[BareCondition, ...] = ()


class WatchedNode(Object, frozen=True):
    """What a controller keeps of each Node."""

    spec: NodeSpec = NodeSpec()
    status: _Conditions = _Conditions()

    @property
    def ready(self) -> bool | None:
        """None until its kubelet has reported."""
        return readiness(self.status.conditions)

    @property
    def takes_pods(self) -> bool:
        return not self.spec.unschedulable and self.ready is not False


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class PodClaim(Struct, frozen=True):
    """An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Struct, frozen=True):
    pod_group_name: str = ""


class PodSpec(Struct, frozen=True):
    node_name: str = ""
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()
    host_users: bool = True


class PodStatus(Struct, frozen=True):
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim = PodClaim()


class Pod(Object, frozen=True):
    """The parts that a driver reads, such as which claims it uses."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def claim_names(self) -> set[str]:
        """Those that it names, those made from its templates, and that of extended resources."""
        entries = (
            *self.spec.resource_claims,
            *self.status.resource_claim_statuses,
            self.status.extended_resource_claim_status,
        )
        return {entry.resource_claim_name for entry in entries if entry.resource_claim_name}


NODES = Resource("v1", "Node", "nodes", Node)
NAMESPACES = Resource("v1", "Namespace", "namespaces", Object)
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", ConfigMap)
PODS = Resource("v1", "Pod", "pods", Pod)
