"""Timing each model's idleness, and scaling it to zero once its retention period has passed."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from dra.kube.errors import ApiError
from drayard.addons.idle import decision, gpus, metrics
from drayard.addons.idle.autoscalers import list_autoscalers
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.clock import Clock
from drayard.addons.idle.config import IdleConfig
from drayard.addons.idle.decision import State, Verdict
from drayard.addons.idle.duration import MILLISECOND, SECOND, format_duration
from drayard.addons.idle.hold.holds import Holds
from drayard.addons.idle.prometheus import NoAnswer, Prometheus
from drayard.addons.idle.scaler import Scaler
from drayard.addons.idle.workloads import Model, Record, Workload

log = logging.getLogger(__name__)

NO_PROMETHEUS = "the controller's config has no idle.prometheus.url"
_MODELS_AT_ONCE = 8


class Sleeper:
    def __init__(
        self, cache: WorkloadCache, holds: Holds, config: IdleConfig, prometheus: Prometheus | None
    ) -> None:
        self._cache = cache
        self._scaler = Scaler(cache)
        self._holds = holds
        self._config = config
        self._prometheus = prometheus
        self._slots = asyncio.Semaphore(_MODELS_AT_ONCE)
        self._due: set[Model] = set()
        """The models that this sweep has found due to sleep."""

    async def sweep(self) -> dict[Model, Verdict]:
        """Look at every model once. Gives a verdict for each whose state is not evident."""
        cache = self._cache
        models = decision.by_model(cache.workloads.values())
        trouble = cache.stale
        if models and not trouble:
            try:
                cache.autoscalers = await list_autoscalers(cache.context.kube)
            except ApiError as error:
                trouble = error
        if trouble:
            cache.clocks.clear()
            cache.draining.clear()
            return dict.fromkeys(models, Verdict(State.UNKNOWN, str(trouble)))
        self._due.clear()
        async with asyncio.TaskGroup() as tasks:
            looks = {model: tasks.create_task(self._look(model, models[model])) for model in models}
        cache.draining &= self._due
        return {model: verdict for model, look in looks.items() if (verdict := look.result())}

    async def _look(self, model: Model, variants: Sequence[Workload]) -> Verdict | None:
        cache = self._cache
        if decision.state_without_metrics(variants, cache.autoscalers):
            cache.clocks.pop(model, None)
            return None
        # Under notice, a Service that is not diverted yet is only waited for.
        trouble = self._holds.lasting_trouble if model in cache.draining else self._holds.trouble
        if why := next(filter(None, map(trouble, variants)), ""):
            cache.clocks.pop(model, None)
            return Verdict(State.LEFT_ALONE, why)
        if self._prometheus is None:
            return Verdict(State.UNKNOWN, NO_PROMETHEUS)
        try:
            async with self._slots:
                return await self._time(self._prometheus, model, variants)
        except (NoAnswer, ApiError) as error:
            metrics.ERRORS.labels("activity").inc()
            log.debug("%s in %s keeps its replicas: %s", model.id, model.namespace, error)
            cache.clocks.pop(model, None)
            return Verdict(State.UNKNOWN, str(error))

    async def _time(
        self, prometheus: Prometheus, model: Model, variants: Sequence[Workload]
    ) -> Verdict | None:
        cache, now = self._cache, time.monotonic_ns()
        settings = cache.settings.value
        setting = settings.of(model.namespace, model.id)
        clock = cache.clocks.setdefault(model, Clock(started=now))
        window = clock.window(now, setting.retention)
        aliases = decision.aliases(variants)
        active = await prometheus.is_active(
            self._config.activity_query.about(
                model.namespace,
                model.id,
                window_ms=math.ceil(window / MILLISECOND),
                replicas=sum(workload.spec.replicas for workload in variants),
                aliases=aliases,
            )
        )
        if cache.clocks.get(model) is not clock:
            return None  # a variant changed while the query was out
        cache.clocks[model] = clock = clock.observe(now, window, active=active)
        if active:
            return Verdict(State.BUSY, idle_seconds=0)
        idle = clock.idle_for(now)
        doubt = settings.doubt(model.namespace, model.id)
        if setting.enabled and not doubt and idle >= setting.retention:
            workloads = decision.may_sleep(variants, cache.autoscalers)
            held = [await gpus.held_by(cache.context.kube, workload) for workload in workloads]
            queue = self._config.wake_query.fill(
                namespace=model.namespace, model=model.id, aliases=aliases
            )
            # Asking also proves that the query which is to wake the model is one that works.
            if await prometheus.above_zero([queue]) == [True]:
                cache.clocks.pop(model, None)
                return Verdict(State.BUSY, "requests wait at the gateway", idle_seconds=0)
            if cache.clocks.get(model) is clock and cache.settings.value is settings:
                await self._sleep(model, workloads, held, idle_seconds=idle / SECOND)
        return Verdict(State.IDLE, doubt, round(idle / SECOND, 3))

    async def _sleep(
        self,
        model: Model,
        workloads: Sequence[Workload],
        held: Sequence[int],
        *,
        idle_seconds: float,
    ) -> None:
        now = datetime.now(UTC)
        idle_since = now - timedelta(seconds=idle_seconds)
        drained = all(map(self._is_drained, workloads))
        self._due.add(model)
        if not drained:
            self._cache.draining.add(model)
        for workload, count in zip(workloads, held, strict=True):
            record = Record(1, workload.spec.replicas, count, now, idle_since)
            if drained:
                why = f"no request for {format_duration(idle_seconds)}; GPUs freed: {count}"
                await self._scaler.put_to_sleep(workload, record, why=why)
            elif not workload.record:
                await self._scaler.give_notice(workload, record)

    def _is_drained(self, workload: Workload) -> bool:
        """A held workload gets notice, which diverts its Services, and is stopped at a later sweep.

        A request in between goes to the proxy, which takes the notice off, or to a pod, where the
        activity query sees it. The scale-down names the version that still had the notice.
        """
        if not workload.held_services:
            return True
        period = self._config.drain_period.seconds
        return bool(workload.record) and self._holds.diverted_for(workload) >= period
