"""Turns events into the keys of snapshots and of data sources."""

import asyncio

from dra.base.tasks import Changes
from dra.controller.workqueue import WorkQueue
from dra.kube.client import Kube
from dra.kube.errors import ApiError, NotServed
from dra.kube.objects import WatchedNode
from lvm.api import accounting, encryption
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.objects import VOLUME_CLAIMS, PersistentVolumeClaim
from lvm.api.snapshots import CONTENTS, SNAPSHOTS, VolumeSnapshot, VolumeSnapshotContent
from lvm.controller.informers import Informers, snapshot_name, source_key, volume_name
from lvm.controller.sources import CLONE_FINALIZER, SNAPSHOT_FINALIZER

_LOOK_FOR_CRDS_SECONDS = 10
_PACE_SECONDS = 0.5


class SnapshotQueues:
    def __init__(self, kube: Kube, informers: Informers, volumes: WorkQueue[str]) -> None:
        self._kube = kube
        self._informers = informers
        self._volumes = volumes
        self.snapshots: WorkQueue[str] = WorkQueue("snapshot")
        self.sources: WorkQueue[str] = WorkQueue("data source")
        self._uncut_by_origin = informers.contents.add_index(
            lambda content: (
                []
                if content.is_cut
                else [encryption.volume_name(content.spec.source.volume_handle)]
            )
        )
        self._uncut = informers.contents.add_index(lambda content: [] if content.is_cut else [""])
        informers.contents.add_handler(self._on_content)
        informers.snapshots.add_handler(self._on_snapshot)
        informers.volumes.add_handler(self._on_volume)
        informers.pvcs.add_handler(self._on_pvc)
        informers.nodes.add_handler(self._on_node)

    async def watch(self) -> None:
        """A cluster without the CRDs is the usual one, so it gets no watch and no warning."""
        informers = self._informers
        async for _ in Changes(every=_LOOK_FOR_CRDS_SECONDS):
            if await self._is_served():
                break
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(informers.snapshots.run())
            tasks.create_task(informers.contents.run())
            async for _ in Changes(informers.snapshots.listed, informers.contents.listed):
                self.add_every_key()

    def add_every_key(self) -> None:
        informers = self._informers
        for name, content in informers.contents.items.items():
            self._on_content(name, None, content)
        for key, snapshot in informers.snapshots.items.items():
            self._on_snapshot(key, None, snapshot)
        for key, pvc in informers.pvcs.items.items():
            self._on_pvc(key, None, pvc)
        for name, volume in informers.volumes.items.items():
            if volume.spec.snapshot:
                self.snapshots.add(name)

    def on_free_bytes(self) -> None:
        for content in self._uncut[""]:
            self.snapshots.add_after(snapshot_name(content.handle), _PACE_SECONDS)

    async def _is_served(self) -> bool:
        try:
            await self._kube.list(CONTENTS, fields="metadata.name=none")
        except NotServed:
            return False
        except ApiError:
            pass  # the informer says so, and tries again
        return True

    def _on_content(
        self, name: str, old: VolumeSnapshotContent | None, new: VolumeSnapshotContent | None
    ) -> None:
        for content in filter(None, (old, new)):
            self.snapshots.add(snapshot_name(content.handle))
            self._add_copies(SNAPSHOTS.kind, content.snapshot.key)

    def _on_snapshot(
        self, key: str, old: VolumeSnapshot | None, new: VolumeSnapshot | None
    ) -> None:
        self._add_copies(SNAPSHOTS.kind, key)
        if new and SNAPSHOT_FINALIZER in new.metadata.finalizers:
            self.sources.add(f"{SNAPSHOTS.kind} {key}")

    def _on_pvc(
        self, key: str, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        self._add_copies(VOLUME_CLAIMS.kind, key)
        if new and CLONE_FINALIZER in new.metadata.finalizers:
            self.sources.add(f"{VOLUME_CLAIMS.kind} {key}")
        if old and (source := source_key(old)):
            self.sources.add(source)

    def _on_volume(self, name: str, old: LogicalVolume | None, new: LogicalVolume | None) -> None:
        for volume in filter(None, (old, new)):
            if volume.spec.snapshot:
                self.snapshots.add(name)
                for content in self._informers.contents_by_volume[name]:
                    self._add_copies(SNAPSHOTS.kind, content.snapshot.key)
                continue
            for content in self._uncut_by_origin[volume.spec.volume_id]:
                self.snapshots.add(snapshot_name(content.handle))
            if claim := volume.spec.claim:
                self._add_copies(VOLUME_CLAIMS.kind, f"{claim.namespace}/{claim.name}")

    def _on_node(self, name: str, old: WatchedNode | None, new: WatchedNode | None) -> None:
        if not new:
            for volume in self._informers.volumes_by_node[name]:
                self._on_volume(volume.metadata.name, None, volume)
        elif self._informers.contents.items and _account(old) != _account(new):
            account = accounting.read(new.metadata)
            for key in map(snapshot_name, account.snapshots if account else ()):
                if self._informers.contents_by_volume[key]:
                    self.snapshots.add(key)

    def _add_copies(self, kind: str, key: str) -> None:
        for pvc in self._informers.copies_by_source[f"{kind} {key}"]:
            self._volumes.add(volume_name(pvc))


def _account(node: WatchedNode | None) -> str | None:
    return node.metadata.annotations.get(accounting.ANNOTATION) if node else None
