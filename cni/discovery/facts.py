"""All that decides what a node offers: what was found, what is configured, and what is held."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from cni.config import Config
from cni.discovery import nics
from cni.discovery.nics import Holding
from cni.links import HostLinks
from cni.plan import Plan
from dra.cordons import NONE, Cordons
from dra.ledger import Record


class Readiness(Struct, frozen=True):
    plugins: tuple[str, ...] = ()
    """Those that are installed and ready."""
    networks: Mapping[str, str] = {}
    """Why a network's plugins, or the kernel, cannot make its links; empty where they can."""


class Held(Struct, frozen=True):
    nics: Mapping[str, Holding] = {}
    networks: frozenset[str] = frozenset()
    addresses: frozenset[str] = frozenset()
    counted: Mapping[tuple[str, str], int] = {}
    """How many interfaces that have their addresses are allocated each pool's device."""
    ids: frozenset[tuple[str, int, str]] = frozenset()
    """As `Attachment.ids` gives them."""
    parents: Mapping[str, str] = {}
    """By a NIC's id, a network whose pods have their links on it."""
    stacking: Mapping[tuple[str, int], str] = {}
    """By a NIC's id and a shared VLAN, the kind of links that pods have on it."""


class Facts(Struct, frozen=True):
    node: str
    labels: Mapping[str, str] | None
    """None where there is no cluster to ask."""
    config: Config
    host_links: HostLinks
    readiness: Readiness
    held: Held = Held()
    faults: Mapping[str, str] = {}
    foreign: frozenset[str] = frozenset()
    """Addresses of this node's own pools that others hold."""
    blocks: frozenset[str] | None = None
    """The subnets that this node has taken from pools; None where there is no cluster to ask."""
    advertised: Mapping[str, str] = {}
    """By PCI address, the resource as which a device plugin hands a function out."""
    cordons: Cordons = NONE


def held(records: Iterable[Record[Plan]]) -> Held:
    records = list(records)
    attachments = [attachment for record in records for attachment in record.state.attachments]
    addressed = [attachment for attachment in attachments if attachment.addresses]
    return Held(
        nics.holdings(attachments),
        frozenset(attachment.network for attachment in attachments),
        frozenset(address for attachment in addressed for address in attachment.addresses),
        Counter(
            (allocation.pool, allocation.device)
            for attachment in addressed
            for allocation in attachment.allocations
        ),
        frozenset(tag for record in records for tag in record.state.ids),
        {
            port.link.id: attachment.network
            for attachment in attachments
            for port in attachment.ports
            if not port.terms
        },
        {
            (use.nic, use.shared_vlan): use.stacking
            for record in records
            for use in record.state.uses
            if use.stacking
        },
    )


def ids_of_host(host_links: HostLinks, kind: str) -> dict[int, str]:
    return {
        link.tag: f"the host's {link.name} uses it"
        for link in host_links.links
        if link.kind == kind and not link.is_ours
    }


def ids_of_pods(held: Held, kind: str, *, uncounted_by: str | None = None) -> dict[int, str]:
    """After an edit of the config, a pod's id may be in a pool that knows nothing of that pod."""
    return {
        tag: "a pod that started before the config changed still uses it"
        for its_kind, tag, pool in held.ids
        if its_kind == kind and pool != uncounted_by
    }
