"""An InfiniBand function. It has a GUID where an Ethernet one has a MAC address, VLAN and rate.

The GUID is set through the NIC, and the function takes it only when its driver is bound anew.
"""

import errno
import struct

from msgspec.structs import replace

from cni.attach import moving, vfs
from cni.claims import settings
from cni.discovery.namespaces import HOSTS
from cni.discovery.watch import Watch
from cni.links import Link
from cni.plan import Attachment, Port
from dra.base.errors import Problem
from dra.host import netlink
from dra.host.machine import Host
from dra.host.netlink import attribute

_IFLA_VFINFO_LIST, _IFLA_VF_INFO = 22, 1
_IFLA_VF_LINK_STATE, _IFLA_VF_IB_NODE_GUID, _IFLA_VF_IB_PORT_GUID = 5, 10, 11


async def set_up(host: Host, watch: Watch, attachment: Attachment, port: Port) -> Link:
    """Gives the function's link, which may have been made again."""
    keys = settings.of(attachment.chain, attachment.runtime_config)
    guid = keys.guid or port.own_guid
    await apply(host, port.link, port.taken, guid=guid, link_state=keys.link_state)
    link = await _with_guid(host, watch, port.taken, guid)
    if not link or link.guid != guid:
        raise Problem(f"{port.taken.name} did not take the GUID {guid}; see `dmesg` on the node")
    return link


async def reset(host: Host, watch: Watch, port: Port) -> None:
    """A function that had no GUID keeps the one that it was given, which saves two rebinds."""
    if not (pf := await vfs.reclaim(host, watch, port)):
        return
    await apply(host, pf, port.taken, guid=port.own_guid, link_state="auto")
    await _with_guid(host, watch, port.taken, port.own_guid)


async def apply(host: Host, pf: Link, vf: Link, *, guid: str, link_state: str) -> None:
    """A driver may lack either setting, which harms only those who ask for a change."""
    assert pf.hardware
    number = pf.hardware.vfs.index(vf.topology.pci_address)
    value = struct.pack("I4xQ", number, int(guid.replace(":", ""), 16))
    guids = attribute(_IFLA_VF_IB_NODE_GUID, value), attribute(_IFLA_VF_IB_PORT_GUID, value)
    state = struct.pack("II", number, settings.LINK_STATES.index(link_state))
    # The kernel acts on only the first GUID of a message.
    for setting in guids:
        await _set(host, "vf-guid", pf, setting, optional=guid == vf.guid)
    setting = attribute(_IFLA_VF_LINK_STATE, state)
    await _set(host, "vf-link_state", pf, setting, optional=link_state == "auto")


async def _set(host: Host, step: str, pf: Link, setting: bytes, *, optional: bool) -> None:
    body = (
        struct.pack("4xi8x", pf.index),
        attribute(_IFLA_VFINFO_LIST, attribute(_IFLA_VF_INFO, setting)),
    )
    try:
        await netlink.change_raw(
            host, step, lambda send: send(netlink.SET_LINK, *body, flags=0), netns=HOSTS
        )
    except netlink.Refused as error:
        if not (optional and error.code == errno.EOPNOTSUPP):
            raise Problem(f"{pf.name}: {error}") from error


async def _with_guid(host: Host, watch: Watch, vf: Link, guid: str) -> Link | None:
    link = await moving.on_host(host, watch, vf)
    if link and link.guid != guid:
        await vfs.rebind(host, vf)
        link = await moving.on_host(host, watch, vf)
    if not link:
        return None
    await moving.restore(host, link, replace(vf, mac=link.mac))
    return replace(link, name=vf.name, mtu=vf.mtu, up=vf.up, alias=vf.alias)
