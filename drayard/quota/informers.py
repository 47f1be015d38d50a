"""What the quotas' webhook and controller watch, and what each object counts for by that."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from dra.base.tasks import Changes
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import NotServed
from dra.kube.informer import Informer
from dra.kube.objects import NODES, Object, Resource
from drayard.quota import volumes
from drayard.quota.accounting import Charge
from drayard.quota.claims import Catalog
from lvm.api.dataset import DATASETS, Dataset
from lvm.api.objects import STORAGE_CLASSES, VOLUME_CLAIMS, PersistentVolumeClaim
from lvm.controller.requests import PODS, Pod

COUNTED: tuple[Resource[Any], ...] = (api.CLAIMS, VOLUME_CLAIMS, PODS, DATASETS)
"""The kinds that a quota counts, and may refuse."""

_STALE_SECONDS_PER_SLICE = 0.0002
"""The catalog of a large cluster takes long to build, so it is kept for a while after a change."""


class Pricing:
    """Follows the devices, the classes and the nodes."""

    def __init__(self, kube: Kube) -> None:
        self._slices = Informer(kube, api.SLICES, on_change=self._outdate)
        self._device_classes = Informer(kube, api.DEVICE_CLASSES, on_change=self._outdate)
        self._storage_classes = Informer(kube, STORAGE_CLASSES)
        self._nodes = Informer(kube, NODES.read_as(Object))
        self.informers: tuple[Informer[Any], ...] = (
            self._slices,
            self._device_classes,
            self._storage_classes,
            self._nodes,
        )
        self._catalog = Catalog((), {})
        self._is_outdated, self._kept_until = True, 0.0

    def charge(self, item: Object) -> Charge:
        match item:
            case api.ResourceClaim():
                return Charge(self._current().charge(item), pending=not item.status.allocation)
            case PersistentVolumeClaim():
                return Charge(volumes.of_pvc(item, self._storage_classes.items))
            case Pod():
                return Charge(volumes.of_pod(item))
            case Dataset():
                return Charge(volumes.of_dataset(item, self._nodes.items.values()))
        raise TypeError(f"no quota counts a {type(item).__name__}")

    def _outdate(self, key: str) -> None:
        self._is_outdated = True

    def _current(self) -> Catalog:
        if self._is_outdated and (now := time.monotonic()) >= self._kept_until:
            self._catalog = Catalog(self._slices.items.values(), self._device_classes.items)
            self._is_outdated = False
            self._kept_until = now + len(self._slices.items) * _STALE_SECONDS_PER_SLICE
        return self._catalog


def are_current(informers: Iterable[Informer[Any]]) -> bool:
    """A kind that the cluster does not serve, as with the storage driver off, has no objects."""
    return all(
        isinstance(informer.error, NotServed) or (informer.synced and not informer.error)
        for informer in informers
    )


async def until_current(*informers: Informer[Any]) -> None:
    async for _ in Changes(*informers):
        if are_current(informers):
            return


async def run_all(*informers: Informer[Any]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for informer in informers:
            tasks.create_task(informer.run(), name="a watch for the quotas")
