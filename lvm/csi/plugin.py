"""When the node serves PVCs, and all that runs while it does."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from dra.base.errors import Problem
from dra.base.jobs import Jobs
from dra.base.tasks import Changes, Job, Latest, keep_running
from dra.driver import Context
from dra.kube.informer import Informer
from dra.ledger import Ledger
from lvm.api.names import Domain
from lvm.backend.volumes import Volumes
from lvm.config import StorageConfig
from lvm.csi import topolvm_conflict
from lvm.csi.targets import Targets
from lvm.plan import Plan
from lvm.reconciler import Reconciler

if TYPE_CHECKING:
    from dra.kubelet.registration import Registration

log = logging.getLogger(__name__)

_LOOK_SECONDS = 10


class Plugin:
    def __init__(
        self,
        context: Context,
        config: Latest[StorageConfig],
        volumes: Volumes,
        ledger: Ledger[Plan],
    ) -> None:
        self._context = context
        self._config = config
        self._volumes = volumes
        self._registration: Registration | None = None
        self._calls = Jobs()
        self.reconciler = Reconciler(
            context.kube, context.node_name, lambda: config.value, volumes, ledger
        )
        self.conflict: Latest[str] = Latest()
        """Why the driver's name is TopoLVM's, or empty. Unknown until the API server was asked."""
        self.error: Problem | None = None
        """Why the API server could not be asked."""

    def troubles(self) -> Sequence[str]:
        trouble = self._registration and self._registration.trouble
        return [f"{self._config.value.domain.name}: {trouble}"] if trouble else []

    async def run(self) -> None:
        """Sleeps on a node that has no storage, and starts afresh when the domain changes."""
        while True:
            async for _ in Changes(self._config, self._volumes.report_cache):
                if self.has_storage():
                    break
            await self._follow(self._config.value.domain)

    async def drain(self, timeout: float) -> None:
        await asyncio.gather(self._calls.drain(timeout), self.reconciler.drain(timeout))

    def has_storage(self) -> bool:
        report = self._volumes.report_cache.report
        return bool(self._config.value.device_classes) or any(
            volume.own_tags or volume.unknown_tags for volume in report.volumes()
        )

    async def _follow(self, domain: Domain) -> None:
        drivers = Informer(
            self._context.kube, topolvm_conflict.CSI_DRIVERS, fields=f"metadata.name={domain.name}"
        )
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(drivers.run())
            serving: asyncio.Task[None] | None = None
            async for _ in Changes(drivers, self._config, every=_LOOK_SECONDS):
                if self._config.value.domain != domain:
                    break
                if not drivers.synced and not drivers.error:
                    continue
                conflict = topolvm_conflict.installed(drivers.items.get(domain.name))
                conflict = conflict or topolvm_conflict.running_here(
                    self._context.folders.kubelet, domain
                )
                if conflict and not (self.conflict.known and self.conflict.value == conflict):
                    log.warning(
                        "PVCs and inline volumes are off: %s; %s", conflict, topolvm_conflict.CURE
                    )
                self.error = None if drivers.synced else drivers.error
                self.conflict.set(conflict)
                if conflict and serving:
                    serving.cancel()
                    await asyncio.wait([serving])
                    serving = None
                elif not conflict and not serving and drivers.synced:
                    serving = tasks.create_task(self._serve(domain))
            watch.cancel()
            if serving:
                serving.cancel()

    async def _serve(self, domain: Domain) -> None:
        # gRPC is slow to import, and `inspect` needs none of it.
        from dra.kubelet.registration import Registration
        from lvm.csi.service import Service

        context, kubelet = self._context, self._context.folders.kubelet
        targets = Targets(context.host, context.folders.state, self._volumes)
        service = Service(
            context.node_name,
            lambda: self._config.value,
            self._volumes,
            targets,
            why_left_alone=self.reconciler.why_left_alone,
            is_fill_pod=self.reconciler.is_fill_pod,
        )
        self._calls = service.jobs
        registration = Registration(kubelet, type="CSIPlugin", name=domain.name, versions=["1.0.0"])

        async def sweep() -> None:
            async for _ in Changes(every=60):
                await service.sweep(kubelet)

        await self._volumes.report_cache.synced.get()
        self._registration = registration
        parts: dict[str, Job] = {
            f"the CSI driver {domain.name}": partial(registration.serve, service.handlers()),
            "the work on LogicalVolumes": self.reconciler.run,
            "the sweep of inline and encrypted volumes": sweep,
        }
        try:
            await keep_running(parts)
        finally:
            self._registration = None
            await service.jobs.cancel()
