"""NICs and functions for DPDK and virtual machines. They leave their driver at prepare.

A bind can take longer than the runtime waits for a sandbox, and has no need of one. So all that is
left for the attach is the addresses, which are only told to the pod, and the gate.
"""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from cni import DRIVER, link_types
from cni.attach import infiniband, moving, vf_settings, vfs
from cni.attach.health import MovedNics
from cni.chain import Json
from cni.claims import settings
from cni.config import Config
from cni.discovery.offer import Offer
from cni.discovery.vfio import obstacle
from cni.discovery.watch import Watch
from cni.links import HostLinks, Link
from cni.plan import Attachment, Plan, Port
from dra import passthrough
from dra.base.errors import Problem
from dra.base.tasks import Changes, Latest, Signal, side_by_side
from dra.cdi import Edits
from dra.driver import Context
from dra.host import uevents
from dra.host.machine import Host
from dra.host.pci import VFIO_DRIVER
from dra.host.vfio import driver_of
from dra.ledger import Record

log = logging.getLogger(__name__)

APPEARING_SECONDS = 20.0
"""After a reboot, the kubelet may ask for a function before the agent has made it again."""
_POLL_SECONDS = 30


class Loans:
    def __init__(
        self, context: Context, watch: Watch, config: Latest[Config], moved_nics: MovedNics
    ) -> None:
        self._host = context.host
        self._config = config
        self._watch = watch
        self._moved_nics = moved_nics
        self._disturbed: set[str] = set()
        """Claims that have lost a function. One that is made anew may come back on vfio-pci by
        the operator's rule, and would then look whole without its VLAN and its rate."""
        self.passthrough = passthrough.Passthrough(context.host, context.folders, DRIVER)

    async def lend(self, record: Record[Plan]) -> None:
        claim, attachments = record.claim, record.state.through_vfio
        if self.is_whole(claim.uid):
            return
        note = self.passthrough.notes.get(claim.uid)
        addresses = {each.address for each in attachments}
        untouched = {
            address
            for address in addresses
            if not (note and address in note.addresses)
            or driver_of(self._host, address) not in (None, VFIO_DRIVER)
        }
        host_links = await self._once_on_host(untouched)
        for each in attachments:
            if reason := refusal(each, self._config.value, host_links, addresses, untouched):
                raise Problem(f"{each.address} cannot be bound to {VFIO_DRIVER}: {reason}")
        await self.passthrough.reserve(claim, {each.address: () for each in attachments})
        await side_by_side(
            self._set_up(each, host_links) for each in attachments if each.ports[0].vf
        )
        await self.passthrough.bind(claim.uid)
        self._disturbed.discard(claim.uid)
        self._moved_nics.report(_whole_nics(record), {})

    def is_whole(self, uid: str) -> bool:
        return uid not in self._disturbed and self.passthrough.is_bound(uid)

    async def follow(self, wake: Callable[[Collection[str]], None]) -> None:
        """Name the claims that lose a function. No link tells of that, and no rule may be left."""
        changed, notes = Signal(), self.passthrough.notes
        with uevents.listening(("pci",), changed.fire):
            async for _ in Changes(changed, every=_POLL_SECONDS):
                self._disturbed.update(filter(self.passthrough.taken_from, notes))
                wake(self._disturbed)

    async def lend_again(self, record: Record[Plan]) -> None:
        """A function with no driver is left alone, since somebody may be at work on it."""
        host, attachments = self._host, record.state.through_vfio
        self._disturbed.add(record.claim.uid)
        faults = {
            each.ports[0].taken.id: passthrough.stray_fault(host, each.address)
            for each in attachments
            if driver_of(host, each.address) != VFIO_DRIVER
        }
        self._moved_nics.report(_whole_nics(record), faults)
        for address in self.passthrough.taken_from(record.claim.uid):
            if not driver_of(host, address):
                raise Problem(
                    f"{passthrough.stray_fault(host, address)}; "
                    "the pod gets it again once the host has it, with a driver"
                )
        await self.lend(record)

    async def take_back(self, uid: str, record: Record[Plan] | None) -> None:
        """With no note, nothing has been changed since the machine started."""
        note = self.passthrough.notes.get(uid)
        await self.passthrough.unbind(uid)
        host_links = await self._watch.refresh()
        ports = (
            {each.address: each.ports[0] for each in record.state.through_vfio} if record else {}
        )
        await side_by_side(
            self._restore(ports[address]) if address in ports else self._clear(address, host_links)
            for address in (note.addresses if note else ())
        )
        await self._watch.refresh()  # the next claim may be planned at once
        await self.passthrough.forget(uid)
        self._disturbed.discard(uid)
        self._moved_nics.report(_whole_nics(record) if record else [], {})

    def with_own_only(self, uid: str, offer: Offer) -> Offer:
        """For a claim whose record is lost, so that its plan has the functions that its pod has."""
        note = self.passthrough.notes.get(uid)

        def is_foreign(vf: Link) -> bool:
            return vf.on_vfio and not (note and vf.topology.pci_address in note.addresses)

        nics = {
            name: replace(nic, vfs=tuple(vf for vf in nic.vfs if not is_foreign(vf)))
            for name, nic in offer.nics.items()
        }
        return replace(offer, nics=nics)

    async def _once_on_host(self, addresses: Collection[str]) -> HostLinks:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(APPEARING_SECONDS):
                async for _ in Changes(self._watch.host_links, every=1):
                    host_links = await self._watch.host_links.get()
                    if all(_links_at(address, host_links) for address in addresses):
                        break
        return await self._watch.refresh()

    async def _set_up(self, attachment: Attachment, host_links: HostLinks) -> None:
        """No queue of the kernel's is in the way, so only the NIC can hold the pod to its rate."""
        (port,) = attachment.ports
        if not (pf := _nic_of(attachment.address, host_links)):
            raise Problem(f"{port.link.name} is gone from the host; the pod starts once it is back")
        keys = _keys(attachment)
        if port.own_guid:
            guid = keys.guid or port.own_guid
            await infiniband.apply(
                self._host, pf, port.taken, guid=guid, link_state=keys.link_state
            )
        else:
            wanted = vfs.settings_for(port, keys, mac_of(attachment))
            await vf_settings.apply(self._host, pf, port.taken, wanted, shaped=False)

    async def _restore(self, port: Port) -> None:
        """Its driver has made its link anew, with another index and perhaps another name."""
        host, watch, original = self._host, self._watch, port.taken
        if original.on_vfio:
            await self._clear(original.topology.pci_address or "", await watch.host_links.get())
        elif port.own_guid:
            await infiniband.reset(host, watch, port)
        elif port.vf:
            await vfs.reset(host, watch, port)
        elif link := await moving.on_host(host, watch, original):
            if link.name != original.name and host.exists(f"/sys/class/net/{original.name}"):
                log.warning("%s is back as %s, since its name is taken", original.name, link.name)
                original = replace(original, name=link.name)
            await moving.restore(host, link, replace(original, index=link.index))

    async def _clear(self, address: str, host_links: HostLinks) -> None:
        """Of a function that has no link to restore, or none that is known."""
        if not (pf := _nic_of(address, host_links)):
            return
        vf = Link(0, address, topology=replace(pf.topology, pci_address=address))
        if pf.is_infiniband:
            guid = link_types.own_guid(pf, vf)
            await infiniband.apply(self._host, pf, vf, guid=guid, link_state="auto")
        else:
            await vf_settings.apply(self._host, pf, vf, vf_settings.Settings())


def refusal(
    attachment: Attachment,
    config: Config,
    host_links: HostLinks,
    held: Collection[str],
    untouched: Collection[str],
) -> str:
    """A plan outlasts a reboot, after which its address may be a disk's, or its rule gone.

    `untouched` are those of the claim's addresses `held` that should have a link on the host.
    """
    (port,), address = attachment.ports, attachment.address
    nic, links = port.link, _links_at(address, host_links)
    if address in untouched:
        found = _nic_of(address, host_links) if port.vf else next(iter(links), None)
        if not (found and links):
            return (
                f"it was {port.taken.name}, and the host has no such link there now, or its rule "
                "lacks `vfio: true`; `drayard inspect` on the node shows what it has"
            )
        nic = found
    for link in links:
        if link.host_use:
            return f"the host needs {link.name}, since {link.host_use}"
        if link.hardware and link.hardware.vfs:
            return f"{link.name} has virtual functions, which would end with its driver"
    return obstacle(nic, address, config, host_links, held)


def mac_of(attachment: Attachment) -> str:
    """One that the operator has bound shows no address, so it gets one that stays the same."""
    (port,) = attachment.ports
    if not port.vf or port.own_guid:
        return port.taken.mac
    asked = str(attachment.runtime_config.get("mac", "")) or _keys(attachment).mac
    digest = hashlib.sha256(f"{port.link.mac} {attachment.address}".encode()).digest()
    return asked.lower() or port.vf.mac or f"02:{digest[:5].hex(':')}"


def result(attachment: Attachment, netns: str, ipam: Json) -> Json:
    """What a plugin would give. No link has these addresses: they are the application's to use."""
    keys = {"mac": mac_of(attachment), "mtu": _keys(attachment).mtu}
    interface = {"name": attachment.if_name, "sandbox": netns}
    return ipam | {
        "cniVersion": attachment.chain.versions[-1],
        "interfaces": [interface | {key: value for key, value in keys.items() if value}],
        "ips": [ip | {"interface": 0} for ip in ipam.get("ips") or ()],
    }


def edits(host: Host, cdi_folder: Path, attachment: Attachment) -> Edits:
    resource, address = attachment.selection.resource_name or "", attachment.address
    return Edits(
        device_nodes=passthrough.device_nodes(host, address),
        mounts=(passthrough.info_mount(cdi_folder, resource, address),),
    )


def _whole_nics(record: Record[Plan]) -> list[Link]:
    """A VF is left out: its health is its NIC's, which other claims share."""
    return [each.ports[0].link for each in record.state.through_vfio if not each.ports[0].vf]


def _keys(attachment: Attachment) -> settings.Settings:
    return settings.of(attachment.chain, attachment.runtime_config)


def _nic_of(address: str, host_links: HostLinks) -> Link | None:
    nics = (link for link in host_links.links if link.hardware and link.has_netdev)
    return next((nic for nic in nics if nic.hardware and address in nic.hardware.vfs), None)


def _links_at(address: str, host_links: HostLinks) -> list[Link]:
    links = (link for link in host_links.links if link.hardware)
    return [link for link in links if link.topology.pci_address == address]
