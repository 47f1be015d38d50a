"""The node's GPUs and their health, kept current from uevents, sysfs and NVML."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from dra.base.tasks import Changes, Latest, Signal
from dra.driver import Folders
from dra.host import pci, threads, uevents
from dra.host.machine import Host
from gpu import discovery, xids
from gpu.access import Access
from gpu.config import GpuConfig
from gpu.discovery import SysfsScan
from gpu.nvml import monitor
from gpu.nvml.report import Report
from gpu.nvml.sampler import Sampler
from gpu.unit import Gpu

RESCAN_SECONDS = 30.0
"""No event tells of a GPU that falls off the bus, of new AMD partitions or of a new CDI spec."""


class Watch:
    def __init__(
        self, host: Host, folders: Folders, config: Latest[GpuConfig], sampler: Sampler
    ) -> None:
        self._sampler = sampler
        self._host = host
        self._folders = folders
        self._config = config
        self._sysfs: Latest[SysfsScan] = Latest()
        self._nvml: Latest[tuple[Report, tuple[xids.Fault, ...]]] = Latest()
        self.gpus: Latest[list[Gpu]] = Latest()
        self.closed: Latest[frozenset[str]] = Latest(frozenset())
        """The addresses of GPUs that NVML must let go of, since they are to leave their driver."""
        self.looked = Signal()
        """Fires after each look at the GPUs' files, whatever it found."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_sysfs())
            tasks.create_task(self._follow_nvml())
            # Waiting for NVML keeps a restart of the agent from tainting every NVIDIA GPU.
            await self._nvml.get()
            changes, patience = Changes(self._sysfs, self._nvml), None
            while True:
                await changes.within(patience)
                report, faults = self._nvml.value
                gpus = [
                    xids.with_faults(gpu, faults) for gpu in self._sysfs.value.completed(report)
                ]
                access = Access(self._host, self._folders.cdi)
                self.gpus.set(await threads.call(partial(access.checked, gpus)))
                self.looked.fire()
                waiting = any(gpu.unready for gpu in self.gpus.value)
                patience = RESCAN_SECONDS / (6 if waiting else 1) if gpus else None

    async def _follow_sysfs(self) -> None:
        event = Signal()
        with uevents.listening(("drm", "kfd", "pci"), event.fire, _may_be_a_gpu) as notified:
            changes, patience = Changes(event, self._config), None
            while True:
                await changes.within(patience)
                look = partial(discovery.scan_sysfs, self._host, self._config.value.gpus)
                self._sysfs.set(await threads.call(look))
                patience = RESCAN_SECONDS if self._sysfs.value.gpus or not notified else None

    async def _follow_nvml(self) -> None:
        """One probe runs at a time, and none on a node with no NVIDIA GPU."""
        await self._sysfs.get()
        wanted: tuple[str | None, tuple[str, ...]] | None = None
        probe = None
        async with asyncio.TaskGroup() as tasks:
            async for _ in Changes(self._sysfs, self._config, self.closed):
                config, closed = self._config.value.gpus, self.closed.value
                addresses = self._sysfs.value.for_nvml(config)
                addresses = tuple(address for address in addresses if address not in closed)
                before, wanted = wanted, (config.nvml_library, addresses)
                if wanted != before:
                    if probe:
                        probe.cancel()
                        await asyncio.wait([probe])
                    probe = tasks.create_task(self._listen(*wanted))

    async def _listen(self, library: str | None, addresses: tuple[str, ...]) -> None:
        faults = self._nvml.value[1] if self._nvml.known else xids.load(self._host, self._folders)
        if not addresses:
            self._nvml.set((Report(), faults))
            return
        async with aclosing(
            monitor.reports(self._host, library, addresses, self._sampler)
        ) as reports:
            async for report in reports:
                now = time.clock_gettime(time.CLOCK_BOOTTIME)
                before, faults = faults, xids.advance(faults, report, self._config.value.gpus, now)
                self._nvml.set((replace(report, xids=()), faults))
                if faults != before:
                    await xids.save(self._host, self._folders, faults)


def _may_be_a_gpu(uevent: Mapping[str, str]) -> bool:
    return "PCI_CLASS" not in uevent or int(uevent["PCI_CLASS"], 16) >> 16 in pci.GPU_CLASSES
