"""One claim's interfaces into one sandbox and out again. Both survive a kill at any step."""

import contextlib
from collections.abc import Awaitable, Iterable, Mapping

from msgspec.structs import replace

from cni import link_types
from cni.attach import builtin, losses, moving, plugin_calls, returning, routes, shaping, vlans
from cni.attach.job_files import JobFiles
from cni.attach.plugin_calls import run_check, target_of
from cni.chain import BUILT_IN, Json, ipam_of
from cni.discovery import namespaces, rdma
from cni.discovery.watch import Watch
from cni.invoke import result as results
from cni.invoke.verbs import Verbs
from cni.ipam.allocator import Allocator
from cni.journal import Entry, Interface, Journal
from cni.links import HostLinks
from cni.plan import Attachment, Plan
from dra.base.errors import Problem, explain
from dra.base.tasks import Locks, side_by_side
from dra.host import netlink
from dra.host.machine import Host
from dra.kube.client import Kube
from dra.ledger import Record
from dra.nri.sandbox import Sandbox


class PodInterfaces:
    def __init__(
        self,
        host: Host,
        kube: Kube,
        allocator: Allocator,
        watch: Watch,
        verbs: Verbs,
        journal: Journal,
        job_files: JobFiles,
    ) -> None:
        self.job_files = job_files
        self._host = host
        self._kube = kube
        self._allocator = allocator
        self._watch = watch
        self._verbs = verbs
        self._journal = journal
        self._sandbox_lock = Locks()  # CNI allows one operation at a time for a container
        self._boot = host.boot_id()
        self._vlans = vlans.SharedVlans(host, journal.entries.values())

    async def attach(self, record: Record[Plan], sandbox: Sandbox) -> Entry:
        """After a failure the journal holds an entry that is not done, for `detach` to undo."""
        attachments = record.state.attachments
        async with self._sandbox_lock(sandbox.id), self._verbs.apart_from_gc():
            # DEL deletes by name, so a name that is taken must never get into the journal.
            present = await namespaces.indexes_in(self._host, sandbox.netns)
            for name in present.keys() & (
                name for attachment in attachments for name in attachment.names
            ):
                raise Problem(f"ifName: the pod already has an interface {name}; choose another")
            moves = any(attachment.moves or attachment.has_rdma for attachment in attachments)
            host_links = await (self._watch.refresh() if moves else self._watch.current())
            interfaces = [
                await self._resolve(_as_now(attachment, host_links), host_links)
                for attachment in attachments
            ]
            entry = Entry(record, sandbox, self._boot, tuple(interfaces))
            await self._journal.put(entry)
            try:
                interfaces = await side_by_side(self._bring(entry, each) for each in interfaces)
                for number, interface in enumerate(interfaces):
                    interfaces[number] = await self._add(entry, interface)
            except Exception:
                self._journal.entries[entry.uid] = replace(entry, interfaces=tuple(interfaces))
                raise
            return await self._finish(entry, interfaces)

    async def links_in(self, sandbox: Sandbox) -> dict[str, int] | None:
        """Their indexes by name, or None if the namespace is gone."""
        with namespaces.held(self._host, sandbox.netns) as netns:
            return await namespaces.indexes_in(self._host, netns) if netns else None

    async def lost(self, entry: Entry, inside: Mapping[str, int]) -> list[losses.Loss]:
        """It takes a fresh look at the host, which can be slow."""
        return list(losses.find(self._host, entry, inside, await self._watch.refresh()))

    async def lost_rdma_devices(self, entry: Entry) -> list[losses.Loss]:
        return list(losses.of_rdma_devices(self._host, entry, await self._watch.host_links.get()))

    async def repair(self, entry: Entry, numbers: Iterable[int]) -> Entry:
        """Make these interfaces again and leave the others alone. It fails as `attach` does."""
        interfaces = list(entry.interfaces)
        with namespaces.held(self._host, entry.sandbox.netns) as held:
            async with self._sandbox_lock(entry.sandbox.id), self._verbs.apart_from_gc():
                await self._journal.put(entry := replace(entry, done=False))
                for number in numbers:
                    old = interfaces[number]
                    await self._delete(entry, await self._without_ipam(old, old.result), held)
                    host_links = await self._watch.refresh()
                    interfaces[number] = new = await self._resolve(
                        _as_now(old.attachment, host_links), host_links
                    )
                    await self._journal.put(entry := replace(entry, interfaces=tuple(interfaces)))
                    brought = await self._bring(entry, await self._without_ipam(new, old.result))
                    added = await self._add(entry, brought)
                    attachment = replace(new.attachment, ports=added.attachment.ports)
                    interfaces[number] = replace(added, attachment=attachment)
                return await self._finish(entry, interfaces)

    async def renew_rdma_devices(self, entry: Entry) -> Entry:
        """The links are left alone, so the pod's IP traffic goes on."""
        from cni.attach import rdma_devices

        async with self._sandbox_lock(entry.sandbox.id):
            interfaces = [
                await rdma_devices.renew(self._host, interface, entry.sandbox.netns)
                if losses.has_stale_rdma(self._host, interface)
                else interface
                for interface in entry.interfaces
            ]
            return await self._finish(entry, interfaces)

    async def detach(self, entry: Entry) -> None:
        """Each interface gets its turn. Those that fail stay in the journal."""
        left, failures = [], []
        netns = entry.sandbox.netns if entry.boot == self._boot else ""
        with namespaces.held(self._host, netns) as held:
            async with self._sandbox_lock(entry.sandbox.id), self._verbs.apart_from_gc():
                if entry.done and held:  # or a kill would leave it looking whole
                    await self._record(replace(entry, done=False))
                for interface in reversed(entry.interfaces):
                    try:
                        await self._delete(entry, interface, held)
                    except (Problem, OSError) as error:
                        left.append(interface)
                        failures.append(f"{interface.attachment.if_name}: {explain(error)}")
        if left:
            await self._record(replace(entry, interfaces=tuple(reversed(left)), done=False))
            raise Problem("; ".join(failures))
        await self._journal.drop(entry.uid)

    async def check(self, entry: Entry) -> None:
        host_links = await self._watch.host_links.get()
        async with self._sandbox_lock(entry.sandbox.id):
            for interface in entry.interfaces:
                await run_check(self._verbs, entry, interface, host_links)

    async def restore_files(self, entry: Entry) -> None:
        if self.job_files.are_missing(entry):
            async with self._sandbox_lock(entry.sandbox.id):
                await self.job_files.write(self._journal.attached_in(entry.sandbox))

    async def presumed(self, record: Record[Plan], sandbox: Sandbox | None) -> Entry:
        """What a journal entry that cannot be read may have said."""
        host_links = await self._watch.host_links.get()
        interfaces = [
            await self._resolve(attachment, host_links) for attachment in record.state.attachments
        ]
        unknown = Sandbox(record.claim.uid, record.claim.namespace, "", "", netns="")
        return Entry(record, sandbox or unknown, self._boot, tuple(interfaces))

    async def _finish(self, entry: Entry, interfaces: Iterable[Interface]) -> Entry:
        inside = await namespaces.indexes_in(self._host, entry.sandbox.netns)

        def indexed(interface: Interface) -> Interface:
            names = sorted(interface.attachment.names & inside.keys())
            return replace(
                interface, indexes=interface.indexes | {name: inside[name] for name in names}
            )

        entry = replace(entry, interfaces=tuple(map(indexed, interfaces)), done=True)
        entry = replace(entry, source_routed=True)
        await self._finish_pod(entry)
        await self._journal.put(entry)
        return entry

    async def _finish_pod(self, entry: Entry) -> None:
        """What is the whole pod's, and so depends on its other claims too."""
        sandbox = entry.sandbox
        others = (other for other in self._journal.attached_in(sandbox) if other.uid != entry.uid)
        entries = sorted((*others, entry), key=lambda found: found.name)
        interfaces = [interface for found in entries for interface in found.interfaces]
        await routes.set_default(self._host, sandbox.netns, interfaces)
        if len(interfaces) > 1:
            from cni.attach import source_routing

            await source_routing.apply(self._host, sandbox.netns, interfaces)
        await self.job_files.write(entries)
        if any(interface.attachment.is_listed for interface in entry.interfaces):
            from cni.attach import network_status

            listed = [interface for interface in interfaces if interface.attachment.is_listed]
            await network_status.write(self._host, self._kube, sandbox, listed)

    async def _without_ipam(self, interface: Interface, result: Json | None) -> Interface:
        """With the addresses of `result` as static ones, so that their leases are left alone."""
        attachment = interface.attachment
        # A DHCP lease is renewed through its link, and is found again by the container's id.
        if ipam_of(attachment.chain.main) in ("", "static", "dhcp"):
            return interface
        chain = attachment.chain.with_main(ipam=results.as_static(result, attachment.if_name))
        try:
            await self._verbs.negotiate(chain)
        except Problem:
            return interface
        # The addresses that the pod asked for are among those now.
        arguments = {key: value for key, value in attachment.runtime_config.items() if key != "ips"}
        attachment = replace(attachment, chain=chain, runtime_config=arguments)
        return replace(interface, attachment=attachment)

    async def _record(self, entry: Entry) -> None:
        """A full disk must not keep a NIC in a pod."""
        self._journal.entries[entry.uid] = entry
        with contextlib.suppress(OSError):
            await self._journal.put(entry)

    async def _resolve(self, attachment: Attachment, host_links: HostLinks) -> Interface:
        chain, ports = await self._verbs.negotiate(attachment.chain), attachment.ports
        chain, arguments = plugin_calls.as_run(chain, attachment), attachment.runtime_config
        if ports and chain.kind not in BUILT_IN:
            link = ports[0].link
            parent = (
                vlans.link_name(attachment, host_links) if attachment.shared_vlan else link.name
            )
            chain = chain.with_main(**{"device" if attachment.moves else "master": parent})
            if link.topology.pci_address and not attachment.moves:
                arguments = arguments | {"deviceID": link.topology.pci_address}
        nodes = rdma.nodes(self._host, _with_rdma_ports(attachment, host_links))
        return Interface(replace(attachment, chain=chain, runtime_config=arguments), None, nodes)

    async def _bring(self, entry: Entry, interface: Interface) -> Interface:
        """The hardware's part, which is slow. It runs no plugin, so it need not wait its turn."""
        host, netns = self._host, entry.sandbox.netns
        if interface.attachment.has_rdma and interface.attachment.needs_sandbox:
            from cni.attach import rdma_devices

            interface = await rdma_devices.before_link(host, self._watch, interface, netns)
        if interface.attachment.chain.kind == "sriov" and interface.attachment.if_name:
            await builtin.make(host, self._watch, interface.attachment, netns, entry.uid)
        return interface

    async def _add(self, entry: Entry, interface: Interface) -> Interface:
        attachment, netns = interface.attachment, entry.sandbox.netns
        if attachment.vfio and attachment.if_name:
            return await self._add_addresses(entry, interface)
        if not (attachment.has_rdma and attachment.needs_sandbox):
            return await self._add_link(entry, interface)
        from cni.attach import rdma_devices

        interface = await self._add_link(entry, interface)
        return await rdma_devices.after_link(self._host, interface, netns)

    async def _add_addresses(self, entry: Entry, interface: Interface) -> Interface:
        """All that a device needs here which was bound to vfio-pci at prepare."""
        from cni.attach import vfio

        attachment = interface.attachment
        ipam = await self._verbs.ipam(attachment.chain, "ADD", target_of(entry, interface))
        made = replace(interface, result=vfio.result(attachment, entry.sandbox.netns, ipam))
        plugin_calls.check_addresses(made)
        await self._allocator.check_given(entry.record.claim, attachment, made.addresses)
        return made

    async def _add_link(self, entry: Entry, interface: Interface) -> Interface:
        host, attachment, netns = self._host, interface.attachment, entry.sandbox.netns
        if not attachment.if_name:
            return interface
        limits = attachment.limits
        ifbs = (shaping.make_ifb(host, netns, name, limit) for name, limit in limits.items())
        work: list[Awaitable[Json | None]] = [self._make_link(entry, interface), *ifbs]
        result, *_ = await side_by_side(work)
        for name, limit in limits.items():
            await shaping.limit(host, netns, name, limit)
        interface = replace(interface, result=result)
        if interface.addresses and attachment.is_announced:
            from cni.attach import announcements

            await announcements.announce(host, netns, attachment.if_name, interface.addresses)
        return interface

    async def _make_link(self, entry: Entry, interface: Interface) -> Json:
        attachment, netns = interface.attachment, entry.sandbox.netns
        chain, detailed = routes.without_detailed(attachment.chain)
        target, result = target_of(entry, interface), None
        await self._vlans.join(entry.uid, attachment)
        if chain.kind in BUILT_IN:
            if chain.kind != "sriov":  # which `_bring` has made
                await builtin.make(self._host, self._watch, attachment, netns, entry.uid)
            ipam = await self._verbs.ipam(chain, "ADD", target)
            result = await builtin.configure(self._host, attachment, netns, ipam)
        result = await self._verbs.add(chain, target, result)
        result = await plugin_calls.with_mac(self._host, netns, attachment, result)
        if detailed:
            result = await routes.add_detailed(
                self._host, netns, attachment.if_name, result, detailed
            )
        plugin_calls.check_addresses(made := replace(interface, result=result))
        await self._allocator.check_given(entry.record.claim, attachment, made.addresses)
        return result

    async def _delete(self, entry: Entry, interface: Interface, netns: str) -> None:
        attachment, host = interface.attachment, self._host
        if not attachment.needs_sandbox:
            return
        chain, inside = attachment.chain, await namespaces.links_in(host, netns)
        link = next((found for found in inside if found.name == attachment.if_name), None)
        if chain.kind == "host-device" and link:
            link = moving.find_moved([link], attachment.ports[0].link)
        target = target_of(entry, interface)
        if not (netns and namespaces.is_live(host, target.netns)):
            target = replace(target, netns="")
        made = [found for found in inside if found.name in map(shaping.ifb_of, attachment.names)]
        made += [link] if link and link.kind == chain.kind in BUILT_IN else []
        try:
            gone = not (link and target.netns)
            await self._verbs.delete(chain, target, interface.result, link_is_gone=gone)
        finally:
            for leftover in made:
                await netlink.delete_link(host, "link-delete", netns=netns, index=leftover.index)
            if entry.boot == self._boot and not attachment.vfio:
                await returning.give_back(host, self._watch, entry.uid, attachment, netns, inside)
        await self._vlans.leave(entry.uid, attachment)


def _with_rdma_ports(attachment: Attachment, host_links: HostLinks) -> Attachment:
    """A function that stays on the host is never planned again, and its device may be renamed."""
    found = ((port, host_links.find(port.taken.id)) for port in attachment.ports)
    ports = (port.with_taken(now) if now and now.rdma else port for port, now in found)
    return replace(attachment, ports=tuple(ports))


def _as_now(attachment: Attachment, host_links: HostLinks) -> Attachment:
    """Since the plan was made, a NIC may have been renamed, or taken into use by the host."""
    if attachment.vfio:
        return attachment
    ports = []
    for port in attachment.ports:
        link, taken = host_links.find(port.link.id), host_links.find(port.taken.id)
        if not link or not taken:
            raise Problem(
                f"{port.taken.name} is gone from the host; the pod starts once it is back"
            )
        if reason := link_types.mismatch(link, attachment.chain):
            raise Problem(f"{link.name}: {reason}")
        if attachment.chain.kind == "rdma-device" and not taken.rdma:
            raise Problem(f"{taken.name} has lost its RDMA device; the pod starts once it is back")
        if attachment.moves and taken.host_use:
            raise Problem(f"{taken.name} cannot move into the pod, since {taken.host_use}")
        ports.append(replace(port, link=link, vf=taken if port.vf else None))
    return replace(attachment, ports=tuple(ports))
