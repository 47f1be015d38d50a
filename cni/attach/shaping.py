"""Holding a link in a pod to its share, in both directions.

Only what is sent can be queued, so what arrives is first sent through an ifb link.
"""

import socket

from dra.device import digest
from dra.host import netlink
from dra.host.machine import Host

_ROOT, _CLASS, _INGRESS = 0x10000, 0x10001, 0xFFFF0000
_ALL_PROTOCOLS = 0x0003
_BURST_SECONDS = 0.01
_MIN_BURST_BYTES = 96 << 10  # tbf must otherwise cut up the 64 KiB packets of segment offload
_QUEUE_SECONDS = 0.05


def ifb_of(name: str) -> str:
    return f"ifb-{digest(name)}"


async def make_ifb(host: Host, netns: str, name: str, bits_per_second: int) -> None:
    """The half that does not need the link, and so can be done while the plugins make it."""

    def make(session: netlink.Session) -> None:
        session.link("add", ifname=ifb_of(name), kind="ifb", txqlen=1000)
        ifb = socket.if_nametoindex(ifb_of(name))
        _queue(session, ifb, bits_per_second // 8)
        # Only now, since the kernel pauses to swap the queue of a link that is up.
        session.link("set", index=ifb, state="up")

    await netlink.change(host, "ifb-add", make, netns=netns)


async def limit(host: Host, netns: str, name: str, bits_per_second: int) -> None:
    def shape(session: netlink.Session) -> None:
        link, ifb = socket.if_nametoindex(name), socket.if_nametoindex(ifb_of(name))
        _queue(session, link, bits_per_second // 8)
        session.tc("add", "ingress", link, _INGRESS)
        session.tc(
            "add-filter",
            "u32",
            link,
            parent=_INGRESS,
            protocol=_ALL_PROTOCOLS,
            prio=1,
            keys=["0x0/0x0+0"],
            target=_CLASS,
            action={"kind": "mirred", "direction": "egress", "action": "redirect", "ifindex": ifb},
        )

    # One step, since a link that is half shaped is deleted like any other.
    await netlink.change(host, "shape", shape, netns=netns)


def _queue(session: netlink.Session, index: int, rate: int) -> None:
    burst = max(int(rate * _BURST_SECONDS), _MIN_BURST_BYTES)
    if rate < 2**32:
        limit = burst + int(rate * _QUEUE_SECONDS)
        session.tc("add", "tbf", index, _ROOT, rate=rate, burst=burst, limit=limit)
    else:  # pyroute2's tbf has no 64-bit rate
        session.tc("add", "htb", index, _ROOT, default=_CLASS & 0xFFFF)
        sizes = {"burst": burst, "cburst": burst, "quantum": _MIN_BURST_BYTES}
        session.tc("add-class", "htb", index, _CLASS, parent=_ROOT, rate=rate, **sizes)
