"""Every published device, joined with the claims that hold it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from cni import DRIVER as NETWORK_DRIVER
from dra.cordons import Cordon
from dra.device import device_name
from dra.kube import resources as api
from dra.kube.objects import NodeSelector, Taint
from drayard.scheduling.formatting import Amount, amount, format_amount, short_list
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api.accounting import group_name
from lvm.api.dataset import DEVICE_TYPE as DATASET

RESERVED_CLASS = "reserved-address.drayard.io"
_LABELS = {NETWORK_DRIVER: "name", STORAGE_DRIVER: "class"}
_BYTES = {"size": 512, "memory": 512, "throughput": 2**20}
"""Each is spelt in powers of two where it is a multiple of this."""

DeviceKey = tuple[str, str, str]
"""Driver, pool and device."""
CounterKey = tuple[str, str, str]
"""The slice that defines it, which matters only in Kubernetes 1.34; its set; and its name."""


def consumer_name(user: api.Consumer) -> str:
    return f"podgroup:{user.name}" if user.is_pod_group else user.name


def node_of(claim: api.ResourceClaim) -> str:
    """Empty where its devices are not one node's."""
    selector = claim.status.allocation and claim.status.allocation.node_selector
    terms = selector.node_selector_terms if selector else ()
    return ",".join(
        name for term in terms for requirement in term.match_fields for name in requirement.values
    )


def asks_for_vfio(parameters: object) -> bool:
    """Of a GPU's parameters, or of a NIC's."""
    match parameters:
        case {"vfio": True} | {"config": {"type": "vfio"} | {"plugins": [{"type": "vfio"}, *_]}}:
            return True
    return False


class Holder(Struct, frozen=True):
    claim: api.ResourceClaim
    result: api.Result

    @property
    def pods(self) -> list[str]:
        namespace, users = self.claim.metadata.namespace, self.claim.status.reserved_for
        known = (user for user in users if user.is_pod or user.is_pod_group)
        return [f"{namespace}/{consumer_name(user)}" for user in known]

    @property
    def name(self) -> str:
        """The pods, which people know by name, or else the claim."""
        return short_list(self.pods, 2, separator="+") or self.claim.metadata.key

    @property
    def consumed(self) -> dict[str, Amount]:
        return {name: amount(text) for name, text in self.result.consumed_capacity.items()}

    @property
    def is_encrypted(self) -> bool:
        """Of a scratch volume."""
        ours = self.result.driver == STORAGE_DRIVER
        return ours and any(parameters.get("encrypted") for parameters in self._parameters())

    @property
    def is_vfio(self) -> bool:
        """Whether the pod has it as a PCI device, and the host's driver has let go of it."""
        return any(map(asks_for_vfio, self._parameters()))

    def _parameters(self) -> Iterator[dict[str, Any]]:
        """Its claim's and its class's."""
        allocation, request = self.claim.status.allocation, self.result.request
        for entry in allocation.devices.config if allocation else ():
            applies = not entry.requests or {request, request.partition("/")[0]} & {*entry.requests}
            opaque = entry.opaque if applies else None
            if (
                opaque
                and opaque.driver == self.result.driver
                and isinstance(opaque.parameters, dict)
            ):
                yield opaque.parameters

    @property
    def status(self) -> api.DeviceStatus | None:
        """What the driver reported of this share: conditions, interface and addresses."""
        mine = (*key_of(self.result), self.result.share_id)
        entries = self.claim.status.devices
        return next((entry for entry in entries if (*key_of(entry), entry.share_id) == mine), None)


class Usage(Struct, frozen=True):
    total: Amount
    used: Amount
    binary: bool = False

    @property
    def free(self) -> Amount:
        return max(self.total - self.used, 0)

    def format_amount(self, value: Amount) -> str:
        return format_amount(value, self.binary)


@dataclass(eq=False, slots=True)
class Pool:
    """The newest generation of a pool."""

    driver: str
    name: str
    slices: int
    expected_slices: int
    invalid: str = ""
    """Why the scheduler takes nothing from it, such as `it lists gpu-0 twice`."""
    counters: dict[CounterKey, Amount] = field(default_factory=dict)
    """What is left of the counters that its devices share."""

    @property
    def complete(self) -> bool:
        return self.slices == self.expected_slices


@dataclass(eq=False, slots=True)
class Device:
    pool: Pool
    spec: api.SliceDevice
    node: str
    """Empty where several nodes can reach it."""
    holders: list[Holder]
    """Monitoring claims, which have admin access, hold nothing and are not among them."""
    counters: dict[CounterKey, Amount]
    """What its next allocation would take of its pool's counters."""
    reservations: tuple["Device", ...] = ()
    """Of a network with a sticky pool. The scheduler sees each as a device of its own."""
    sharers: tuple[str, ...] = ()
    """The other networks that draw on this one's addresses."""
    rules: tuple[tuple[str, Taint], ...] = ()
    """The name and the taint of each DeviceTaintRule that selects it."""
    cordon: Cordon | None = None
    _usage: dict[str, Usage] | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def driver(self) -> str:
        return self.pool.driver

    @property
    def id(self) -> str:
        return f"{self.pool.driver}/{self.pool.name}/{self.spec.name}"

    @property
    def label(self) -> str:
        """What people call it, such as `eth1`, or `ssd-group2` for a class's second group."""
        label = self.text(_LABELS.get(self.pool.driver, "")) or self.spec.name
        if self.driver == STORAGE_DRIVER and self.type == DATASET:
            return f"{self.text('namespace')}/{self.text('name')}" if self.is_published else label
        if self.driver == STORAGE_DRIVER:
            groups = (group_name(label, int(n)) for n in re.findall("-group([0-9]+)", self.name))
            return next((group for group in groups if device_name(group) == self.name), label)
        return label

    @property
    def type(self) -> str:
        return self.text("type")

    @property
    def taints(self) -> tuple[Taint, ...]:
        return self.spec.taints + tuple(taint for _, taint in self.rules)

    @property
    def is_published(self) -> bool:
        return bool(self.pool.slices)

    @property
    def is_network(self) -> bool:
        return self.driver == NETWORK_DRIVER and self.type == "network"

    @property
    def is_reservation(self) -> bool:
        return self.driver == NETWORK_DRIVER and self.type == "reserved-address"

    @property
    def reserved_for(self) -> str:
        """The pod that a reservation is kept for."""
        return f"{self.text('podNamespace')}/{self.text('podName')}"

    @property
    def all_holders(self) -> list[Holder]:
        """With those of its reservations."""
        return self.holders + [holder for kept in self.reservations for holder in kept.holders]

    @property
    def vacant(self) -> list["Device"]:
        """The reservations whose pods are away. A pod's first start holds the pool instead."""
        present = {pod for holder in self.holders for pod in holder.pods}
        return [
            kept for kept in self.reservations if not (kept.holders or kept.reserved_for in present)
        ]

    @property
    def shared(self) -> bool:
        return self.spec.allow_multiple_allocations

    @property
    def taken(self) -> bool:
        """Whether a claim has it to itself."""
        return bool(self.holders) and any(not holder.result.share_id for holder in self.holders)

    @property
    def usage(self) -> dict[str, Usage]:
        """By capacity. A device that is taken whole has none of any left."""
        if self._usage is not None:
            return self._usage
        usage = {}
        shares, taken = [holder.result.consumed_capacity for holder in self.holders], self.taken
        for name, capacity in self.spec.capacity.items():
            total = amount(capacity.value)
            used = total if taken else sum([amount(share.get(name, 0)) for share in shares])
            binary = capacity.value.endswith("i") or (name in _BYTES and not total % _BYTES[name])
            usage[name] = Usage(total, used, binary)
        self._usage = usage
        return usage

    @property
    def whole_usage(self) -> dict[str, Usage]:
        """For people, to whom a reserved address is one of the pool's that is in use."""
        if self.sharers or not self.reservations or "addresses" not in self.usage:
            return self.usage
        held = Counter(holder.name for holder in self.all_holders)
        used = (held | Counter(kept.reserved_for for kept in self.reservations)).total()
        return {"addresses": Usage(used + self.usage["addresses"].free, used)}

    def scarce_counter(self) -> CounterKey | None:
        """One that has too little left for it. One that is overdrawn stops its neighbours too."""
        scopes = {scope for scope, _, _ in self.counters}
        left = (item for item in self.pool.counters.items() if item[0][0] in scopes)
        return next((key for key, rest in left if rest < self.counters.get(key, 0)), None)

    def share_range(self, sharers: Iterable[str], whole: Usage) -> None:
        """Its slice has only a share of the free addresses, and gets more when a claim waits."""
        self.sharers, self._usage = tuple(sharers), {"addresses": whole}

    def attribute(self, name: str) -> api.Attribute | None:
        """By its name with a domain or, in the driver's own domain, without."""
        return self.spec.attributes.get(name) or self.spec.attributes.get(self.alias(name))

    def text(self, name: str) -> str:
        """An attribute's value for people; empty where there is none."""
        if not (attribute := self.attribute(name)):
            return ""
        other = attribute.bool if attribute.int is None else attribute.int
        return (
            attribute.string or attribute.version or ("" if other is None else str(other).lower())
        )

    def alias(self, name: str) -> str:
        """The other way to write the name of an attribute or capacity."""
        return api.other_spelling(name, self.pool.driver)


@dataclass(eq=False, slots=True)
class DeviceGroup:
    """The devices of one slice that the same nodes can reach."""

    pool: Pool
    slice: str
    devices: list[Device]
    node: str
    selector: NodeSelector | None
    """With neither a node nor a selector, all nodes can."""


def key_of(entry: api.Result | api.DeviceStatus) -> DeviceKey:
    return entry.driver, entry.pool, entry.device
