"""Counting each namespace that has a quota, and keeping the webhook's scope to those."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from dra.base.errors import Problem
from dra.base.tasks import Changes, supervise
from dra.controller.workqueue import DONE, RETRY, Result, WorkQueue
from dra.kube.client import Kube
from dra.kube.errors import Conflict, NotFound
from dra.kube.informer import Informer
from dra.kube.objects import Metadata, Object
from drayard.api.devicequota import DEVICE_QUOTAS, DeviceQuota
from drayard.quota import accounting, scope, status, volumes
from drayard.quota.accounting import RESERVATION_SECONDS, Charge
from drayard.quota.informers import COUNTED, Pricing, are_current, run_all, until_current
from lvm.api.logicalvolume import LOGICAL_VOLUMES, LogicalVolume

_PAUSE_SECONDS = 0.2
"""Before a count, so that a burst of events makes one write."""
_REPRICE_SECONDS = 5
"""The same after a change of the devices, the classes or the nodes, which bears on all."""
_PATH_SECONDS = 600
"""The API server's error shows a tenant the webhook's path when a call fails, so it is renewed."""


class Controller:
    """The queue's key is a namespace."""

    def __init__(self, kube: Kube, pricing: Pricing) -> None:
        self._kube, self._pricing = kube, pricing
        self._quotas = quotas = Informer(kube, DEVICE_QUOTAS)
        self._queue: WorkQueue[str] = WorkQueue("quota")
        self._in_scope: frozenset[str] = frozenset()
        self._configurations = scope.informer(kube)
        self._counted = {
            resource.kind: Informer(kube, resource, fields=volumes.fields_of(resource))
            for resource in COUNTED
        }
        self._volumes = Informer(kube, LOGICAL_VOLUMES)
        self._sources: tuple[Informer[Any], ...] = (*self._counted.values(), self._volumes)
        self._quotas_in = quotas.add_index(_namespace)
        self._objects_in = {
            kind: informer.add_index(_namespace) for kind, informer in self._counted.items()
        }
        self._volumes_in = self._volumes.add_index(_namespace_of_volume)
        self._deleted: dict[str, dict[str, tuple[float, Metadata]]] = {}
        """By namespace and UID: what went so lately that it may still have a reservation."""
        quotas.add_handler(self._quota_changed)
        for informer in self._counted.values():
            informer.add_handler(self._object_changed)
        self._volumes.add_handler(self._volume_changed)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run_all(self._quotas, self._configurations))
            tasks.create_task(supervise("the scope of the quotas' webhook", self._keep_scope))
            await until_any(self._quotas)
            tasks.create_task(run_all(*self._sources))
            await until_current(*self._sources, *self._pricing.informers)
            tasks.create_task(self._follow_prices(), name="the quotas' prices")
            await self._queue.run(self._reconcile, workers=4)

    async def _reconcile(self, namespace: str) -> Result:
        """A quota gets its first status only once the webhook is asked about its namespace."""
        quotas = self._quotas_in[namespace]
        if not quotas or namespace not in self._in_scope:
            self._deleted.pop(namespace, None)
            return DONE
        if not are_current((*self._sources, *self._pricing.informers)):
            return RETRY
        charges, seen = await self._count(namespace)
        for quota in quotas:
            counted = accounting.recount(quota, charges, seen, datetime.now(UTC))
            if counted != quota.status:
                # In either case an event is on its way, and gives the key again.
                with contextlib.suppress(Conflict, NotFound):
                    self._quotas.note(await status.write(self._kube, quota, counted))
        reserving = any(quota.status.reservations for quota in self._quotas_in[namespace])
        return Result(requeue_after=_REPRICE_SECONDS) if reserving else DONE

    async def _count(self, namespace: str) -> tuple[dict[str, Charge], dict[str, Metadata]]:
        for kind, informer in self._counted.items():
            for key in informer.unreadable:
                if key.startswith(f"{namespace}/"):
                    raise Problem(f"{kind} {key} cannot be read, so the last count stands")
        deleted, now = self._deleted.pop(namespace, {}), time.monotonic()
        if recent := {uid: entry for uid, entry in deleted.items() if entry[0] > now}:
            self._deleted[namespace] = recent
        charges, seen = {}, {uid: about for uid, (_, about) in recent.items()}
        for kind, items in [(kind, index[namespace]) for kind, index in self._objects_in.items()]:
            for item in items:
                await asyncio.sleep(0)  # a claim's selectors may be slow, and webhooks are waiting
                charges[f"{kind}/{item.metadata.name}"] = self._pricing.charge(item)
                seen[item.metadata.uid] = item.metadata
        for (_, key), amounts in volumes.of_volumes(self._volumes_in[namespace]).items():
            charges[key] = Charge(amounts | charges.get(key, Charge()).amounts)
        return charges, seen

    async def _keep_scope(self) -> None:
        path, renew_at = "", 0.0
        async for _ in Changes(self._quotas, self._configurations, every=_PATH_SECONDS / 10):
            if (now := time.monotonic()) >= renew_at:
                path, renew_at = scope.new_path(), now + _PATH_SECONDS
            if not are_current((self._quotas, self._configurations)):
                continue
            keys = (*self._quotas.items, *self._quotas.unreadable)
            namespaces = frozenset(key.partition("/")[0] for key in keys)
            if not (found := self._configurations.items.get(scope.CONFIGURATION)):
                if not namespaces:
                    continue
                raise Problem(
                    f"the ValidatingWebhookConfiguration {scope.CONFIGURATION} is missing, so no "
                    "DeviceQuota is enforced; install the chart again"
                )
            if patch := scope.patch(found, namespaces, path):
                try:
                    await self._kube.patch(scope.CONFIGURATIONS, scope.CONFIGURATION, patch)
                except Conflict:
                    continue
            self._enqueue(namespaces - self._in_scope, _PAUSE_SECONDS)
            self._in_scope = namespaces

    async def _follow_prices(self) -> None:
        async for _ in Changes(*self._pricing.informers):
            self._enqueue(self._in_scope, _REPRICE_SECONDS)
            await asyncio.sleep(_REPRICE_SECONDS)

    def _enqueue(self, namespaces: Collection[str], seconds: float) -> None:
        for namespace in namespaces:
            self._queue.add_after(namespace, seconds)

    def _quota_changed(self, key: str, old: DeviceQuota | None, new: DeviceQuota | None) -> None:
        self._enqueue([key.partition("/")[0]], _PAUSE_SECONDS)

    def _object_changed(self, key: str, old: Object | None, new: Object | None) -> None:
        namespace = key.partition("/")[0]
        if not self._quotas_in.has(namespace):
            return
        if old and (not new or new.metadata.uid != old.metadata.uid):
            entry = time.monotonic() + RESERVATION_SECONDS, old.metadata
            self._deleted.setdefault(namespace, {})[old.metadata.uid] = entry
        self._enqueue([namespace], _PAUSE_SECONDS)

    def _volume_changed(
        self, key: str, old: LogicalVolume | None, new: LogicalVolume | None
    ) -> None:
        for volume in filter(None, (old, new)):
            self._enqueue(_namespace_of_volume(volume), _PAUSE_SECONDS)


async def until_any(quotas: Informer[DeviceQuota]) -> None:
    """A cluster that has no quota is spared all other watches."""
    async for _ in Changes(quotas):
        if quotas.items:
            return


def _namespace(item: Object) -> list[str]:
    return [item.metadata.namespace]


def _namespace_of_volume(volume: LogicalVolume) -> list[str]:
    return [owner[0]] if (owner := volumes.owner_of(volume)) else []
