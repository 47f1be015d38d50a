"""Turns events into the keys of Datasets."""

import asyncio

from dra.base.tasks import Changes, Latest
from dra.controller.feature import Context
from dra.controller.workqueue import Result, WorkQueue
from dra.kube.informer import Informer
from dra.kube.objects import WatchedNode
from lvm.api import accounting
from lvm.api.dataset import DATASETS, LABEL, Dataset
from lvm.api.logicalvolume import LogicalVolume
from lvm.controller.context import StorageContext
from lvm.controller.datasets.config import section_of
from lvm.controller.datasets.fill_pod import FILL_PODS, FillPod
from lvm.controller.datasets.reconciler import Reconciler
from lvm.controller.informers import Informers

_PACE_SECONDS = 0.2
"""A reconcile looks at all of a Dataset's nodes, so changes that come together share one."""


class DatasetQueue:
    def __init__(self, shared: Context, informers: Informers) -> None:
        self._shared = shared
        self._informers = informers
        self._datasets = Informer(shared.kube, DATASETS)
        self._pods = Informer(shared.kube, FILL_PODS, labels=LABEL)
        self._in_use: Latest[bool] = Latest()
        self._reconciler = Reconciler(self._datasets, self._pods, self._namespaces)
        self.keys: WorkQueue[str] = WorkQueue("Dataset")
        self._datasets.add_handler(self._on_dataset)
        self._pods.add_handler(self._on_pod)
        informers.volumes.add_handler(self._on_volume)
        informers.nodes.add_handler(self._on_node)

    async def watch(self) -> None:
        """Pods are watched only once there is a Dataset or a copy."""
        if not section_of(self._shared):
            return
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._datasets.run())
            await self._in_use.get()
            tasks.create_task(self._pods.run())
            async for _ in Changes(self._shared.config):
                self.add_every_key()

    async def reconcile(self, context: StorageContext, key: str) -> Result:
        watches = (self._datasets, self._pods)
        async for _ in Changes(*watches):
            if all(informer.synced and not informer.error for informer in watches):
                break
        return await self._reconciler.reconcile(context, key)

    def add_every_key(self) -> None:
        for key in self._datasets.items:
            self._add(key)
        for name, volume in self._informers.volumes.items.items():
            self._on_volume(name, None, volume)

    def _namespaces(self) -> tuple[str, ...]:
        section = section_of(self._shared)
        return section.namespaces if section else ()

    def _add(self, key: str) -> None:
        if section_of(self._shared):
            self._in_use.set(True)
            self.keys.add_after(key, _PACE_SECONDS)

    def _on_dataset(self, key: str, old: Dataset | None, new: Dataset | None) -> None:
        self._add(key)

    def _on_pod(self, key: str, old: FillPod | None, new: FillPod | None) -> None:
        for pod in filter(None, (old, new)):
            if pod.dataset_key:
                self._add(pod.dataset_key)

    def _on_volume(self, name: str, old: LogicalVolume | None, new: LogicalVolume | None) -> None:
        for volume in filter(None, (old, new)):
            if volume.spec.dataset:
                self._add(volume.spec.dataset.key)

    def _on_node(self, name: str, old: WatchedNode | None, new: WatchedNode | None) -> None:
        if _facts(old) == _facts(new):
            return
        for key in self._datasets.items:
            self._add(key)
        for volume in self._informers.volumes_by_node[name]:
            self._on_volume(volume.metadata.name, None, volume)
        account = accounting.read(new.metadata) if new else None
        for copy in account.copies if account else ():
            self._add(copy.dataset.key)


def _facts(node: WatchedNode | None) -> object:
    return node and (node.metadata.labels, node.metadata.annotations.get(accounting.ANNOTATION))
