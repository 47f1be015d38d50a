"""Which interfaces has a running pod lost? A NIC takes them along when its driver is reloaded.

A pod that may change its links can also rename them, or move them into a namespace of its own.
That is no loss, and such a pod is not disturbed.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cni.discovery import rdma
from cni.journal import Entry, Interface
from cni.links import HostLinks
from cni.plan import Port
from dra.host.tree import Tree


class Loss(NamedTuple):
    position: int
    """Its position in the entry."""
    awaited: str
    """The host's link without which it cannot be made again; empty if it can be now."""


def is_suspect(entry: Entry, host_links: HostLinks) -> bool:
    """Whether what the host shows is a reason to look inside the pod."""
    return entry.done and any(
        interface.attachment.chain.kind == "rdma-device"
        or (interface.attachment.has_link and _host_has_changed(interface, host_links))
        for interface in entry.interfaces
    )


def of_rdma_devices(host: Tree, entry: Entry, host_links: HostLinks) -> Iterator[Loss]:
    """Those that came with no link. One that is made anew is on the host, or has other nodes."""
    for number, interface in enumerate(entry.interfaces):
        attachment = interface.attachment
        port = attachment.ports[0] if attachment.chain.kind == "rdma-device" else None
        if not port or not port.rdma:
            continue
        has_left = port.rdma.exclusive and host.exists(rdma.DEVICES / port.rdma.device)
        if has_left or set(interface.device_nodes) - set(rdma.nodes(host, attachment)):
            yield Loss(number, "" if _is_back(port, host_links) else port.taken.name)


def has_stale_rdma(host: Tree, interface: Interface) -> bool:
    """Whether the RDMA device beside a link has gone, or was made anew.

    A reload of the RDMA driver leaves the link alone, and may give the old nodes to another NIC.
    """
    attachment = interface.attachment
    if not (attachment.has_link and interface.device_nodes):
        return False
    return bool(set(interface.device_nodes) - set(rdma.nodes(host, attachment))) or any(
        not rdma.exists(host, port.taken)
        or rdma.name_now(host, port.taken) != port.rdma.device
        or (port.rdma.exclusive and host.exists(rdma.DEVICES / port.rdma.device))
        for port in attachment.ports
        if port.rdma
    )


def lacks_a_name(entry: Entry, inside: Mapping[str, int]) -> bool:
    """`inside` has the indexes of the pod's links, by name."""
    attachments = (interface.attachment for interface in entry.interfaces)
    return any(each.names - inside.keys() for each in attachments if each.has_link)


def find(
    host: Tree, entry: Entry, inside: Mapping[str, int], host_links: HostLinks
) -> Iterator[Loss]:
    for number, interface in enumerate(entry.interfaces):
        attachment = interface.attachment
        if not attachment.has_link:
            continue
        is_missing = _is_missing(interface, attachment.if_name, inside)
        if not attachment.moves:
            # With no index on record, a link that was renamed looks like one that is gone.
            if is_missing and (
                attachment.if_name in interface.indexes or _host_has_changed(interface, host_links)
            ):
                parents = [
                    (port.link.name, host_links.find(port.link.id)) for port in attachment.ports
                ]
                yield Loss(
                    number, next((name for name, now in parents if not now or not now.up), "")
                )
            continue
        lost = [
            port
            for name, port in zip(attachment.port_names, attachment.ports, strict=True)
            if _is_missing(interface, name, inside)
            and _has_left(host, port, name in interface.indexes, host_links)
        ]
        awaited = next((port.taken.name for port in lost if not _is_back(port, host_links)), "")
        bond_is_gone = attachment.chain.kind == "bond" and is_missing and bool(interface.indexes)
        # A bond that has a member left goes on, until all that it lost are back.
        if bond_is_gone or len(lost) == len(attachment.ports) or (lost and not awaited):
            yield Loss(number, awaited)


def _is_missing(interface: Interface, name: str, inside: Mapping[str, int]) -> bool:
    return name not in inside and interface.indexes.get(name) not in inside.values()


def _has_left(host: Tree, port: Port, had_index: bool, host_links: HostLinks) -> bool:
    """Hardware whose driver is bound, and that the host does not have, is somewhere in the pod."""
    if host_links.find(port.taken.id):
        return True
    hardware = port.taken.hardware
    return not host.link_name(f"{hardware.path}/driver") if hardware else had_index


def _is_back(port: Port, host_links: HostLinks) -> bool:
    return bool(host_links.find(port.link.id) and host_links.find(port.taken.id))


def _host_has_changed(interface: Interface, host_links: HostLinks) -> bool:
    attachment = interface.attachment
    for port in attachment.ports:
        now = host_links.find(port.link.id)
        if attachment.moves and host_links.find(port.taken.id):
            return True
        if attachment.moves and not port.vf:
            continue
        if not now or now.index != port.link.index:
            return True
        if port.vf and now.hardware and port.vf.topology.pci_address not in now.hardware.vfs:
            return True
    master = attachment.chain.main.get("master")
    return bool(attachment.shared_vlan) and all(link.name != master for link in host_links.links)
