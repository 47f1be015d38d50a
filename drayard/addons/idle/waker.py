"""Giving sleeping workloads their earlier size back."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

from dra.base.tasks import Changes
from drayard.addons.idle import decision, metrics
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.config import IdleConfig
from drayard.addons.idle.hold import rules
from drayard.addons.idle.hold.holds import Holds
from drayard.addons.idle.prometheus import NoAnswer, Prometheus
from drayard.addons.idle.scaler import Scaler
from drayard.addons.idle.sleeper import NO_PROMETHEUS
from drayard.addons.idle.workloads import ASLEEP, Model, Record, Workload

log = logging.getLogger(__name__)

_LONGEST_NOTICE = timedelta(minutes=5)
"""An older record on a running workload is a leftover, such as of `kubectl rollout undo`."""


class Waker:
    def __init__(
        self, cache: WorkloadCache, holds: Holds, config: IdleConfig, prometheus: Prometheus | None
    ) -> None:
        self._cache = cache
        self._scaler = Scaler(cache)
        self._holds = holds
        self._config = config
        self._prometheus = prometheus
        self.trouble = ""
        """Why a waiting request would go unseen."""

    async def run(self) -> None:
        """Poll while anything sleeps, and cost nothing while nothing does."""
        async for _ in Changes(self._cache):
            while any(
                ASLEEP in workload.metadata.annotations
                for workload in self._cache.workloads.values()
            ):
                await self._poll()
                await asyncio.sleep(self._config.wake_interval.seconds)
            self.trouble = ""

    async def _poll(self) -> None:
        cache = self._cache
        asleep = {
            workload.model
            for workload in cache.workloads.values()
            if workload.model and workload.asleep
        }
        # Each variant's names are asked for apart, which keeps every query within a known size.
        names = {
            (workload.model, workload.aliases)
            for workload in cache.workloads.values()
            if workload.model and workload.model in asleep
        }
        wanted = await self._wanted(sorted(names))
        async with asyncio.TaskGroup() as tasks:
            for workload in cache.workloads.values():
                if record := workload.asleep:
                    why = decision.why_hand_back(workload, cache.settings.value, cache.autoscalers)
                    why = why or self._holds.lasting_trouble(workload)
                    if why := why or wanted.get(workload.model, ""):
                        tasks.create_task(self._scaler.wake(workload, record, why=why))
                elif notice := self._stranded_notice(workload):
                    why = "the proxy was removed while it was being put to sleep"
                    tasks.create_task(self._scaler.put_to_sleep(workload, notice, why=why))
                elif self._has_stale_record(workload):
                    tasks.create_task(self._scaler.drop_record(workload))

    def _stranded_notice(self, workload: Workload) -> Record | None:
        """Its pods may be withdrawn, and the right to put them back has gone with the proxy.

        New pods are in the Service again, so it is scaled down, and then woken as one not held.
        """
        notice = workload.record if workload.held_services and workload.spec.replicas else None
        if not (notice and self._holds.is_uninstalled and rules.must_withdraw([workload])):
            return None
        return notice if datetime.now(UTC) - notice.since < _LONGEST_NOTICE else None

    def _has_stale_record(self, workload: Workload) -> bool:
        """Somebody else woke it, or it had notice and is no longer due to sleep."""
        has_record = ASLEEP in workload.metadata.annotations
        if workload.held_services and not self._holds.is_known:
            return False
        return (
            has_record and workload.spec.replicas > 0 and workload.model not in self._cache.draining
        )

    async def _wanted(self, names: list[tuple[Model, tuple[str, ...]]]) -> dict[Model | None, str]:
        """Of these models with their aliases, those to wake, each with the reason."""
        models = [model for model, _ in names]
        if self._prometheus is None:
            workloads = self._cache.workloads.values()
            held = {workload.model for workload in workloads if workload.held_services}
            return {model: NO_PROMETHEUS for model in models if model not in held}
        fill = self._config.wake_query.fill
        try:
            waiting = await self._prometheus.above_zero(
                [
                    fill(namespace=model.namespace, model=model.id, aliases=aliases)
                    for model, aliases in names
                ]
            )
        except NoAnswer as error:
            metrics.ERRORS.labels("wake").inc()
            if not self.trouble:
                log.warning("no request can wake a model: %s", error)
            self.trouble = f"no request can wake it: {error}"
            return {}
        self.trouble = ""
        pairs = zip(models, waiting, strict=True)
        return {model: "requests are waiting" for model, waits in pairs if waits}
