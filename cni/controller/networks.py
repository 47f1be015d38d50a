"""The Network objects' status, and the finalizer that keeps one for as long as claims hold it."""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from cni import DRIVER
from cni.api import reports
from cni.api.network import NETWORKS, Addresses, NetworkObject
from cni.api.watch import NetworkWatch
from cni.controller.network_status import UNREPORTED, status_of
from cni.controller.usage import Claim, Usage
from cni.ipam.objects import IP_ADDRESSES
from dra.base.tasks import Changes
from dra.controller.feature import Context, Feature, NoConfig
from dra.controller.workqueue import DONE, RETRY, Result, WorkQueue
from dra.kube import events
from dra.kube import resources as api
from dra.kube.errors import Conflict, NotFound
from dra.kube.informer import Informer
from dra.kube.objects import NODES, WatchedNode

FINALIZER = "network.drayard.io/in-use"
_PAUSE_SECONDS = 0.5
"""Between two writes of one status, since every agent receives each."""
_COUNTS_PAUSE_SECONDS = 5
"""The same where only its count of addresses has changed, as it does with every pod."""


class _Node(WatchedNode, frozen=True):
    @property
    def report(self) -> tuple[str, bool]:
        """Its agent's annotation, and whether the node is down, which makes that stale."""
        return self.metadata.annotations.get(reports.ANNOTATION, ""), self.ready is False


class Networks(Feature[NoConfig]):
    config_type = NoConfig

    async def reconcile(self) -> None:
        await _Controller(self.context).run()


class _Controller:
    """The queue's key is a Network's name."""

    def __init__(self, context: Context) -> None:
        self._kube, sections = context.kube, context.agent_config
        self._watch = NetworkWatch(self._kube, sections, lambda: sections.value.get(DRIVER))
        self._objects = self._watch.objects
        self._queue: WorkQueue[str] = WorkQueue("network")
        self._written_at: dict[str, float] = {}
        self._obstacles: dict[str, dict[str, str]] = {}
        """By node, and then by network."""
        self._usage = Usage()
        self._addresses = Informer(self._kube, IP_ADDRESSES)
        self._claims = Informer(self._kube, api.CLAIMS.read_as(Claim))
        self._nodes = Informer(self._kube, NODES.read_as(_Node))
        self._holders = self._claims.add_index(_networks_of)
        self._objects.add_handler(lambda name, old, new: self._enqueue(name))
        self._addresses.add_handler(self._usage.address_changed)
        self._claims.add_handler(self._claim_changed)
        self._nodes.add_handler(self._node_changed)

    async def run(self) -> None:
        informers = (self._addresses, self._claims, self._nodes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run(), name="the networks in force")
            # A cluster that has no Network is spared three watches.
            async for _ in Changes(self._objects, self._watch.merged):
                if self._objects.items and self._watch.merged.known:
                    break
            for informer in informers:
                tasks.create_task(informer.run(), name="a watch for the Networks' status")
            async for _ in Changes(*informers):
                if all(informer.synced for informer in informers):
                    break
            tasks.create_task(self._follow_merges(), name="the Networks that are refused")
            tasks.create_task(self._follow_addresses(), name="the Networks' addresses")
            await self._queue.run(self._reconcile, workers=4)

    async def _reconcile(self, name: str) -> Result:
        if not (network := self._objects.items.get(name)):
            self._written_at.pop(name, None)
            return DONE
        if self._claims.error:  # the list of its holders may be stale
            return RETRY
        # In either case an event is on its way, and gives the key again.
        with contextlib.suppress(Conflict, NotFound):
            await self._write_status(await self._write_finalizer(network))
        return DONE

    async def _write_finalizer(self, network: NetworkObject) -> NetworkObject:
        """Only a held Network has one, so that an idle one can be deleted with no controller."""
        metadata = network.metadata
        has, held = FINALIZER in metadata.finalizers, bool(self._holders[metadata.name])
        if has == held or (held and metadata.deletion_timestamp):
            return network
        finalizers = [other for other in metadata.finalizers if other != FINALIZER]
        change = {
            "resourceVersion": metadata.resource_version,
            "finalizers": [*finalizers, FINALIZER] if held else finalizers,
        }
        return await self._kube.patch(NETWORKS, metadata.name, {"metadata": change})

    async def _write_status(self, network: NetworkObject) -> None:
        name, merged = network.metadata.name, self._watch.current()
        status = status_of(
            network,
            refusal=merged.refused.get(name),
            obstacles={node: said.get(name, UNREPORTED) for node, said in self._obstacles.items()},
            addresses=self._addresses_of(name),
            holders=len(self._holders[name]),
            now=events.now(),
        )
        if status == network.status:
            return
        only_counts = replace(status, addresses=network.status.addresses) == network.status
        wait = self._written_at.get(name, float("-inf")) + _COUNTS_PAUSE_SECONDS - time.monotonic()
        if only_counts and wait > 0:
            self._queue.add_after(name, wait)
            return
        version = network.metadata.resource_version
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]
        self._written_at[name] = time.monotonic()
        await self._kube.patch(NETWORKS, name, patch, subresource="status", style="json")

    def _addresses_of(self, name: str) -> Addresses | None:
        merged = self._watch.merged.value
        network = merged.config.network(name) if name in merged.objects else None
        return Addresses(*self._usage.addresses(network.pool)) if network and network.pool else None

    def _enqueue(self, name: str) -> None:
        due = self._written_at.get(name, float("-inf")) + _PAUSE_SECONDS
        self._queue.add_after(name, due - time.monotonic())

    def _claim_changed(self, key: str, old: Claim | None, new: Claim | None) -> None:
        for name in _networks_of(old) ^ _networks_of(new):
            self._enqueue(name)

    def _node_changed(self, node: str, old: _Node | None, new: _Node | None) -> None:
        if old and new and old.report == new.report:
            return
        before = self._obstacles.pop(node, {})
        if new:
            said = reports.decode(new.metadata.annotations)
            _, down = new.report
            self._obstacles[node] = dict.fromkeys(said, "the node is not ready") if down else said
        after = self._obstacles.get(node, {})
        for name in self._objects.items:
            if not (old and new) or before.get(name) != after.get(name):
                self._enqueue(name)

    async def _follow_merges(self) -> None:
        """One object's change, or the config's, can let another in or keep it out."""
        before = self._watch.merged.value.refused
        async for _ in Changes(self._watch.merged):
            refused = self._watch.merged.value.refused
            for name, _ in before.items() ^ refused.items():
                self._enqueue(name)
            before = refused

    async def _follow_addresses(self) -> None:
        """Networks can share a subnet, so an IPAddress may count for any of them."""
        async for _ in Changes(self._addresses):
            for name, network in self._objects.items.items():
                if network.status.addresses != self._addresses_of(name):
                    self._enqueue(name)
            await asyncio.sleep(_PAUSE_SECONDS)


def _networks_of(claim: Claim | None) -> set[str]:
    allocation = claim.status.allocation if claim else None
    return {
        result.device
        for result in (allocation.devices.results if allocation else ())
        if result.driver == DRIVER and result.pool.endswith("/network")
    }
