"""Giving the host back what an interface took from it, as it was. It can be repeated."""

from collections.abc import Sequence

from cni.attach import moving, vfs
from cni.discovery.watch import Watch
from cni.links import Link
from cni.plan import Attachment, Port
from dra.host.machine import Host


async def give_back(
    host: Host, watch: Watch, uid: str, attachment: Attachment, netns: str, inside: Sequence[Link]
) -> None:
    """`inside` are the pod's links as they were before the plugins' DEL."""
    if attachment.chain.kind == "ipoib":
        from cni.attach import ipoib

        await ipoib.remove_unmoved(host, attachment, uid)
    if not attachment.moves and not attachment.has_rdma:
        return
    for port in attachment.ports:
        if attachment.moves:
            await moving.move_back(host, port.taken, netns)
        if port.rdma:
            from cni.attach import rdma_devices

            await rdma_devices.give_back(host, watch, port, netns)
        if attachment.moves:
            await _reset(host, watch, port)
        if attachment.moves and port.rdma:
            just_moved = moving.find_moved(inside, port.taken) is not None
            await rdma_devices.restore_software(host, watch, port, just_moved=just_moved)
        await watch.refresh()  # the next claim may be planned at once


async def _reset(host: Host, watch: Watch, port: Port) -> None:
    if port.own_guid:
        from cni.attach import infiniband

        await infiniband.reset(host, watch, port)
    elif port.vf:
        await vfs.reset(host, watch, port)
    elif link := await moving.on_host(host, watch, port.link):
        await moving.restore(host, link, port.link)
