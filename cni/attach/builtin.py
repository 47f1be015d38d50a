"""The links that no reference plugin makes: a VF's, a bond, a VXLAN and an IPoIB child."""

from ipaddress import ip_address, ip_interface

from cni.attach import moving, routes, vfs
from cni.chain import Json
from cni.claims import settings
from cni.claims.settings import Settings
from cni.discovery import namespaces
from cni.discovery.watch import Watch
from cni.invoke import result as results
from cni.plan import Attachment
from dra.host import netlink
from dra.host.machine import Host

_NO_DUPLICATE_DETECTION = 0x02


async def make(host: Host, watch: Watch, attachment: Attachment, netns: str, uid: str) -> None:
    keys = settings.of(attachment.chain, attachment.runtime_config)
    if attachment.chain.kind == "vxlan":
        await _make_vxlan(host, attachment, keys, netns)
        return
    if attachment.chain.kind == "ipoib":
        from cni.attach import ipoib

        await ipoib.make(host, attachment, keys, netns, uid)
        return
    is_bond = attachment.chain.kind == "bond"
    # Such a bond sends from one address, which the spoof check must allow on every member.
    one_mac = is_bond and (keys.mode, keys.fail_over_mac) != ("active-backup", 1)
    for port, name in zip(attachment.ports, attachment.port_names, strict=True):
        link = port.taken
        if port.vf and not port.own_guid:
            mac = (
                attachment.mac
                or keys.mac.lower()
                or (attachment.ports[0].taken if one_mac else link).mac
            )
            link = await vfs.set_up(host, watch, port, mac=mac, keys=keys)
        await moving.move_in(host, link, netns, name)
    if is_bond:
        await _make_bond(host, attachment, keys, netns)


async def configure(host: Host, attachment: Attachment, netns: str, ipam: Json) -> Json:
    """Raise the link with what IPAM gave. Gives the result that a plugin would have."""
    name, given = attachment.if_name, results.parse(ipam)
    mtu = settings.of(attachment.chain, attachment.runtime_config).mtu

    def raise_link(session: netlink.Session) -> tuple[str, int]:
        (link,) = session.link("get", ifname=name)
        index = link["index"]
        session.link("set", index=index, state="up", **({"mtu": mtu} if mtu else {}))
        for address in (ip_interface(ip.address) for ip in given.ips or ()):
            flags = {"flags": _NO_DUPLICATE_DETECTION} if address.version == 6 else {}
            prefix = address.network.prefixlen
            session.addr("add", index=index, address=str(address.ip), prefixlen=prefix, **flags)
        routes.add(session, name, given)
        (link,) = session.link("get", index=index)
        return link.get_attr("IFLA_ADDRESS"), link.get_attr("IFLA_MTU")

    mac, link_mtu = await netlink.change(host, "link-configure", raise_link, netns=netns)
    dns = attachment.chain.main.get("dns")
    return (
        ipam
        | ({"dns": dns} if dns else {})
        | {
            "cniVersion": attachment.chain.versions[-1],
            "interfaces": [{"name": name, "mac": mac, "mtu": link_mtu, "sandbox": netns}],
            "ips": [ip | {"interface": 0} for ip in ipam.get("ips") or ()],
        }
    )


async def _make_vxlan(host: Host, attachment: Attachment, keys: Settings, netns: str) -> None:
    group = "vxlan_group" if ip_address(keys.remote).version == 4 else "vxlan_group6"
    # Made from the host, so that its UDP socket is the host's while the link is the pod's.
    with namespaces.descriptor(host, netns) as into:
        link = {
            "ifname": attachment.if_name,
            "kind": "vxlan",
            "net_ns_fd": into,
            "vxlan_id": keys.id,
            "vxlan_link": attachment.ports[0].link.index,
            "vxlan_port": keys.port,
            group: keys.remote,
        }
        await netlink.change(host, "vxlan-add", lambda session: session.link("add", **link))


async def _make_bond(host: Host, attachment: Attachment, keys: Settings, netns: str) -> None:
    def bond(session: netlink.Session) -> None:
        session.link(
            "add",
            ifname=attachment.if_name,
            kind="bond",
            bond_mode=settings.BOND_MODES.index(keys.mode),
            bond_miimon=keys.miimon,
            bond_fail_over_mac=keys.fail_over_mac,
            bond_xmit_hash_policy=settings.HASH_POLICIES.index(keys.xmit_hash_policy),
        )
        names = (attachment.if_name, *attachment.port_names)
        master, *members = (session.link("get", ifname=name)[0]["index"] for name in names)
        for member in members:
            session.link("set", index=member, master=master)

    await netlink.change(host, "bond-add", bond, netns=netns)
