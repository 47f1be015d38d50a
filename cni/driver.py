"""The network driver: its parts, and what the kit asks of it."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cni import DRIVER, audit, checks, garbage, upkeep
from cni.api import copy
from cni.api.watch import NetworkWatch
from cni.attach.attacher import Attacher
from cni.attach.best_effort import BestEffort
from cni.attach.claim_status import StatusWriter
from cni.attach.interfaces import PodInterfaces
from cni.attach.job_files import JobFiles
from cni.attach.nri_hooks import NriHooks
from cni.attach.pods import Pods
from cni.claims import admission, planner, recovery
from cni.config import Config, Runtime
from cni.discovery import facts, offer, readiness, scan
from cni.discovery.facts import Facts, Held, Readiness
from cni.discovery.offer import Offer
from cni.discovery.watch import Watch
from cni.invoke.plugins import Plugins
from cni.invoke.verbs import Verbs
from cni.ipam.allocator import Allocator
from cni.journal import Journal
from cni.links import Link
from cni.plan import Attachment, Plan
from dra import cordons
from dra.base.tasks import Changes, Job, Latest, keep_running
from dra.claim import Claim
from dra.device import Inventory
from dra.driver import Context, Driver, Finding, Folders, Site
from dra.host.machine import Host
from dra.kube import resources as api
from dra.ledger import Record
from dra.nri.plugin import Plugin

if TYPE_CHECKING:
    from cni.attach.vfio import Loans

log = logging.getLogger(__name__)

_RUNTIME_PATIENCE_SECONDS = 15


class NetworkDriver(Driver[Config, Plan]):
    name = DRIVER
    config_type = Config
    state_type = Plan

    def __init__(self, context: Context, config: Config) -> None:
        super().__init__(context, config)
        host = context.host
        self._readiness: Latest[Readiness] = Latest()
        self._offer: Latest[Offer] = Latest()
        self._last_held: tuple[list[Record[Plan]], Held] = [], Held()
        self._networks = NetworkWatch(context.kube, self.config, lambda: self.config.value)
        self._in_force = Latest(config)
        """The config with the Network objects, once they have been listed."""
        self._watch = Watch(host, self._in_force, self._held_links)
        self._plugins = Plugins(host, self._settings)
        self._verbs = Verbs(self._plugins)
        self._status_writer = StatusWriter(context)
        self.journal = Journal(host, context.folders)
        self.journal.load()
        self._allocator = Allocator(context, self._in_force, self.ledger, self.journal)
        pods = Pods(context, self.ledger, self.journal)
        self.attacher = Attacher(
            host,
            ledger=self.ledger,
            journal=self.journal,
            cdi=self.cdi,
            interfaces=PodInterfaces(
                host,
                context.kube,
                self._allocator,
                self._watch,
                self._verbs,
                self.journal,
                JobFiles(context, self.cdi),
            ),
            pods=pods,
            status_writer=self._status_writer,
            loans=lambda: self._loans,
        )
        self._has_loans = asyncio.Event()
        self.nri_hooks = NriHooks(self.attacher, pods, self.journal, self._status_writer)
        self.nri = Plugin(lambda: self._settings().nri_socket, self.nri_hooks)

    @classmethod
    async def discover(cls, host: Host, config: Config, held: Sequence[Record[Plan]]) -> Inventory:
        ready = Readiness(networks=dict.fromkeys((network.name for network in config.networks), ""))
        if not host.recorded:
            ready = await readiness.probe(host, Plugins(host, lambda: config.cni), config)
        node = os.environ.get("NODE_NAME") or socket.gethostname().lower()
        links = _links(attachment for record in held for attachment in record.state.attachments)
        found = await scan.look(host, config, list(links))
        return offer.decide(Facts(node, None, config, found, ready, facts.held(held))).inventory

    @classmethod
    async def inspect(
        cls, host: Host, config: Config, held: Sequence[Record[Plan]], folders: Folders
    ) -> Inventory:
        config = config if host.recorded else copy.merged_into(config, folders)
        return await cls.discover(host, config, held)

    @classmethod
    async def check(cls, host: Host, config: Config, folders: Folders) -> Sequence[Finding]:
        config = copy.merged_into(config, folders)
        return [finding async for finding in checks.prerequisites(host, config)]

    @classmethod
    async def audit(cls, site: Site, config: Config, held: Sequence[Record[Plan]]) -> Sequence[str]:
        config = copy.merged_into(config, site.folders)
        return [fault async for fault in audit.faults(site, config, held)]

    @classmethod
    def audits_capacity(cls, device: api.SliceDevice) -> bool:
        """A full sticky pool is published as smaller than what is held."""
        return "sticky" in device.attributes

    async def run(self) -> None:
        await self.journal.load_copies()
        for uid, entry in list(self.journal.entries.items()):
            if uid not in self.ledger.records and uid not in self.ledger.newer:
                log.warning("the record of claim %s is restored from its copy", entry.record.claim)
                await self.ledger.put(entry.record)
        context, host = self.context, self.context.host
        best_effort = BestEffort(host, self.ledger, self.journal)
        parts: dict[str, Job] = {
            "link watch": self._watch.run,
            "watch of networks": self._networks.run,
            "networks in force": self._follow_networks,
            "offer": self._follow_facts,
            "parts that need the networks": self._run_with_networks,
            "node labels": lambda: upkeep.label_node(context, self._offer, self._networks.merged),
            "config warnings": lambda: upkeep.warn_of_config(context, self._offer),
            "VF reconciler": lambda: upkeep.keep_vfs(
                host, self._watch, self.config, self.ledger, self._held
            ),
            "sweep of IPoIB children": lambda: upkeep.remove_returned_children(host, self._watch),
            "attacher": self.attacher.run,
            "best-effort limits": lambda: best_effort.run(self.attacher.settled),
            "watch for lost links": lambda: self.attacher.follow_links(self._watch.host_links),
            "watch for lost vfio devices": self._follow_loans,
            "writer of claim status": self._status_writer.run,
            "NRI plugin": self.nri.run,
        }
        await keep_running({f"the {name}": job for name, job in parts.items()})

    async def _run_with_networks(self) -> None:
        """Pods that are prepared need none of these, so they start while the API server is away."""
        self._in_force.set(await self._networks.config.get())
        await self._watch.refresh()  # the last look may have passed over the networks' parents
        host, config, ready = self.context.host, self._in_force, self._readiness
        parts: dict[str, Job] = {
            "plugin watch": lambda: readiness.follow(host, self._plugins, config, ready),
            "CNI garbage collector": lambda: garbage.collect(
                self._verbs, self.journal, config, ready
            ),
            **self._allocator.jobs(),
        }
        await keep_running({f"the {name}": job for name, job in parts.items()})

    async def admit(self, claim: Claim) -> None:
        await admission.check(self.context.kube, claim, self._decide(), self._networks.current())

    def plan(self, claim: Claim, previous: Plan | None) -> Plan:
        return self.plan_in_batch(claim, previous, [claim])

    def plan_in_batch(self, claim: Claim, previous: Plan | None, batch: Sequence[Claim]) -> Plan:
        if previous:
            return previous
        others = [record for uid, record in self.ledger.records.items() if uid != claim.uid]
        return planner.plan(claim, self._decide(), others, batch)

    async def recover(self, claim: Claim) -> Plan:
        """The journal has no copy either, so whatever the pod has is undone and made again."""
        context = self.context
        found = await context.kube.get(api.CLAIMS, claim.name, namespace=claim.namespace)
        offered = self._decide()
        if claim.uid in self._lent():
            offered = self._loans.with_own_only(claim.uid, offered)
        plan = planner.plan(claim, offered, list(self.ledger.records.values()))
        plan = recovery.as_reported(plan, found.status, self._in_force.value, context.node_name)
        self.journal.damaged.add(claim.uid)
        return plan

    async def rewrite_state(self) -> None:
        for uid in [uid for uid in self.journal.entries if not self.journal.is_whole(uid)]:
            async with self.ledger.lock(uid):
                if entry := self.journal.entries.get(uid):
                    await self.journal.put(entry)
        for uid in [
            uid for uid, record in self.ledger.records.items() if record.state.through_vfio
        ]:
            async with self.ledger.lock(uid):
                await self._loans.passthrough.rewrite(uid)
        self.attacher.recheck()

    async def prepare(self, record: Record[Plan]) -> Mapping[str, Sequence[str]]:
        """The interfaces come with the sandbox; until then these CDI ids resolve to nothing."""
        uid = record.claim.uid
        for attachment in record.state.attachments:
            await self._verbs.negotiate(attachment.chain)
        await self._allocator.assign(record)
        if record.state.through_vfio:
            await self._loans.lend(self.ledger.records[uid])  # a sticky address brings a MAC
        await self.nri.wait_connected(_RUNTIME_PATIENCE_SECONDS)
        self.attacher.begin(uid)
        requests = (allocation.main_request for allocation in record.claim.allocations)
        return {request: [self.cdi.device_id(uid, request)] for request in requests}

    async def unprepare(self, uid: str, record: Record[Plan] | None) -> None:
        await self.attacher.end(uid)
        if (record and record.state.through_vfio) or uid in self._lent():
            await self._loans.take_back(uid, record)
        await self._allocator.release(uid, record)

    async def traces(self) -> set[str]:
        return self.journal.uids | self._allocator.reconciler.claims() | self._lent()

    def troubles(self) -> Sequence[str]:
        needed = self.ledger.records or (self.inventory.known and self.inventory.value.devices)
        return [self.nri.trouble.value] if needed and self.nri.trouble.value else []

    @cached_property
    def _loans(self) -> "Loans":
        from cni.attach.vfio import Loans

        self._has_loans.set()
        return Loans(self.context, self._watch, self._in_force, self.attacher.moved_nics)

    async def _follow_loans(self) -> None:
        await self._has_loans.wait()
        await self._loans.follow(self.attacher.wake)

    def _lent(self) -> set[str]:
        return self.context.folders.vfio_claims(DRIVER)

    def _settings(self) -> Runtime:
        return self.config.value.cni

    def _held(self) -> Held:
        records = list(self.ledger.records.values())
        if self._last_held[0] != records:
            self._last_held = records, facts.held(records)
        return self._last_held[1]

    def _held_links(self) -> Iterator[Link]:
        yield from _links(
            attachment
            for record in self.ledger.records.values()
            for attachment in record.state.attachments
        )
        yield from _links(
            interface.attachment
            for entry in self.journal.entries.values()
            for interface in entry.interfaces
        )

    def _decide(self) -> Offer:
        node, advertised = self.context.node, self.context.advertised
        self._in_force.set(self._networks.current().config)
        found = Facts(
            self.context.node_name,
            node.value.metadata.labels if node.known else {},
            self._in_force.value,
            self._watch.host_links.value,
            self._readiness.value,
            self._held(),
            self.attacher.moved_nics.faults.value,
            self._allocator.foreign.value,
            self._allocator.blocks.value,
            advertised.value.resources if advertised.known else {},
            cordons=cordons.read(node.value.metadata) if node.known else cordons.NONE,
        )
        if not self._offer.known or self._offer.value.facts != found:
            self._offer.set(offer.decide(found))
        return self._offer.value

    async def _follow_networks(self) -> None:
        context, networks = self.context, self._networks
        await networks.merged.get()
        async for _ in Changes(networks.merged):
            merged, objects = networks.merged.value, networks.objects.items
            self._in_force.set(merged.config)
            in_force = [objects[name] for name in sorted(merged.objects & objects.keys())]
            await copy.write(context.host, context.folders, in_force)

    async def _follow_facts(self) -> None:
        context, allocator = self.context, self._allocator
        found = (self._watch.host_links, self._readiness)
        others = (self._in_force, context.node, context.advertised, self.attacher.moved_nics.faults)
        async for _ in Changes(*found, *others, self.ledger, allocator.foreign, allocator.blocks):
            if all(source.known for source in found):
                current = self._decide()
                self.inventory.set(current.inventory)
                allocator.awaiting_blocks.set(current.awaiting_blocks)


def _links(attachments: Iterable[Attachment]) -> Iterator[Link]:
    return (port.link for attachment in attachments for port in attachment.ports)
