"""The kernel's RDMA netlink, which pyroute2 lacks. The numbers are those of rdma_netlink.h."""

import struct

from cni.discovery import namespaces
from dra.host import netlink, threads
from dra.host.machine import Host
from dra.host.netlink import attribute

_NLDEV = 5 << 10
_GET, _SET, _NEW_LINK = _NLDEV + 1, _NLDEV + 2, _NLDEV + 3
_DEV_INDEX, _DEV_NAME, _NDEV_NAME, _LINK_TYPE, _NET_NS_FD = 1, 2, 51, 65, 68


async def devices_in(host: Host, netns: str) -> dict[str, int]:
    """Their indexes by name. In shared mode, every namespace has them all."""
    messages = await threads.call(
        lambda: netlink.dump(_GET, family=netlink.RDMA), netns=host.path(netns)
    )
    found = (netlink.attributes(message.body) for message in messages)
    return {
        device[_DEV_NAME].rstrip(b"\0").decode(errors="replace"): _number(device[_DEV_INDEX])
        for device in found
    }


async def move(host: Host, name: str, *, source: str, target: str) -> None:
    """A device that is not in `source` is no error."""
    if (index := (await devices_in(host, source)).get(name)) is None:
        return
    with namespaces.descriptor(host, target) as into:
        body = (
            attribute(_DEV_INDEX, struct.pack("I", index)),
            attribute(_NET_NS_FD, struct.pack("I", into)),
        )
        await _change(host, "rdma-move", _SET, body, source)


async def add(host: Host, name: str, *, driver: str, link: str, netns: str) -> None:
    """Make a software device on a link of that namespace."""
    texts = {_DEV_NAME: name, _LINK_TYPE: driver, _NDEV_NAME: link}
    body = tuple(attribute(kind, text.encode(), b"\0") for kind, text in texts.items())
    await _change(host, "rdma-add", _NEW_LINK, body, netns)


async def _change(host: Host, step: str, kind: int, body: tuple[bytes, ...], netns: str) -> None:
    await netlink.change_raw(
        host, step, lambda send: send(kind, *body, flags=0), netns=netns, family=netlink.RDMA
    )


def _number(value: bytes) -> int:
    return int(struct.unpack("I", value)[0])
