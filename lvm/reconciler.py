"""The node's reconciler of LogicalVolumes: when each needs work, and writing its status."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from dra.base import logs, metrics
from dra.base.errors import explain
from dra.base.jobs import Interrupted, Jobs
from dra.base.tasks import Changes, Signal
from dra.kube.client import Kube
from dra.kube.errors import ApiError, Conflict
from dra.kube.informer import Informer
from dra.ledger import Ledger
from lvm import DRIVER
from lvm.api.logicalvolume import LOGICAL_VOLUMES, LogicalVolume, Status
from lvm.backend.capacity import NoSpace
from lvm.backend.volumes import Volumes
from lvm.config import StorageConfig
from lvm.persistent import PersistentVolumes
from lvm.plan import Plan

log = logging.getLogger(__name__)

_RETRY_SECONDS = 20
_FIRST_LIST_SECONDS = 10
_FILL_POD_SECONDS = 5
_CONFLICT_SECONDS = 1
_LATER_FIELDS = ("source", "encrypted", "copyState", "used")


class Reconciler:
    def __init__(
        self,
        kube: Kube,
        node: str,
        config: Callable[[], StorageConfig],
        volumes: Volumes,
        ledger: Ledger[Plan],
    ) -> None:
        self._kube = kube
        self._volumes = volumes
        self._ledger = ledger
        self._retry_at: dict[tuple[str, int], float] = {}
        self._jobs = Jobs()
        self._busy: dict[str, LogicalVolume] = {}
        """What is being worked on, by the volume's name."""
        self._stopping = False
        self._left_alone: set[tuple[str, int]] = set()
        self.informer = Informer(kube, LOGICAL_VOLUMES, fields=f"spec.nodeName={node}")
        self._persistent = PersistentVolumes(kube, self.informer, config, volumes, ledger)

    async def run(self) -> None:
        """One task for each LogicalVolume that needs work, so a long wipe delays no other."""
        finished = Signal()

        async def work(name: str, job: Awaitable[None]) -> None:
            try:
                await job
            finally:
                del self._busy[name]
                finished.fire()

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.informer.run())
                async for _ in Changes(
                    self.informer,
                    self._volumes.report_cache,
                    self._ledger,
                    finished,
                    every=_RETRY_SECONDS,
                ):
                    now = time.monotonic()
                    self._retry_at = {key: due for key, due in self._retry_at.items() if due > now}
                    self._interrupt_unwanted()
                    for logical_volume in self.informer.items.values():
                        name = logical_volume.spec.volume_id
                        if name not in self._busy and self._needs_work(logical_volume):
                            self._busy[name] = logical_volume
                            job = self._jobs.start(
                                name, "reconcile", partial(self.reconcile, logical_volume)
                            )
                            tasks.create_task(work(name, job))
        finally:
            await self._jobs.cancel()
            self._busy.clear()

    async def drain(self, timeout: float) -> None:
        """Nobody waits for a wipe here, and the next agent goes on with it."""
        self._stopping = True
        for name in self._busy:
            self._jobs.interrupt(name)
        await self._jobs.drain(timeout)

    async def why_left_alone(self, name: str) -> str:
        """Why this version must not hand out the volume `name`, if a newer one describes it.

        Without the API server only the volume's tags can tell, since pods must still start.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                async for _ in Changes(self.informer):
                    if self.informer.synced or self.informer.error:
                        break
        return self._persistent.why_left_alone(name)

    async def is_fill_pod(self, name: str, uid: str) -> bool:
        """Whether this pod is to fill the copy `name`. The controller says so once it exists."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FILL_POD_SECONDS):
                async for _ in Changes(self.informer):
                    if (found := self.informer.items.get(name)) and found.spec.fill_pod:
                        spec = found.spec
                        is_open = spec.intent == "Keep" and not spec.filled and not found.is_newer
                        return is_open and spec.fill_pod == uid
        return False

    async def reconcile(self, logical_volume: LogicalVolume) -> None:
        with logs.about(volume=logical_volume.spec.volume_id):
            if logical_volume.is_newer:
                log.warning("%s", logical_volume.why_left_alone)
                self._left_alone.add(_attempt(logical_volume))
                return
            try:
                with metrics.operation(DRIVER, logical_volume.spec.intent.lower()):
                    status = await self._persistent.apply(logical_volume)
            except Interrupted:
                log.info(
                    "the wipe was interrupted, because the agent is stopping or the LogicalVolume "
                    "changed"
                )
                return
            except Exception as error:
                status = replace(
                    logical_volume.status,
                    phase="NoSpace" if isinstance(error, NoSpace) else "Failed",
                    message=explain(error)[:1024],
                )
                if status.message != logical_volume.status.message:
                    logs.failure(
                        log, f"cannot {logical_volume.spec.intent.lower()} the volume", error
                    )
            try:
                await self._report(logical_volume, status)
                if status.phase in ("Ready", "Removed"):
                    return
            except Conflict:
                await asyncio.sleep(_CONFLICT_SECONDS)  # the change is on its way here
                return
            except ApiError as error:
                log.warning("cannot write the LogicalVolume's status: %s", error)
            self._retry_at[_attempt(logical_volume)] = time.monotonic() + _RETRY_SECONDS

    def _interrupt_unwanted(self) -> None:
        for name, began in self._busy.items():
            now = self.informer.items.get(began.metadata.name)
            if (
                not now
                or now.metadata.uid != began.metadata.uid
                or now.spec.intent != began.spec.intent
                or now.is_newer
            ):
                self._jobs.interrupt(name)

    def _needs_work(self, logical_volume: LogicalVolume) -> bool:
        if self._stopping:
            return False
        if logical_volume.is_newer:
            return _attempt(logical_volume) not in self._left_alone
        if _attempt(logical_volume) in self._retry_at or logical_volume.phase == "Removed":
            return False
        if logical_volume.phase == "NoSpace" and logical_volume.spec.intent == "Create":
            return False  # final, because the controller now looks for another node
        found = self._volumes.report_cache.report.named(logical_volume.spec.volume_id)
        if logical_volume.phase == "Lost":
            return bool(found)
        if logical_volume.phase == "Ready":
            return (
                len(found) != 1
                or (logical_volume.spec.intent == "Create" and not logical_volume.is_as_asked)
                or self._persistent.ready_status(logical_volume, found[0]) != logical_volume.status
            )
        return True

    async def _report(self, logical_volume: LogicalVolume, status: Status) -> None:
        status = replace(status, observed_generation=logical_volume.metadata.generation)
        if status == logical_volume.status:
            return
        latest = self.informer.items.get(logical_volume.metadata.name, logical_volume)
        if latest.is_newer:
            return
        written = {
            field.encode_name: getattr(status, field.name)
            for field in msgspec.structs.fields(Status)
        }
        # So that the object of an ordinary volume has nothing that an older version does not know.
        written |= {key: written[key] or None for key in _LATER_FIELDS}
        patch = {
            # Its name may be another node's by now, or a newer version may have written to it.
            "metadata": {
                "uid": logical_volume.metadata.uid,
                "resourceVersion": latest.metadata.resource_version,
            },
            "status": written,
        }
        name = logical_volume.metadata.name
        self.informer.note(
            await self._kube.patch(LOGICAL_VOLUMES, name, patch, subresource="status")
        )


def _attempt(logical_volume: LogicalVolume) -> tuple[str, int]:
    return logical_volume.metadata.uid, logical_volume.metadata.generation
