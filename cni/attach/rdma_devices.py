"""An interface's RDMA device into its pod, and back to the host. Each function can be repeated.

In the kernel's shared mode a device stays where it is, and the pod only gets its device nodes. In
exclusive mode it must move. Two habits of the kernel set the order of the steps:

- Moving an InfiniBand device destroys its IPoIB link, and makes a new one on the host. So the
  device goes in before its link, and comes out after it.
- Moving a link destroys the software device on it, which is therefore made again on either side.
"""

import asyncio
import errno
from collections.abc import AsyncIterator, Callable

from msgspec.structs import replace

from cni.attach import infiniband, moving, rdma_netlink
from cni.discovery import namespaces, rdma
from cni.discovery.watch import Watch
from cni.journal import Interface
from cni.links import Link
from cni.plan import Port
from dra.base.errors import Problem
from dra.host import netlink
from dra.host.machine import Host

_SOFTWARE_DRIVERS = {"roce": "rxe", "iwarp": "siw"}
_WAIT_SECONDS, _PAUSE_SECONDS = 10, 0.1


async def before_link(host: Host, watch: Watch, interface: Interface, netns: str) -> Interface:
    """Gives the interface with the host's links as they are afterwards."""
    attachment, ports = interface.attachment, []
    for port in attachment.ports:
        if port.own_guid:
            port = replace(port, vf=await infiniband.set_up(host, watch, attachment, port))
        if port.rdma and port.rdma.exclusive:
            await _move_in(host, port.taken, netns)
            port = port.with_taken(await _renewed(host, watch, port.taken))
        ports.append(port)
    return replace(interface, attachment=replace(attachment, ports=tuple(ports)))


async def after_link(host: Host, interface: Interface, netns: str) -> Interface:
    """Gives the interface with its devices' names and nodes, which a move or a rebind changes."""
    attachment = interface.attachment
    for port, name in zip(attachment.ports, attachment.port_names, strict=True):
        if port.rdma and port.rdma.software and attachment.moves:
            await _make_again(host, port.taken, name, netns)
    return await _as_found(host, interface, netns)


async def renew(host: Host, interface: Interface, netns: str) -> Interface:
    """As `after_link`, for a device that went away under a link that stayed in the pod."""
    attachment = interface.attachment
    for port, name in zip(attachment.ports, attachment.port_names, strict=True):
        if port.rdma and not rdma.exists(host, port.taken):
            if not (port.rdma.software and attachment.moves):
                raise Problem(
                    f"{name}: its RDMA device {port.rdma.device} is gone; the pod gets it again "
                    "once it is back, or delete the pod to go on without"
                )
            await _make_again(host, port.taken, name, netns)
    return await _as_found(host, interface, netns)


async def _as_found(host: Host, interface: Interface, netns: str) -> Interface:
    attachment, ports = interface.attachment, []
    for port in attachment.ports:
        if found := port.rdma:
            if found.exclusive:  # a function that was bound anew for its MAC address is back
                await _move_in(host, port.taken, netns)
            found = replace(found, device=rdma.name_now(host, port.taken))
            port = port.with_taken(replace(port.taken, rdma_port=found))
        ports.append(port)
    attachment = replace(attachment, ports=tuple(ports))
    return replace(interface, attachment=attachment, device_nodes=rdma.nodes(host, attachment))


async def give_back(host: Host, watch: Watch, port: Port, netns: str) -> None:
    """Call this once the link has left the pod. `netns` is empty if that is gone."""
    if not port.rdma or not port.rdma.exclusive:
        return
    name = rdma.name_now(host, port.taken)
    if netns:
        await rdma_netlink.move(host, name, source=netns, target=namespaces.HOSTS)

    def is_back() -> bool:
        return host.exists(rdma.DEVICES / name) or not rdma.is_anywhere(host, name)

    # The kernel itself returns a device, some time after its namespace has died.
    if not await _comes_true(is_back):
        raise Problem(
            f"the RDMA device {name} is not back on the host, because something keeps the pod's "
            "network namespace alive; `lsns -t net` shows what"
        )
    await _renewed(host, watch, port.taken)


async def restore_software(host: Host, watch: Watch, port: Port, *, just_moved: bool) -> None:
    """Call this once the link is back on the host, as it was."""
    if not port.rdma or not port.rdma.software:
        return
    if (link := (await watch.refresh()).find(port.taken.id)) and (just_moved or not link.rdma):
        await _make_again(host, port.taken, link.name, namespaces.HOSTS)


async def faults(host: Host, interface: Interface, netns: str) -> AsyncIterator[str]:
    """For the audit. Each goes on from the pod's name."""
    attachment, inside = interface.attachment, await rdma_netlink.devices_in(host, netns)
    links = {link.name: link for link in await namespaces.links_in(host, netns)}
    for port, link_name in zip(attachment.ports, attachment.port_names, strict=True):
        if port.rdma and (name := rdma.name_now(host, port.taken)) not in inside:
            yield f"lacks its RDMA device {name}"
        if port.own_guid and (link := links.get(link_name)) and link.guid != port.taken.guid:
            yield f"has the GUID {link.guid} on {link_name}, not {port.taken.guid}"
    for node in sorted(set(interface.device_nodes) - set(rdma.nodes(host, attachment))):
        yield f"was given {node}, which is no longer its RDMA device's"


async def _move_in(host: Host, link: Link, netns: str) -> None:
    name = rdma.name_now(host, link)
    try:
        await rdma_netlink.move(host, name, source=namespaces.HOSTS, target=netns)
    except netlink.Refused as error:
        if error.code != errno.EOPNOTSUPP:
            raise
        raise Problem(
            f"{link.name}: its RDMA device {name} cannot move into the pod, since its driver does "
            "not support exclusive mode; load ib_core with netns_mode=1, or claim another NIC"
        ) from error
    if name not in await rdma_netlink.devices_in(host, netns):
        raise Problem(
            f"{link.name}: its RDMA device {name} is gone; the pod starts once it is back"
        )


async def _renewed(host: Host, watch: Watch, original: Link) -> Link:
    """The link that a move of its InfiniBand device has made anew, with the old one's settings."""
    if not (original.is_infiniband and original.has_netdev):
        return original
    if not (link := await moving.on_host(host, watch, original)):
        return original
    original = replace(original, index=link.index, mac=link.mac, permanent_mac=link.permanent_mac)
    await moving.restore(host, link, original)
    return original


async def _make_again(host: Host, original: Link, link_name: str, netns: str) -> None:
    """The old device ends some time after its link has moved, and keeps its name until then."""
    port = original.rdma_port
    assert port

    if not await _comes_true(lambda: not rdma.is_anywhere(host, port.device)):
        raise Problem(
            f"{original.name}: its RDMA device {port.device} cannot be made again while the old "
            "one is in use; `rdma resource` shows by what"
        )
    driver = _SOFTWARE_DRIVERS[port.protocol]
    await rdma_netlink.add(host, port.device, driver=driver, link=link_name, netns=netns)


async def _comes_true(condition: Callable[[], bool]) -> bool:
    for _ in range(int(_WAIT_SECONDS / _PAUSE_SECONDS)):
        if condition():
            return True
        await asyncio.sleep(_PAUSE_SECONDS)
    return False
