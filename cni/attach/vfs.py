"""SR-IOV: making a NIC's virtual functions, and setting one up from the host's side."""

import errno
import logging
from functools import partial
from pathlib import PurePosixPath

from msgspec.structs import replace

from cni.attach import moving
from cni.claims.plan import Port
from cni.config import Config
from cni.discovery.links import Link, Survey
from cni.discovery.nics import rule_for
from cni.discovery.watch import Watch
from dra.errors import Problem
from dra.host import netlink
from dra.host.machine import Host

log = logging.getLogger(__name__)

_NO_MAC = "00:00:00:00:00:00"


def lacking(survey: Survey, config: Config) -> dict[Link, int]:
    """The NICs that have no VFs and should. Changing a number that is set would destroy some."""
    return {
        link: min(rule.sriov.vfs, link.hardware.possible_vfs)
        for link in survey.links
        if link.hardware and link.hardware.possible_vfs and not link.hardware.vfs
        if (rule := rule_for(link, config)) and rule.sriov and not rule.withhold
        if not link.host_use or link.is_named_by(rule.match)
    }


async def create(host: Host, pf: Link, count: int) -> None:
    await _write(host, "vfs-create", f"/sys/bus/pci/devices/{_address(pf)}/sriov_numvfs", count)
    log.info("made %d virtual functions of %s", count, pf.name)


async def set_up(host: Host, watch: Watch, port: Port, *, mac: str, vlan: int) -> Link:
    """Gives the VF's link, which may have been made anew. Its pod cannot undo these settings."""
    vf = port.taken
    await _configure(host, port.link, vf, mac, vlan, port.rate or 0, port.trust, port.spoof_check)
    if vf.mac == mac:
        return vf
    try:
        await netlink.change(
            host, "vf-mac", lambda session: session.link("set", index=vf.index, address=mac)
        )
    except netlink.Refused:  # some drivers take a new address only when they start
        await _rebind(host, vf)
    link = await moving.on_host(host, watch, vf)
    if not link or link.mac != mac:
        raise Problem(f"{vf.name}: its driver does not take the MAC address {mac}; leave `mac` out")
    await moving.restore(host, link, replace(vf, mac=mac))
    return replace(link, name=vf.name)


async def reset(host: Host, watch: Watch, port: Port) -> None:
    vf = port.taken
    if not (pf := (await watch.survey.get()).find(port.link.id)) or not _is_of(vf, pf):
        return
    await _bind(host, vf)
    link = await moving.on_host(host, watch, vf)
    if link and link.host_use:
        return
    await _configure(host, pf, vf, _NO_MAC, 0, 0, False, True)
    try:
        if link:
            await moving.restore(host, link, vf)
    except netlink.Refused:
        await _rebind(host, vf)
        if link := await moving.on_host(host, watch, vf):
            await moving.restore(host, link, replace(vf, mac=link.mac))


async def _configure(
    host: Host, pf: Link, vf: Link, mac: str, vlan: int, rate: int, trust: bool, spoof_check: bool
) -> None:
    assert pf.hardware
    number = pf.hardware.vfs.index(_address(vf))
    megabits = rate // 10**6 if rate < (pf.speed or 0) else 0
    # With each setting, whether it matters if the driver lacks it. The pod is shaped in any case.
    settings = {
        "mac": (mac, mac != _NO_MAC),
        "vlan": (vlan, vlan != 0),
        "tx_rate": (megabits, False),
        "trust": (int(trust), trust),
        "spoofchk": (int(spoof_check), False),
    }
    for key, (value, matters) in settings.items():
        try:
            await netlink.change(host, f"vf-{key}", partial(_set, pf, {"vf": number, key: value}))
        except netlink.Refused as error:
            if matters or error.code not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise


def _set(pf: Link, setting: dict[str, object], session: netlink.Session) -> None:
    session.link("set", index=pf.index, vf=setting)


async def _rebind(host: Host, vf: Link) -> None:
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
