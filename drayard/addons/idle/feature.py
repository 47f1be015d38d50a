"""Scale to zero as a feature of the controller."""

import asyncio
import logging
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import aiohttp
from aiohttp import web

from dra.base.tasks import Changes
from dra.controller.admission import mutating
from dra.controller.feature import Feature
from dra.kube.errors import ApiError
from drayard.addons.idle import metrics, report, settings, status
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.config import IdleConfig
from drayard.addons.idle.hold import webhook
from drayard.addons.idle.hold.holds import Holds
from drayard.addons.idle.prometheus import Prometheus
from drayard.addons.idle.report import Observation, Report
from drayard.addons.idle.sleeper import Sleeper
from drayard.addons.idle.waker import Waker

log = logging.getLogger(__name__)


class ScaleToZero(Feature[IdleConfig]):
    config_type = IdleConfig

    def routes(self) -> Sequence[web.RouteDef]:
        return [web.post(webhook.ROUTE, mutating(webhook.keep_withdrawn))]

    async def reconcile(self) -> None:
        cache = WorkloadCache(self.context, switch=settings.read_switch(os.environ))
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
            tasks.create_task(cache.run(), name="idle-cache")
            await cache.settings.get()
            holds = Holds(cache, session)
            tasks.create_task(holds.run(), name="idle-holds")
            loops = None
            async for _ in Changes(self.config):
                if loops:
                    loops.cancel()
                    await asyncio.wait([loops])
                # What another query or another server said is no evidence now.
                cache.clocks.clear()
                loops = tasks.create_task(_Loops(cache, holds, self.config.value, session).run())


class _Loops:
    """The sleeper and the waker, under one version of the config."""

    def __init__(
        self, cache: WorkloadCache, holds: Holds, config: IdleConfig, session: aiohttp.ClientSession
    ) -> None:
        prometheus = Prometheus(session, config.prometheus) if config.prometheus else None
        self._cache = cache
        self._holds = holds
        self._interval = config.interval.seconds
        self._sleeper = Sleeper(cache, holds, config, prometheus)
        self._waker = Waker(cache, holds, config, prometheus)
        self._report: Report | None = None
        self._unreported = False

    async def run(self) -> None:
        with metrics.showing(self._statuses):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._waker.run(), name="idle-waker")
                async for _ in Changes(self._cache.settings, every=self._interval):
                    await self._cache.warn_of_errors()
                    await self._holds.warn_of_troubles()
                    await self._sweep()

    async def _sweep(self) -> None:
        verdicts = await self._sleeper.sweep()
        self._report = Report(
            version=1,
            expires=datetime.now(UTC) + timedelta(seconds=2 * self._interval + 30),
            switch=self._cache.settings.value.switch,
            wake_trouble=self._waker.trouble,
            models=tuple(
                Observation(
                    model.namespace, model.id, verdict.state, verdict.reason, verdict.idle_seconds
                )
                for model, verdict in verdicts.items()
            ),
        )
        context = self._cache.context
        try:
            await report.write(context.kube, context.config_namespace, self._report)
            self._unreported = False
        except ApiError as error:
            if not self._unreported:
                log.warning("cannot write the ConfigMap %s: %s", report.NAME, error)
            self._unreported = True

    def _statuses(self) -> list[status.ModelStatus]:
        cache = self._cache
        return status.statuses(
            cache.workloads.values(),
            cache.settings.value,
            cache.autoscalers,
            self._report,
            now=datetime.now(UTC),
        )
