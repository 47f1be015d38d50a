"""One look at the host's links, live or recorded."""

import socket
import struct
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from cni.addresses import spans
from cni.config import Config, Match
from cni.discovery import identity, rdma, sysfs
from cni.links import HostLinks, Link, host_uses
from dra.device import Topology, common_topology
from dra.host import netlink, threads
from dra.host.machine import Host
from dra.host.netlink import Message
from dra.host.pci import Bus

_OF_PODS = ("veth", "netkit", "tun")
_ALWAYS = ("", "ipoib", "vlan", "vxlan")
_IFF_LOWER_UP = 0x10000
_IFLA_MTU, _IFLA_LINK, _IFLA_MASTER, _IFLA_IFALIAS = 4, 5, 10, 20
_IFLA_LINK_NETNSID, _IFLA_PERM_ADDRESS = 37, 54
_IFLA_INFO_DATA, _IFLA_VLAN_OR_VXLAN_ID, _IFLA_VXLAN_LINK = 2, 1, 3
_IFA_ADDRESS, _IFA_LOCAL, _RTA_OIF, _RTA_MULTIPATH = 1, 2, 4, 9
Wanted = Callable[[Link], bool]


async def look(host: Host, config: Config, held: Collection[Link] = ()) -> HostLinks:
    """`held` are the links that claims use, which stay in view whatever they are called now."""
    wanted = is_wanted(config, held)
    found = await threads.call(lambda: (_recorded if host.recorded else _live)(host, wanted))
    if config.allows_vfio:
        from cni.discovery import vfio

        found = await threads.call(partial(vfio.completed, host, config, found))
    return identity.pinned(found, held)


def parse_link(message: Message) -> Link:
    """Every pod's start makes the kernel tell of links, so only what a `Link` holds is decoded."""
    index, flags = struct.unpack_from("iI", message.body, 4)
    found = netlink.attributes(message.body[16:])
    info = netlink.attributes(found.get(netlink.IFLA_LINKINFO, b""))
    kind, lower, tag = _text(info, netlink.IFLA_INFO_KIND), _number(found, _IFLA_LINK), 0
    if kind in ("vlan", "vxlan"):
        data = netlink.attributes(info.get(_IFLA_INFO_DATA, b""))
        tag = _number(data, _IFLA_VLAN_OR_VXLAN_ID)
        if kind == "vxlan":
            lower = _number(data, _IFLA_VXLAN_LINK) or lower
    elsewhere = kind in _OF_PODS or _IFLA_LINK_NETNSID in found
    return Link(
        index=index,
        name=_text(found, netlink.IFLA_IFNAME),
        mac=found.get(netlink.IFLA_ADDRESS, b"").hex(":"),
        mtu=_number(found, _IFLA_MTU),
        up=bool(flags & netlink.IFF_UP),
        carrier=bool(flags & _IFF_LOWER_UP),
        kind=kind,
        alias=_text(found, _IFLA_IFALIAS),
        master=_number(found, _IFLA_MASTER),
        lower=0 if elsewhere or lower == index else lower,
        tag=tag,
        permanent_mac=found.get(_IFLA_PERM_ADDRESS, b"").hex(":"),
    )


def _text(attributes: Mapping[int, bytes], kind: int) -> str:
    return attributes.get(kind, b"").rstrip(b"\0").decode(errors="replace")


def _number(attributes: Mapping[int, bytes], kind: int) -> int:
    return int.from_bytes(attributes.get(kind, b""), sys.byteorder)


def all_links() -> list[Link]:
    """Those of this thread's namespace. It blocks."""
    return list(map(parse_link, netlink.dump(netlink.GET_LINK, is_usable_link)))


def _live(host: Host, wanted: Wanted) -> HostLinks:
    links = [link for link in all_links() if link.kind not in _OF_PODS or wanted(link)]
    # Decoded here, because pyroute2 takes 10 MiB that an agent with no claims can do without.
    owners = dict(map(_address_and_link, netlink.dump(netlink.GET_ADDRESS, is_global_address)))
    routes = netlink.dump(netlink.GET_ROUTE, is_default_route)
    defaults = {index for route in routes for index in _outgoing_links(route)}
    addresses = {index: address for address, index in reversed(owners.items())}
    found = _described(host, wanted, links, host_uses(links, defaults, addresses))
    return replace(found, addresses=frozenset(map(spans.parse, owners)))


def _address_and_link(message: Message) -> tuple[str, int]:
    """Where there is a local address, the other one is the peer's."""
    family, index = struct.unpack_from("BxxxI", message.body)
    found = netlink.attributes(message.body[8:])
    return socket.inet_ntop(family, found.get(_IFA_LOCAL) or found[_IFA_ADDRESS]), index


def _outgoing_links(route: Message) -> Iterator[int]:
    found = netlink.attributes(route.body[12:])
    if _RTA_OIF in found:
        yield _number(found, _RTA_OIF)
    hops = found.get(_RTA_MULTIPATH, b"")
    while hops:
        length, index = struct.unpack_from("Hxxi", hops)
        yield index
        hops = hops[length:]


def _recorded(host: Host, wanted: Wanted) -> HostLinks:
    links, names = sysfs.recorded_links(host), sysfs.recorded_default_routes(host)
    uses = host_uses(links, {link.index for link in links if link.name in names}, {})
    notes = ["a recording holds no addresses, so a NIC that the host uses may be shown as offered"]
    found = _described(host, wanted, links, uses)
    return replace(found, notes=(*(notes if links else ()), *found.notes))


def _described(
    host: Host, wanted: Wanted, links: Sequence[Link], uses: Mapping[int, str]
) -> HostLinks:
    bus = Bus(host)
    found = [
        replace(sysfs.describe(host, bus, link), host_use=uses.get(link.index, ""))
        for link in filter(wanted, links)
    ]
    ports = list(rdma.ports(host))
    found = rdma.assign(host, found, ports)
    found += (sysfs.describe_bare(host, bus, link) for link in rdma.bare_links(host, found, ports))
    placed = (
        replace(
            link, topology=_of_bond([member for member in found if member.master == link.index])
        )
        if link.kind == "bond"
        else link
        for link in found
    )
    by_name = sorted(placed, key=lambda link: link.name)
    return HostLinks(tuple(by_name), notes=tuple(rdma.notes(host, bus)))


def _of_bond(members: Sequence[Link]) -> Topology:
    return replace(common_topology([member.topology for member in members]), pci_address=None)


def matches_of(config: Config) -> frozenset[Match]:
    """All of the config that a look depends on."""
    parents = filter(None, (network.parent_match for network in config.networks))
    return frozenset((*(rule.match for rule in config.nics), *parents))


def is_wanted(config: Config, held: Collection[Link] = ()) -> Wanted:
    indexes = {(link.index, link.kind) for link in held}
    matches = matches_of(config)
    return lambda link: (
        link.kind in _ALWAYS
        or link.lower > 0
        or (link.index, link.kind) in indexes
        or any(map(link.fits, matches))
    )


def is_usable_link(message: Message) -> bool:
    # A bridge tells of its ports with the same type of message, in a family of its own.
    family, kind = struct.unpack_from("BxH", message.body)
    return not family and kind in (sysfs.ETHERNET, sysfs.INFINIBAND)


def is_global_address(message: Message) -> bool:
    family, _, _, scope = message.body[:4]
    return family in (2, 10) and scope < netlink.SCOPE_LINK


def is_default_route(message: Message) -> bool:
    family, prefix_length = message.body[:2]
    return family in (2, 10) and not prefix_length
