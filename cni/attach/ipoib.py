"""An IPoIB child: a pod's own link on an InfiniBand port, in the port's partition or another.

It is made on the host and then moved, as some drivers need. It has a mark of ours all the while,
because when its namespace dies the kernel does not end it, but returns it to the host.
"""

import socket
import struct

from cni import link_types
from cni.claims.settings import Settings
from cni.discovery import namespaces
from cni.links import OUR_VLANS, HostLinks
from cni.plan import Attachment
from dra.device import digest
from dra.host import netlink
from dra.host.machine import Host
from dra.host.netlink import attribute

_IFLA_LINK, _IFLA_INFO_DATA = 5, 2
_PKEY, _MODE, _UMCAST = 1, 2, 3


async def make(host: Host, attachment: Attachment, keys: Settings, netns: str, uid: str) -> None:
    mark, parent = _mark(attachment, uid), attachment.ports[0].link
    options = {_UMCAST: 1, _MODE: host.read(f"/sys/class/net/{parent.name}/mode") == "connected"}
    if keys.pkey is not None:
        options[_PKEY] = link_types.parse_pkey(keys.pkey)

    def add(send: netlink.Send) -> None:
        """pyroute2 drops these options in silence, which would leave it in the port's partition."""
        data = (attribute(key, struct.pack("H", value)) for key, value in options.items())
        kind = attribute(netlink.IFLA_INFO_KIND, b"ipoib")
        send(
            netlink.NEW_LINK,
            bytes(16),
            attribute(netlink.IFLA_IFNAME, mark.encode(), b"\0"),
            attribute(_IFLA_LINK, struct.pack("I", parent.index)),
            attribute(netlink.IFLA_LINKINFO, kind, attribute(_IFLA_INFO_DATA, *data)),
        )

    await netlink.change_raw(host, "ipoib-add", add, netns=namespaces.HOSTS)
    index = socket.if_nametoindex(mark)
    with namespaces.descriptor(host, netns) as into:
        moved = {"net_ns_fd": into, "ifname": attachment.if_name, "ifalias": mark}
        await netlink.change(
            host, "link-move", lambda session: session.link("set", index=index, **moved)
        )


async def remove_unmoved(host: Host, attachment: Attachment, uid: str) -> None:
    await netlink.delete_link(host, "ipoib-delete", ifname=_mark(attachment, uid))


async def remove_returned(host: Host, host_links: HostLinks) -> None:
    for link in host_links.returned_children:
        await netlink.delete_link(host, "ipoib-delete", index=link.index)


def _mark(attachment: Attachment, uid: str) -> str:
    return OUR_VLANS + digest(f"{uid} {attachment.if_name}")
