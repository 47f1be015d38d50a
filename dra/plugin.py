"""One driver at work: registered with the kubelet, published, and swept."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any

from dra import health_service, prepare_service
from dra.base.errors import explain
from dra.base.tasks import Changes, Job, Latest, keep_running
from dra.claim import Claim
from dra.device import Inventory
from dra.driver import Driver
from dra.features import NO_SHARING
from dra.handouts import Handout
from dra.kubelet.device_plugins import Advertised
from dra.kubelet.registration import Registration
from dra.lifecycle import Lifecycle
from dra.node import OwnNode
from dra.publisher import Publisher
from dra.slices import Pool, node_pools
from dra.sweeper import Sweeper

log = logging.getLogger(__name__)

_RECORDS_SECONDS = 30
_INVENTORY_SECONDS = 10


class Plugin:
    """It shares no task, lock or queue with another, so a driver that is stuck is stuck alone."""

    def __init__(
        self, driver: Driver[Any, Any], *, node: OwnNode, advertised: Latest[Advertised]
    ) -> None:
        context = driver.context
        self.driver = driver
        self.lifecycle = Lifecycle(driver, advertised)
        self.offered: Latest[Inventory] = Latest()
        """The driver's inventory, less what device plugins hand out, and with its cordons."""
        self._node = node
        self._advertised = advertised
        self._pools: Latest[tuple[Pool, ...]] = Latest()
        self._last_failure = ""
        self._registration = Registration(
            context.folders.kubelet,
            type="DRAPlugin",
            name=driver.name,
            versions=(prepare_service.VERSION, *health_service.VERSIONS),
        )
        self._publisher = Publisher(
            context.kube,
            driver=driver.name,
            pools=self._pools,
            features=context.features,
            node=node,
        )
        context.handouts.register(driver.name, self._handouts)

    async def run(self) -> None:
        driver = self.driver
        driver.ledger.load()
        parts: dict[str, Job] = {
            "driver": self._run_driver,
            "kubelet service": self._serve,
            "offer": self._offer,
            "publisher": self._publish,
            "annotations": lambda: self._node.annotate(driver.name, driver.inventory),
            "report of cordons": lambda: self._node.report_cordoned(driver.name, self.offered),
            "recovery": self._keep_records,
            "sweeper": Sweeper(self.lifecycle).run,
        }
        try:
            await keep_running({f"the {part} of {driver.name}": job for part, job in parts.items()})
        finally:
            await self.lifecycle.jobs.cancel()

    def troubles(self) -> list[str]:
        undiscovered = f"it has not discovered the node's devices yet{self._last_failure}"
        first = (
            self._registration.trouble
            or (None if self.driver.inventory.known else undiscovered)
            or self._publisher.trouble
        )
        return [
            f"{self.driver.name}: {trouble}"
            for trouble in (first, *self.driver.troubles())
            if trouble
        ]

    async def _handouts(self, wanted: Callable[[Claim], bool]) -> list[Handout]:
        driver = self.driver
        records = [record for record in driver.ledger.records.values() if wanted(record.claim)]
        if records:  # just after a restart, it is not known yet where the devices are
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(driver.inventory.get(), _INVENTORY_SECONDS)
        return [handout for record in records for handout in driver.handouts(record)]

    async def _run_driver(self) -> None:
        try:
            await self.driver.run()
        except Exception as error:
            self._last_failure = f": {explain(error)}"
            raise

    async def _keep_records(self) -> None:
        await self.lifecycle.recover()
        async for _ in Changes(every=_RECORDS_SECONDS):
            await self.driver.ledger.rewrite_missing()
            await self.driver.rewrite_state()

    async def _serve(self) -> None:
        prepares = prepare_service.Service(self.lifecycle).handler()
        await self._registration.serve([prepares, *health_service.Health(self.driver).handlers()])

    async def _publish(self) -> None:
        # A pod that is placed before the kubelet knows the driver fails, and waits a minute.
        await self._registration.confirmed.get()
        await self._publisher.run()

    async def _offer(self) -> None:
        features, said = self.driver.context.features, set[str]()
        cordons = self.driver.context.cordons
        async for _ in Changes(self.driver.inventory, self._advertised, features, cordons):
            await self.driver.inventory.get()
            await cordons.get()
            offered = (await self._advertised.get()).withhold_from(self.driver.inventory.value)
            offered = cordons.value.mark(self.driver.name, offered)
            self.offered.set(offered)
            self._pools.set(tuple(node_pools(self._node.name, offered.devices)))
            remarks = _remarks(offered, sharing=not features.known or features.value.sharing)
            for remark in sorted(remarks - said):
                log.info("%s: %s", self.driver.name, remark)
            said = remarks


def _remarks(inventory: Inventory, *, sharing: bool) -> set[str]:
    remarks = {f"{device.label} is withheld: {device.reason}" for device in inventory.withheld}
    remarks |= {
        f"{device.label or device.name} is unhealthy: {device.unhealthy}"
        for device in inventory.devices
        if device.unhealthy
    }
    remarks |= {
        f"{device.name} is {device.cordoned}" for device in inventory.devices if device.cordoned
    }
    if not sharing and any(device.shared for device in inventory.devices):
        remarks.add(NO_SHARING)
    return remarks | set(inventory.notes)
