"""Waking a Service's workloads, with no right but to patch them."""

import asyncio
import logging
import time
from collections.abc import Sequence

from dra.base.tasks import Changes, Signal
from dra.kube.client import Kube
from dra.kube.errors import ApiError, Conflict, NotFound
from dra.kube.events import Events
from drayard.addons.idle import workloads
from drayard.addons.idle.hold.slices import Variant
from drayard.addons.idle.workloads import KINDS, Workload

log = logging.getLogger(__name__)

_FRESH_SECONDS = 0.5
"""How long a look at the workloads serves later requests. It is far below the drain period."""
_ATTEMPTS = 5


class Alarm(Signal):
    """One Service's. It fires after each look, and any number of requests share a look."""

    def __init__(self, kube: Kube, events: Events, namespace: str) -> None:
        super().__init__()
        self._kube = kube
        self._events = events
        self._namespace = namespace
        self._rung = Signal()
        self._wanted = False
        self._looked_at = float("-inf")
        self.variants: Sequence[Variant] = ()
        self.woke_at = float("-inf")
        """When it last found a workload at zero."""
        self.trouble = ""

    def ring(self) -> bool:
        """Whether the workloads have just been seen to. If not, they are about to be."""
        if time.monotonic() - self._looked_at < _FRESH_SECONDS:
            return True
        self._wanted = True
        self._rung.fire()
        return False

    async def run(self) -> None:
        async for _ in Changes(self._rung):
            if not self._wanted:
                continue
            try:
                woken = await self._wake_all()
            except* ApiError as errors:
                trouble, woken = f"cannot wake it: {errors.exceptions[0]}", []
                if trouble != self.trouble:
                    log.warning("a request waits in %s, but %s", self._namespace, trouble)
                self.trouble = trouble
            else:
                self.trouble = ""
            self._wanted, self._looked_at = False, time.monotonic()
            self.fire()
            for workload in woken:
                await self._tell(workload)

    async def _wake_all(self) -> list[Workload]:
        async with asyncio.TaskGroup() as tasks:
            wakes = [tasks.create_task(self._wake(variant)) for variant in self.variants]
        return [workload for wake in wakes if (workload := wake.result())]

    async def _wake(self, variant: Variant) -> Workload | None:
        """Scale it up, or else call its scale-down off. Gives it if it was scaled."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                workload = await self._read(variant)
                if record := workload.asleep:
                    self.woke_at = time.monotonic()
                    return await workloads.scale(self._kube, workload, record.replicas, None)
                if workload.record and workload.spec.replicas:
                    await workloads.scale(self._kube, workload, workload.spec.replicas, None)
                break
            except NotFound:
                break
            except Conflict:
                if not attempts_left:
                    raise
        return None

    async def _read(self, variant: Variant) -> Workload:
        """An empty patch passes the admission policy, which `get` would not.

        So the proxy can read the workloads that opted in, and no other's environment.
        """
        resource = KINDS[variant.kind]
        return await self._kube.patch(
            resource, variant.name, {}, namespace=self._namespace, dry_run=True
        )

    async def _tell(self, workload: Workload) -> None:
        change = f"from 0 to {workload.spec.replicas}: a request is waiting"
        log.info("scaled %s in %s %s", workload, self._namespace, change)
        await self._events.send(
            workload.resource, workload.metadata, "Woken", f"scaled {change}", warning=False
        )
