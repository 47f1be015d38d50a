"""The leader's writes to workloads, with their events and metrics."""

import logging

from dra.kube.errors import ApiError, Conflict, NotFound
from drayard.addons.idle import metrics, workloads
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.workloads import Record, Workload

log = logging.getLogger(__name__)


class Scaler:
    def __init__(self, cache: WorkloadCache) -> None:
        self._cache = cache
        self._kube = cache.context.kube
        self._events = cache.context.events

    async def put_to_sleep(self, workload: Workload, record: Record, *, why: str) -> None:
        if await self._scale(workload, 0, record):
            metrics.SCALINGS.labels("sleep").inc()
            await self._tell(workload, "ScaledToZero", f"from {record.replicas} to 0: {why}")

    async def wake(self, workload: Workload, record: Record, *, why: str) -> None:
        if await self._scale(workload, record.replicas, None):
            metrics.SCALINGS.labels("wake").inc()
            await self._tell(workload, "Woken", f"from 0 to {record.replicas}: {why}")

    async def give_notice(self, workload: Workload, record: Record) -> None:
        await self._scale(workload, workload.spec.replicas, record)

    async def drop_record(self, workload: Workload) -> None:
        await self._scale(workload, workload.spec.replicas, None)

    async def _scale(self, workload: Workload, replicas: int, record: Record | None) -> bool:
        try:
            scaled = await workloads.scale(self._kube, workload, replicas, record)
        except (Conflict, NotFound):
            return False  # the watch brings what changed, and that is decided afresh
        except ApiError as error:
            metrics.ERRORS.labels("scale").inc()
            message = f"cannot scale to {replicas}: {error}"
            await self._events.send(workload.resource, workload.metadata, "ScalingFailed", message)
            return False
        self._cache.note(scaled)
        return True

    async def _tell(self, workload: Workload, reason: str, change: str) -> None:
        log.info("scaled %s in %s %s", workload, workload.metadata.namespace, change)
        await self._events.send(
            workload.resource, workload.metadata, reason, f"scaled {change}", warning=False
        )
