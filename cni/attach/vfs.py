"""SR-IOV: making a NIC's virtual functions, and setting one up from the host's side."""

import logging
from collections.abc import Iterator
from pathlib import PurePosixPath

from msgspec.structs import replace

from cni.attach import moving, vf_settings
from cni.attach.vf_settings import Settings
from cni.claims import settings
from cni.config import Config
from cni.discovery.functions import NOT_CLEARED, is_on
from cni.discovery.nics import rule_for
from cni.discovery.watch import Watch
from cni.links import HostLinks, Link
from cni.plan import Port
from dra.base import logs
from dra.base.errors import Problem
from dra.host import netlink
from dra.host.machine import Host

log = logging.getLogger(__name__)


def lacking(host_links: HostLinks, config: Config) -> dict[Link, int]:
    """The NICs that have no VFs and should. Changing a number that is set would destroy some."""
    wanted: dict[str, tuple[Link, int]] = {}
    for link in host_links.links:
        hardware, rule = link.hardware, rule_for(link, config) if link.hardware else None
        if not hardware or not hardware.possible_vfs or hardware.vfs:
            continue
        if not rule or not rule.sriov or rule.withhold:
            continue
        if not link.host_use or link.is_named_by(rule.match):
            # The ports of one PCI function share its number.
            first, count = wanted.get(_address(link), (link, 0))
            wanted[_address(link)] = first, min(count + rule.sriov.vfs, hardware.possible_vfs)
    return dict(wanted.values())


def uncleared(host_links: HostLinks) -> Iterator[tuple[Link, Link]]:
    """Each with its NIC, which comes first."""
    for vf in (
        link for link in host_links.links if link.alias == NOT_CLEARED and not link.host_use
    ):
        yield from (
            (pf, vf) for pf in host_links.links if _is_of(vf, pf) and is_on(vf, pf, host_links)
        )


async def create(host: Host, pf: Link, count: int) -> None:
    await _write(host, "vfs-create", f"/sys/bus/pci/devices/{_address(pf)}/sriov_numvfs", count)
    log.info("made %d virtual functions of %s", count, pf.name)


def settings_for(port: Port, keys: settings.Settings, mac: str) -> Settings:
    share = port.rate // 10**6 if port.rate and port.rate < (port.link.speed or 0) else 0
    if 0 < share < keys.min_tx_rate:
        raise Problem(
            f"{port.link.name}: min_tx_rate is {keys.min_tx_rate} Mbit/s, and the claim holds only "
            f"{share}; ask for more bandwidth"
        )
    return Settings(
        mac=mac,
        vlan=keys.vlan,
        tx_rate=min(filter(None, (share, keys.max_tx_rate)), default=0),
        trust=port.trust,
        spoofchk=port.spoof_check,
        qos=keys.vlan_qos if keys.vlan else 0,
        proto=vf_settings.PROTOCOLS[keys.vlan_proto if keys.vlan else "802.1q"],
        min_tx_rate=keys.min_tx_rate,
        link_state=settings.LINK_STATES.index(keys.link_state),
    )


async def set_up(
    host: Host, watch: Watch, port: Port, *, mac: str, keys: settings.Settings
) -> Link:
    """Gives the VF's link, which may have been made again. Its pod cannot undo these settings."""
    vf = port.taken
    wanted = settings_for(port, keys, mac)
    await vf_settings.apply(host, port.link, vf, wanted, shaped=not keys.max_tx_rate)
    if vf.mac == mac:
        return vf
    try:
        await netlink.change(
            host, "vf-mac", lambda session: session.link("set", index=vf.index, address=mac)
        )
    except netlink.Refused:  # some drivers take a new address only when they start
        await rebind(host, vf)
    link = await moving.on_host(host, watch, vf)
    if not link or link.mac != mac:
        raise Problem(f"{vf.name}: its driver does not take the MAC address {mac}; leave `mac` out")
    await moving.restore(host, link, replace(vf, mac=mac))
    return replace(link, name=vf.name)


async def reclaim(host: Host, watch: Watch, port: Port) -> Link | None:
    """Wait for a VF that a pod has had. Gives its NIC, unless it is gone or the host uses it."""
    vf = port.taken
    if not (pf := (await watch.host_links.get()).find(port.link.id)) or not _is_of(vf, pf):
        return None
    await _bind(host, vf)
    link = await moving.on_host(host, watch, vf)
    return None if link and link.host_use else pf


async def reset(host: Host, watch: Watch, port: Port) -> None:
    if not (pf := await reclaim(host, watch, port)):
        return
    vf = port.taken
    link = (await watch.host_links.get()).find(vf.id)
    try:
        await vf_settings.apply(host, pf, vf, Settings())
    except Problem as error:
        if not link:
            raise
        logs.failure(log, f"{vf.name} is withheld until it can be cleared", error)
        await _set_alias(host, link, NOT_CLEARED)
        vf = replace(vf, alias=NOT_CLEARED)
        link = replace(link, alias=NOT_CLEARED)
    try:
        if link:
            await moving.restore(host, link, vf)
    except netlink.Refused:
        await rebind(host, vf)
        if link := await moving.on_host(host, watch, vf):
            await moving.restore(host, link, replace(vf, mac=link.mac))


async def clear_again(host: Host, pf: Link, vf: Link) -> None:
    try:
        await vf_settings.apply(host, pf, vf, Settings(), tries=1)
    except Problem as error:
        log.debug("%s still cannot be cleared: %s", vf.name, error)
        return
    await _set_alias(host, vf, "")
    log.info("%s is cleared, and is offered again", vf.name)


async def _set_alias(host: Host, link: Link, alias: str) -> None:
    await netlink.change(
        host, "vf-alias", lambda session: session.link("set", index=link.index, ifalias=alias)
    )


async def rebind(host: Host, vf: Link) -> None:
    await _write(host, "vf-unbind", _driver(vf) / "unbind", _address(vf))
    await _bind(host, vf)


async def _bind(host: Host, vf: Link) -> None:
    """Also mends a kill between the two halves of a rebind."""
    if not host.link_name(f"/sys/bus/pci/devices/{_address(vf)}/driver"):
        await _write(host, "vf-bind", _driver(vf) / "bind", _address(vf))


async def _write(host: Host, step: str, path: PurePosixPath | str, value: object) -> None:
    await host.change(step, lambda: host.path(path).write_text(str(value)))


def _is_of(vf: Link, pf: Link) -> bool:
    return pf.hardware is not None and _address(vf) in pf.hardware.vfs


def _driver(vf: Link) -> PurePosixPath:
    assert vf.hardware
    return PurePosixPath(f"/sys/bus/pci/drivers/{vf.hardware.driver}")


def _address(link: Link) -> str:
    return link.topology.pci_address or ""
