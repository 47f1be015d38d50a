"""NICs, networks and ids as DRA devices. The controller makes the cluster's with the same code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from cni import link_types
from cni.api import parents
from cni.config import MIN_BANDWIDTH, Network, VlanRange
from cni.discovery import resources
from cni.discovery.nics import Nic
from dra.device import Capacity, Device, Value

PLUGIN_DOMAIN = "plugins.drayard.io"


def cluster_pool(type: str, network: str = "") -> str:
    """The name of a pool that the controller publishes."""
    return f"cluster/{network or 'ids'}/{type}"


def of_nic(
    nic: Nic,
    ready_plugins: Iterable[str],
    networks: Sequence[str] = (),
    parentless: Iterable[str] = (),
    of_vfio: Mapping[str, Value] | None = None,
) -> Device:
    """`networks` are those whose parent it is."""
    link, terms, hardware = nic.link, nic.terms, nic.link.hardware
    capacity = {}
    if terms.type == "sriov":
        capacity["vfs"] = Capacity(nic.vf_count, default=1, maximum=1)
        for name, count in sorted(nic.resources.items())[: resources.MAX_PER_NIC]:
            capacity[name] = Capacity(count, default=0, minimum=0, maximum=1)
    elif terms.attachments:
        capacity["attachments"] = Capacity(terms.attachments, default=1)
    if terms.bandwidth and terms.attachments:
        capacity["bandwidth"] = Capacity(terms.bandwidth, default=0, minimum=0, step=MIN_BANDWIDTH)
    elif terms.bandwidth:
        capacity["bandwidth"] = Capacity(terms.bandwidth, minimum=MIN_BANDWIDTH)
    attributes: dict[str, Value] = {
        "name": link.name,
        "cni.networking.x-k8s.io/name": link.name,
        "movable": terms.type == "nic" and not terms.pinned and not link.is_bare,
        "mac": link.mac,
        "mtu": link.mtu or None,
        "speed": link.speed,
        "driver": hardware.driver if hardware else None,
        "pciId": hardware.pci_id if hardware else None,
        "kind": None if hardware else link.kind,
        "rdma": link.rdma,
        "rdmaProtocol": link.rdma_port.protocol if link.rdma_port and link.rdma else None,
    }
    attributes |= of_vfio or {}
    attributes |= {
        f"{PLUGIN_DOMAIN}/{re.sub(r'[-.]', '_', plugin)}": True
        for plugin in ready_plugins
        if link_types.can_carry(link, plugin)
    }
    attributes |= parents.attributes(networks, parentless if terms.type == "nic" else ())
    # Last, since a device that has no room for all of its attributes needs these least.
    if port := link.rdma_port:
        mode = "exclusive" if port.exclusive else "shared"
        attributes |= {"rdmaDevice": port.device, "rdmaMode": mode, "guid": link.guid}
    attributes.setdefault("vfio", False)  # last, so that it takes no network's room
    return Device(
        name=link.id,
        type=terms.type,
        label=link.name,
        attributes=attributes,
        capacity=capacity,
        shared=bool(capacity),
        topology=link.topology,
        unhealthy=nic.unhealthy,
        aliases=nic.aliases,
        dependents=tuple(("network", network) for network in networks),
    )


def of_network(network: Network, addresses: int | None, unhealthy: str = "") -> Device:
    return Device(
        name=network.name,
        type="network",
        label=network.name,
        attributes={
            "name": network.name,
            "plugin": network.chain.kind,
            "scope": "cluster" if network.cluster_wide else "node",
            "vlan": network.vlan,
            "hasParent": bool(network.parent),
            "resourceName": network.resource_name,
        },
        capacity={}
        if addresses is None
        else {"addresses": Capacity(addresses, default=1, maximum=1)},
        shared=True,
        unhealthy=unhealthy,
    )


@lru_cache(maxsize=8)
def of_ids(
    kind: str, ranges: tuple[VlanRange, ...], scope: str, withheld: frozenset[int]
) -> tuple[Device, ...]:
    """Cached, since there may be thousands, and they are asked for on every change of a link."""
    return tuple(
        Device(f"{kind}-{number}", kind, attributes={"id": number, "scope": scope})
        for id_range in ranges
        if id_range.scope == scope
        for number in id_range.numbers
        if number not in withheld
    )
