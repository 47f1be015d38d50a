"""Where the agent packs or reads netlink by hand, against pyroute2 doing the same."""

import asyncio
import ctypes
import socket
import sys
import time
from collections.abc import Awaitable, Callable

from cni.attach import shaping
from cni.discovery import namespaces, scan
from cni.selection import Bandwidth
from dra.host import netlink, threads
from dra.host.machine import Host
from lab.bench import _figures
from lab.programs import run

RUNS = 40
PODS = 110
RATE = 10**8
_LIMITS = Bandwidth().capped(RATE)
_CLONE_NEWNET = 0x40000000
_OWN = namespaces.HOSTS
_BUCKET = {"rate": RATE // 8, "burst": 125_000, "limit": 750_000}


async def seconds(work: Callable[[], Awaitable[object]]) -> float:
    started = time.perf_counter()
    await work()
    return time.perf_counter() - started


async def shape_by_hand(host: Host, name: str) -> None:
    await shaping.make_ifb(host, _OWN, name, _LIMITS)
    await shaping.limit(host, _OWN, name, _LIMITS)


async def shape_with_pyroute2(host: Host, name: str) -> None:
    def make_ifb(session: netlink.Session) -> None:
        session.link("add", ifname=shaping.ifb_of(name), kind="ifb", txqlen=1000)
        ifb = socket.if_nametoindex(shaping.ifb_of(name))
        session.tc("add", "tbf", ifb, 0x10000, **_BUCKET)
        session.link("set", index=ifb, state="up")

    def limit(session: netlink.Session) -> None:
        link, ifb = map(socket.if_nametoindex, (name, shaping.ifb_of(name)))
        session.tc("add", "tbf", link, 0x10000, **_BUCKET)
        session.tc("add", "ingress", link, 0xFFFF0000)
        action = {"kind": "mirred", "direction": "egress", "action": "redirect", "ifindex": ifb}
        match = {"protocol": 3, "prio": 1, "target": 0x10000, "keys": ["0x0/0x0+0"]}
        session.tc("add-filter", "u32", link, parent=0xFFFF0000, action=action, **match)

    await netlink.change(host, "ifb-add", make_ifb, netns=_OWN)
    await netlink.change(host, "shape", limit, netns=_OWN)


async def shaping_a_link(host: Host) -> None:
    times: dict[object, list[float]] = {shape_by_hand: [], shape_with_pyroute2: []}
    for _ in range(RUNS):
        for shape in (shape_by_hand, shape_with_pyroute2):
            run("ip", "link", "add", "net1", "up", "type", "veth")
            started = time.perf_counter()
            await shape(host, "net1")
            times[shape].append(time.perf_counter() - started)
            run("ip", "-batch", "-", stdin=f"link del net1\nlink del {shaping.ifb_of('net1')}\n")
    _figures.compare("Shaping a link", *times.values(), target=1)


async def listing_links(host: Host) -> None:
    pairs = (f"link add pod{number} type veth\n" for number in range(PODS // 2))
    run("ip", "-batch", "-", stdin="".join(pairs))

    def with_pyroute2(session: netlink.Session) -> object:
        return [link.get_attr("IFLA_IFNAME") for link in session.get_links()]

    ours, baseline = [], []
    for _ in range(RUNS // 4):
        ours.append(await seconds(lambda: threads.call(scan.all_links)))
        baseline.append(await seconds(lambda: netlink.change(host, "list", with_pyroute2)))
    _figures.compare(f"Listing the links among {PODS} veths", ours, baseline, target=1)


async def main() -> None:
    host = Host()
    await shaping_a_link(host)
    await listing_links(host)


if __name__ == "__main__":
    # Before any thread starts, so that every link is made in a namespace that ends with us.
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET):
        sys.exit("cannot make a network namespace; run this as root")
    asyncio.run(main())
