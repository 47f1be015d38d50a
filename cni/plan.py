"""What the ledger holds for a claim: all that it takes to make its interfaces."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from cni.chain import MOVERS, Chain, Json, ipam_of
from cni.links import Link, RdmaPort
from cni.selection import Bandwidth, Selection
from dra.base.schema import convert
from dra.claim import Allocation


def id_of(device: str) -> int:
    return int(device.rpartition("-")[2])


class Terms(Struct, frozen=True, omit_defaults=True):
    """How a NIC is handed out. With no amount it goes whole; with both, a share is optional."""

    type: Literal["nic", "sriov"] = "nic"
    bandwidth: int | None = None
    attachments: int | None = None
    pinned: str = ""
    """Why it cannot move into a pod."""

    @property
    def mode(self) -> tuple[str, bool]:
        """The scheduler counts each mode apart, so it must not change under a claim."""
        return self.type, self.attachments is not None


class Port(Struct, frozen=True, omit_defaults=True):
    """An interface's part of one NIC."""

    link: Link
    terms: Terms | None
    """None for a network's parent, which the claim was not allocated."""
    whole: bool = False
    rate: int | None = None
    """Bits a second."""
    vf: Link | None = None
    trust: bool = False
    spoof_check: bool = True
    own_guid: str = ""
    """Of an InfiniBand function: the one that it has unless a network or a pod asks for another."""

    @property
    def beside_best_effort(self) -> bool:
        """Whether the NIC also serves pods that have no share of its bandwidth."""
        return not self.terms or bool(self.terms.attachments)

    @property
    def taken(self) -> Link:
        """What moves into the pod, if anything does."""
        return self.vf or self.link

    @property
    def rdma(self) -> RdmaPort | None:
        """What the pod gets. RDMA bypasses the kernel's queues, so a share of a NIC has none."""
        is_own = self.vf or (self.whole and self.terms and not self.terms.pinned)
        return self.taken.rdma_port if is_own and self.taken.rdma else None

    def with_taken(self, link: Link) -> "Port":
        return replace(self, vf=link) if self.vf else replace(self, link=link)


class Attachment(Struct, frozen=True, omit_defaults=True):
    if_name: str
    """Empty for a function that stays on the host, and for an RDMA device that comes alone."""
    allocations: tuple[Allocation, ...]
    chain: Chain
    runtime_config: Json = {}
    ports: tuple[Port, ...] = ()
    network: str = ""
    shared_vlan: int = 0
    """The VLAN of a network, as a link on the host that all of its pods have for a parent."""
    pool: Literal["node", "cluster"] | None = None
    addresses: tuple[str, ...] = ()
    """From the pool. Prepare fills them in."""
    selection: Selection = Selection()
    announce: bool = False
    """Its addresses may have been elsewhere a moment ago, so the neighbours are told."""
    nccl: bool = False
    """It carries a job's collective traffic, so the pod's files for NCCL and UCX name it."""

    @property
    def moves(self) -> bool:
        return self.chain.kind in MOVERS

    @property
    def vfio(self) -> bool:
        """If so, `if_name` is only what the pod's network-status calls it."""
        return self.chain.kind == "vfio"

    @property
    def has_link(self) -> bool:
        return bool(self.if_name) and not self.vfio

    @property
    def address(self) -> str:
        """The PCI address of what it takes, where that is one device."""
        return self.ports[0].taken.topology.pci_address or ""

    @property
    def needs_sandbox(self) -> bool:
        return bool(self.if_name) or self.chain.kind == "rdma-device"

    @property
    def has_rdma(self) -> bool:
        """Whether the pod gets an RDMA device, or an InfiniBand function."""
        return not self.vfio and any(port.rdma or port.own_guid for port in self.ports)

    @property
    def port_names(self) -> list[str]:
        """What each port's link is called in the pod."""
        if self.chain.kind != "bond":
            return [self.if_name if self.has_link else "" for _ in self.ports]
        return [f"{self.if_name[:12]}_{number}" for number in range(len(self.ports))]

    @property
    def limits(self) -> dict[str, Bandwidth]:
        """Of each link in the pod: what the pod asks for itself, within its share of the NIC.

        A share that is the NIC's own speed needs no limit.
        """
        limits = {}
        if "bandwidth" in self.runtime_config and not self.chain.shapes:
            limits[self.if_name] = convert(self.runtime_config["bandwidth"], Bandwidth, source="")
        for name, port in zip(self.port_names, self.ports, strict=True):
            if port.rate != port.link.speed:
                limits[name] = limits.get(name, Bandwidth()).capped(port.rate)
        return {name: limit for name, limit in limits.items() if name and limit}

    @property
    def mac(self) -> str:
        """The address that the link must have, whether or not a plugin declares the capability."""
        binding = self.selection.name or self.announce
        return str(self.runtime_config.get("mac", "")).lower() if binding else ""

    @property
    def is_announced(self) -> bool:
        """Whether its addresses may have been another interface's a moment ago."""
        return self.announce or bool(self.selection.name) or "ips" in self.runtime_config

    @property
    def is_listed(self) -> bool:
        """Whether the pod's network-status has it. Whereabouts frees the leases that it lacks."""
        return bool(self.selection.name) or ipam_of(self.chain.main) == "whereabouts"

    @property
    def names(self) -> set[str]:
        return {self.if_name, *self.port_names} - {""}

    @property
    def ids(self) -> Iterator[tuple[str, int, str]]:
        """Each VLAN or VXLAN id in use: kind, number, and the pool that counts it, if any does."""
        own = [
            allocation for allocation in self.allocations if allocation.type in ("vlan", "vxlan")
        ]
        for allocation in own:
            yield allocation.type, id_of(allocation.device), allocation.pool
        of_vfs = self.chain.main.get("vlan") if self.network and self.moves and not own else 0
        if tag := self.shared_vlan or of_vfs:
            yield "vlan", tag, ""

    def use_of(self, port: Port) -> "Use":
        stacking = self.chain.stacking
        guaranteed = port.whole or (port.rate is not None and not port.beside_best_effort)
        out_of = (port.terms.bandwidth or 0) if port.terms and port.beside_best_effort else None
        rate = port.rate or 0
        return Use(port.link.id, port.whole, rate, guaranteed, stacking, self.shared_vlan, out_of)


class Use(Struct, frozen=True):
    """What one port means for the others on its NIC."""

    nic: str
    whole: bool
    rate: int
    guaranteed: bool
    stacking: str
    shared_vlan: int
    out_of: int | None
    """The NIC's bandwidth, where pods with no share get what the shares leave of it."""


class Plan(Struct, frozen=True, dict=True):
    attachments: tuple[Attachment, ...]

    @cached_property
    def uses(self) -> list[Use]:
        """Kept, because each new claim is checked against all of them."""
        return [
            attachment.use_of(port) for attachment in self.attachments for port in attachment.ports
        ]

    @cached_property
    def ids(self) -> list[tuple[str, int, str]]:
        return [tag for attachment in self.attachments for tag in attachment.ids]

    @cached_property
    def has_interfaces(self) -> bool:
        """If not, it only holds functions that stay on the host, and waits for no sandbox."""
        return any(attachment.needs_sandbox for attachment in self.attachments)

    @property
    def place_in_pod(self) -> list[tuple[int, str]]:
        """Sorts a pod's claims by their interfaces' names, with net2 before net10."""
        return [(len(attachment.if_name), attachment.if_name) for attachment in self.attachments]

    @property
    def through_vfio(self) -> list[Attachment]:
        return [attachment for attachment in self.attachments if attachment.vfio]

    @property
    def complete(self) -> bool:
        return all(attachment.addresses for attachment in self.attachments if attachment.pool)
