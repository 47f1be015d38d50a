"""Do the sandboxes, the host's links and the IPAddress objects agree with the ledger?"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence

from cni import DRIVER
from cni.attach import best_effort, job_files, routes, shaping, vf_settings, vfs, vlans
from cni.attach.plugin_calls import run_check
from cni.claims import conflicts, settings
from cni.config import Config
from cni.discovery import namespaces, scan
from cni.invoke.plugins import Plugins
from cni.invoke.verbs import Verbs
from cni.ipam import assignments
from cni.ipam import audit as ipam_audit
from cni.journal import Entry, Interface, Journal
from cni.links import HostLinks
from cni.plan import Plan
from dra.base.errors import Problem
from dra.cdi import Specs
from dra.driver import Site
from dra.host import threads
from dra.host.machine import Host
from dra.ledger import Record


async def faults(site: Site, config: Config, held: Sequence[Record[Plan]]) -> AsyncIterator[str]:
    host, folders = site.host, site.folders
    journal = Journal(host, folders)
    journal.load()
    entries = journal.entries
    for fault in (*_of_journal(site, held, journal), *_twice(held, journal)):
        yield fault
    async for fault in ipam_audit.faults(site, config, held, journal):
        yield fault
    verbs = Verbs(Plugins(host, lambda: config.cni))
    attachments = (
        interface.attachment for entry in entries.values() for interface in entry.interfaces
    )
    parents = [port.link for attachment in attachments for port in attachment.ports]
    host_links = await scan.look(host, config, parents)
    for entry in entries.values():
        async for fault in _of_sandbox(host, verbs, entry, host_links):
            yield f"claim {entry.record.claim}: {fault}"
        async for fault in _of_network_status(site, entry):
            yield f"claim {entry.record.claim}: {fault}"
    for found in (
        _of_whole_pods(site, journal),
        best_effort.faults(host, (record.state for record in held), journal),
        _of_vfio(site, held, host_links),
    ):
        async for fault in found:
            yield fault
    for fault in _of_our_links(journal, host_links):
        yield fault


def _of_journal(site: Site, held: Sequence[Record[Plan]], journal: Journal) -> Iterator[str]:
    entries = journal.entries
    for uid in sorted(journal.damaged):
        yield f"the journal entry of claim {uid} cannot be read"
    for uid in sorted(entries.keys() - {record.claim.uid for record in held}):
        yield f"claim {entries[uid].record.claim} has interfaces in the journal, but no record"
    ungated = {record.claim.uid for record in held if not record.state.has_interfaces}
    specs = Specs(site.host, site.folders.cdi, DRIVER)
    for uid in sorted(specs.uids() - journal.damaged - ungated):
        if uid not in entries or not entries[uid].done:
            yield f"claim {uid} has a CDI spec that lets containers start, but no interfaces"


async def _of_vfio(
    site: Site, held: Sequence[Record[Plan]], host_links: HostLinks
) -> AsyncIterator[str]:
    if not site.folders.vfio_claims(DRIVER):
        return
    from dra.passthrough import Passthrough

    passthrough = Passthrough(site.host, site.folders, DRIVER)
    lent = {record.claim.uid: record for record in held if record.state.through_vfio}
    for fault in passthrough.faults(lent):
        yield fault
    for record in (lent[uid] for uid in lent if passthrough.is_bound(uid)):
        for attachment in record.state.through_vfio:
            async for fault in _of_functions(site.host, Interface(attachment), host_links):
                yield f"claim {record.claim}: {fault}"


async def _of_whole_pods(site: Site, journal: Journal) -> AsyncIterator[str]:
    from cni.attach import source_routing

    specs = Specs(site.host, site.folders.cdi, DRIVER)
    for uid in sorted(job_files.owners(specs) - journal.uids):
        yield f"claim {uid} has files for NCCL and UCX, but no interfaces"
    for sandbox in {entry.sandbox.id: entry.sandbox for entry in journal.entries.values()}.values():
        entries = journal.attached_in(sandbox)
        for fault in job_files.faults(specs, entries):
            yield fault
        if not any(entry.source_routed for entry in entries):
            continue
        interfaces = [interface for entry in entries for interface in entry.interfaces]
        with namespaces.held(site.host, sandbox.netns) as netns:
            for fault in await source_routing.faults(site.host, netns, interfaces if netns else ()):
                yield f"the pod {sandbox}: {fault}"


def _of_our_links(journal: Journal, host_links: HostLinks) -> Iterator[str]:
    used = {
        vlans.ours(interface.attachment)
        for entry in journal.entries.values()
        for interface in entry.interfaces
    }
    for link in host_links.links:
        if link.is_ours and link.kind == "vlan" and link.name not in used:
            yield f"the VLAN link {link.name} serves no pod"
    for link in host_links.returned_children:
        yield f"the IPoIB child {link.name} serves no pod"


def _twice(held: Sequence[Record[Plan]], journal: Journal) -> Iterator[str]:
    holders = defaultdict(list)
    for record in held:
        for guid in conflicts.guids_of(record.state):
            holders[f"the GUID {guid}"].append(str(record.claim))
        for attachment in record.state.attachments:
            taken = (
                f"the VF {port.vf.topology.pci_address}" for port in attachment.ports if port.vf
            )
            for thing in (*(f"the address {address}" for address in attachment.addresses), *taken):
                holders[thing].append(str(record.claim))
    for address, claim, attachment in assignments.of_plugins(journal):
        # Outside a named network, one address may well serve on two segments.
        if attachment.network:
            holders[f"{address} of the network {attachment.network}"].append(str(claim))
    for thing, claims in holders.items():
        if len(claims) > 1:
            yield f"{thing} is handed out twice: {', '.join(claims)}"


async def _of_sandbox(
    host: Host, verbs: Verbs, entry: Entry, host_links: HostLinks
) -> AsyncIterator[str]:
    with namespaces.held(host, entry.sandbox.netns) as netns:
        if not netns:
            yield f"the sandbox of {entry.sandbox} is gone, but its interfaces are not released"
            return
        inside = await namespaces.indexes_in(host, netns)
        defaults = await threads.call(lambda: list(routes.defaults()), netns=host.path(netns))
    for interface in entry.interfaces if entry.done else ():
        attachment = interface.attachment
        if attachment.has_rdma and attachment.needs_sandbox:
            from cni.attach import rdma_devices

            async for fault in rdma_devices.faults(host, interface, entry.sandbox.netns):
                yield f"the pod {entry.sandbox} {fault}"
        if not attachment.has_link:
            continue
        limits = attachment.limits
        shaped = {shaping.ifb_of(name) for name in limits if limits[name].ingress_rate}
        for name in sorted((attachment.names | shaped) - inside.keys()):
            yield f"the pod {entry.sandbox} lacks its link {name}"
        if attachment.selection.default_route is not None:
            wanted = {
                (inside.get(attachment.if_name), via) for via in routes.default_gateways(interface)
            }
            if wanted != {(route.link, route.gateway) for route in defaults}:
                yield f"the default route of the pod {entry.sandbox} is not on {attachment.if_name}"
        try:
            async for fault in _of_functions(host, interface, host_links):
                yield fault
            await run_check(verbs, entry, interface, host_links)
        except Problem as error:
            yield str(error)


async def _of_functions(
    host: Host, interface: Interface, host_links: HostLinks
) -> AsyncIterator[str]:
    attachment = interface.attachment
    for port in (port for port in attachment.ports if port.vf and not port.own_guid):
        pf, address = host_links.find(port.link.id), port.taken.topology.pci_address
        if pf and pf.hardware and address in pf.hardware.vfs:
            keys = settings.of(attachment.chain, attachment.runtime_config)
            wanted = vfs.settings_for(port, keys, vf_settings.NO_MAC)
            for difference in await vf_settings.differences(host, pf, port.taken, wanted):
                yield f"the VF {address}: its {difference}"


async def _of_network_status(site: Site, entry: Entry) -> AsyncIterator[str]:
    listed = [interface for interface in entry.interfaces if interface.attachment.is_listed]
    if entry.done and listed:
        from cni.attach import network_status

        for name in await network_status.missing(site.kube, entry.sandbox, listed):
            yield f"the network-status of the pod {entry.sandbox} lacks {name}, or its addresses"
