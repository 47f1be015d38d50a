"""The feature that does the work of CSI's provisioner, resizer and snapshotter, with no sidecar.

This file turns events into keys. docs/design/controllers.md lists the queues and their keys.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web

from dra.base.tasks import Changes
from dra.controller.admission import Review, mutating
from dra.controller.feature import Context, Feature, NoConfig
from dra.controller.workqueue import DONE, Result, WorkQueue
from dra.kube.objects import Object, WatchedNode
from lvm.api.objects import PersistentVolume, PersistentVolumeClaim
from lvm.controller import (
    capacities,
    node_reconciler,
    pvc_webhook,
    snapshot_reconciler,
    source_protection,
    volume_reconciler,
)
from lvm.controller.accounting import Accounting
from lvm.controller.context import Hints, StorageContext
from lvm.controller.datasets.queue import DatasetQueue
from lvm.controller.driver_name import domain_of
from lvm.controller.informers import Informers, volume_name, volume_names
from lvm.controller.snapshot_queues import SnapshotQueues
from lvm.controller.waiting import ANY_NODE, UnscheduledPods, WaitingPvcs
from lvm.csi import topolvm_conflict

log = logging.getLogger(__name__)

_WORKERS = 4
# Changes that come within these times of each other are met by one reconcile.
_CAPACITY_PACE_SECONDS = 0.1
_WAITING_PACE_SECONDS = 0.5

_Reconciler = Callable[[StorageContext, str], Awaitable[Result]]


class Provisioner(Feature[NoConfig]):
    config_type = NoConfig

    def routes(self) -> Sequence[web.RouteDef]:
        return [web.post("/mutate/data-sources", mutating(self._mutate))]

    async def reconcile(self) -> None:
        await _Controller(self.context).run()

    async def _mutate(self, review: Review) -> dict[str, Any]:
        return await pvc_webhook.pinned(self.context.kube, review, domain_of(self.context))


class _Controller:
    """All the state of one term as the leader."""

    def __init__(self, shared: Context) -> None:
        self._shared = shared
        self._volume_queue: WorkQueue[str] = WorkQueue("volume")
        self._node_queue: WorkQueue[str] = WorkQueue("node")
        self._capacity_queue: WorkQueue[str] = WorkQueue("CSIStorageCapacity of node")
        self._informers = informers = Informers(shared.kube)
        self._capacities = capacities.Capacities(shared.kube, shared.namespace)
        self._snapshot_queues = SnapshotQueues(shared.kube, informers, self._volume_queue)
        self._dataset_queue = DatasetQueue(shared, informers)
        accounting = Accounting(on_change=self._on_free_bytes)
        self._context = StorageContext(
            kube=shared.kube,
            events=shared.events,
            domain=domain_of(shared),
            informers=informers,
            accounting=accounting,
            waiting_pvcs=WaitingPvcs(on_add=self._node_queue.add),
            unscheduled_pods=UnscheduledPods(shared.kube),
            hints=Hints(),
        )
        informers.nodes.add_handler(accounting.node_changed)
        informers.volumes.add_handler(accounting.volume_changed)
        informers.claims.add_handler(accounting.claim_changed)
        informers.pvcs.add_handler(self._on_pvc)
        informers.pvs.add_handler(self._on_pv)
        informers.volumes.add_handler(lambda name, old, new: self._volume_queue.add(name))
        informers.nodes.add_handler(self._on_node)
        informers.storage_classes.add_handler(self._on_storage_class)
        informers.csi_drivers.add_handler(self._on_csi_driver)
        self._capacities.informer.add_handler(self._on_capacity)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in (*self._informers.all, self._capacities.informer):
                tasks.create_task(informer.run(), name="a watch of the storage controller")
            for queue, reconciler in (
                (self._volume_queue, volume_reconciler.reconcile),
                (self._node_queue, node_reconciler.reconcile),
                (self._snapshot_queues.snapshots, snapshot_reconciler.reconcile),
                (self._snapshot_queues.sources, source_protection.reconcile),
                (self._dataset_queue.keys, self._dataset_queue.reconcile),
            ):
                tasks.create_task(queue.run(partial(self._guarded, reconciler), workers=_WORKERS))
            tasks.create_task(self._snapshot_queues.watch(), name="the watches of snapshots")
            tasks.create_task(self._dataset_queue.watch(), name="the watches of Datasets")
            tasks.create_task(self._publish_capacities(), name="storage capacities")
            tasks.create_task(self._follow_driver(), name="the CSI driver's name")
            tasks.create_task(self._follow_ceilings(), name="lowered capacities")

    async def _guarded(self, reconciler: _Reconciler, key: str) -> Result:
        """Act only on a current copy of the cluster, and never beside TopoLVM."""
        if not self._informers.current:
            async for _ in Changes(*self._informers.all):
                if self._informers.current:
                    break
        if not (conflict := self._conflict()):
            return await reconciler(self._context, key)
        if reconciler is volume_reconciler.reconcile:
            return await volume_reconciler.remind_of_conflict(self._context, key, conflict)
        return DONE  # every key comes again when TopoLVM's CSIDriver goes

    def _conflict(self) -> str:
        driver = self._informers.csi_drivers.items.get(self._context.domain.name)
        return topolvm_conflict.installed(driver)

    async def _publish_capacities(self) -> None:
        async for _ in Changes(self._capacities.informer):
            if self._capacities.informer.synced:
                break
        reconcile = partial(self._guarded, self._capacities.reconcile)
        await self._capacity_queue.run(reconcile, workers=_WORKERS)

    async def _follow_driver(self) -> None:
        logged = ""
        async for _ in Changes(self._shared.agent_config, self._informers.csi_drivers):
            if (domain := domain_of(self._shared)) != self._context.domain:
                self._context = replace(self._context, domain=domain)
                self._add_every_key()
            if (conflict := self._conflict()) != logged:
                state = f"off: {conflict}; {topolvm_conflict.CURE}" if conflict else "on"
                log.warning("PVCs are %s", state)
                logged = conflict

    async def _follow_ceilings(self) -> None:
        hints = self._context.hints
        before = hints.ceilings()
        async for _ in Changes(hints.refused, hints.steering):
            now = hints.ceilings()
            # An unchanged ceiling counts too: it may have expired unannounced and been set again.
            for node, _class in {*before, *now}:
                self._capacity_queue.add(node)
            before = now

    def _on_pvc(
        self, key: str, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        for pvc in filter(None, (old, new)):
            self._add_volumes(volume_names(pvc))
        self._add_volumes(volume.metadata.name for volume in self._informers.volumes_by_pvc[key])

    def _on_pv(self, name: str, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        self._volume_queue.add(name)
        if old and old.spec.csi and not new:  # it may have kept another PV's volume from removal
            others = self._informers.pvs_by_handle[old.spec.csi.volume_id]
            self._add_volumes(pv.metadata.name for pv in others)

    def _on_node(self, name: str, old: WatchedNode | None, new: WatchedNode | None) -> None:
        if not new:
            volumes = self._informers.volumes_by_node[name]
            self._add_volumes(volume.metadata.name for volume in volumes)
        elif old and (old.takes_pods, old.metadata.labels) != (new.takes_pods, new.metadata.labels):
            self._wake_waiting(ANY_NODE)

    def _on_free_bytes(self, node: str) -> None:
        self._capacity_queue.add_after(node, _CAPACITY_PACE_SECONDS)
        self._snapshot_queues.on_free_bytes()
        self._wake_waiting(node)
        self._wake_waiting(ANY_NODE)

    def _on_storage_class(self, name: str, old: Object | None, new: Object | None) -> None:
        self._add_volumes(map(volume_name, self._informers.unbound_pvcs_by_class[name]))
        for node in self._context.accounting.accounts:
            self._capacity_queue.add(node)

    def _on_csi_driver(self, name: str, old: Object | None, new: Object | None) -> None:
        if name == self._context.domain.name:
            self._add_every_key()

    def _on_capacity(
        self,
        key: str,
        old: capacities.StorageCapacity | None,
        new: capacities.StorageCapacity | None,
    ) -> None:
        for capacity in filter(None, (old, new)):
            for node in capacities.nodes_of(capacity):
                self._capacity_queue.add_after(node, _CAPACITY_PACE_SECONDS)

    def _add_volumes(self, names: Iterable[str]) -> None:
        for name in names:
            self._volume_queue.add(name)

    def _wake_waiting(self, node: str) -> None:
        if node in self._context.waiting_pvcs:
            self._node_queue.add_after(node, _WAITING_PACE_SECONDS)

    def _add_every_key(self) -> None:
        """Which objects are ours has changed."""
        informers = self._informers
        self._snapshot_queues.add_every_key()
        self._dataset_queue.add_every_key()
        self._add_volumes([*informers.pvs.items, *informers.volumes.items])
        for pvc in informers.pvcs.items.values():
            self._add_volumes(volume_names(pvc))
        for node in self._context.accounting.accounts:
            self._capacity_queue.add(node)
        for key, capacity in self._capacities.informer.items.items():
            self._on_capacity(key, None, capacity)
