"""Moving a NIC into a pod, and getting it back as it was."""

import asyncio
import errno
from collections.abc import Iterable

from cni.discovery import namespaces
from cni.discovery.watch import Watch
from cni.links import Link
from dra.base.errors import Problem
from dra.host import netlink
from dra.host.machine import Host

_RETURN_SECONDS = 10


def find_moved(inside: Iterable[Link], original: Link) -> Link | None:
    """A moved link, whatever the pod calls it. Like host-device, we note its name as its alias."""
    for link in (link for link in inside if link.kind == original.kind):
        if link.alias == original.name or (original.permanent_mac or None) == link.permanent_mac:
            return link
    return None


async def move_in(host: Host, link: Link, netns: str, name: str) -> None:
    await _move(host, link, source=None, target=netns, ifname=name, ifalias=link.name)


async def move_back(host: Host, original: Link, netns: str) -> None:
    if link := find_moved(await namespaces.links_in(host, netns), original):
        await _move(
            host, link, source=netns, target=namespaces.HOSTS, ifname=_name_for(host, original)
        )


async def on_host(host: Host, watch: Watch, original: Link) -> Link | None:
    """The kernel returns hardware some time after its namespace dies. None if it never will."""
    deadline = asyncio.get_running_loop().time() + _RETURN_SECONDS
    # An InfiniBand port is there a moment before its IPoIB link is.
    while not (link := (await watch.refresh()).find(original.id)) or (
        link.is_bare and original.has_netdev
    ):
        driver = host.link_name(f"{original.hardware.path}/driver") if original.hardware else None
        if not original.hardware or not driver or driver != original.hardware.driver:
            return None
        if asyncio.get_running_loop().time() > deadline:
            raise Problem(
                f"{original.name} is not back on the host, because something keeps the pod's "
                "network namespace alive; `lsns -t net` shows what"
            )
        await asyncio.sleep(0.3)
    return link


async def restore(host: Host, link: Link, original: Link) -> None:
    """One that the host has taken into use since it came back is left alone."""
    if not link.has_netdev or not original.has_netdev:
        return
    pairs = {
        "ifalias": (link.alias, original.alias),
        "mtu": (link.mtu, original.mtu),
        # An IPoIB address begins with the number of a queue pair, which is not ours to set.
        "address": (
            link.mac,
            link.mac.removesuffix(link.guid) + original.guid
            if link.is_infiniband
            else original.mac,
        ),
    }
    changes: dict[str, object] = {}
    # A reload of its driver makes a NIC anew, and its old name may have gone to another by then.
    is_new = link.index != original.index and not link.alias and not original.is_vf
    if link.name != original.name and not is_new:
        changes["ifname"] = _name_for(host, original)
    changes |= {key: before for key, (now, before) in pairs.items() if now != before}
    if link.host_use or (not changes and link.up == original.up):
        return

    def reset(session: netlink.Session) -> None:
        session.link("set", index=link.index, state="down")
        for key, value in changes.items():
            session.link("set", index=link.index, **{key: value})
        if original.up:
            session.link("set", index=link.index, state="up")

    try:
        await netlink.change(host, "link-restore", reset)
    except netlink.Refused as error:
        if error.code != errno.EEXIST:
            raise
        raise Problem(
            f"{link.name} cannot get its name {original.name} back; "
            "rename the link that has taken it"
        ) from error


def _name_for(host: Host, original: Link) -> str:
    """The kernel gives a moved VF's name to the next new one. No rule depends on it."""
    taken = original.is_vf and host.exists(f"/sys/class/net/{original.name}")
    return "vf%d" if taken else original.name  # the next `ethN` may be that of a NIC in a pod


async def _move(host: Host, link: Link, *, source: str | None, target: str, **keys: str) -> None:
    # One message moves and renames, so no kill leaves a link that cannot be recognised.
    with namespaces.descriptor(host, target) as into:
        await netlink.change(
            host,
            "link-move",
            lambda session: session.link("set", index=link.index, net_ns_fd=into, **keys),
            netns=source,
        )
