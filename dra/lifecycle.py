"""Prepare and unprepare: the checks and the order of steps that are the same for every driver."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from dra.base import logs, metrics
from dra.base.errors import RECREATE, Invalid, Problem
from dra.base.jobs import Jobs, interruptible
from dra.base.tasks import Backoff, Changes, Latest, Signal
from dra.batch import Batch, Ref
from dra.claim import Claim, conflict, part_of
from dra.driver import Driver
from dra.kube import resources as api
from dra.kube.errors import Unavailable
from dra.kubelet.device_plugins import Advertised
from dra.ledger import Record, checked_uid
from dra.recovery import Recovery

log = logging.getLogger(__name__)

# The kubelet waits a minute after a failed prepare, so it pays to wait for what is nearly ready.
PATIENCE_SECONDS = 35
CLAIMS_AT_ONCE = Driver.claims_at_once


class Prepared(NamedTuple):
    claim: Claim
    cdi_ids: Mapping[str, Sequence[str]]
    """By request."""


class Lifecycle:
    def __init__(self, driver: Driver[Any, Any], advertised: Latest[Advertised]) -> None:
        self.driver = driver
        self.jobs = Jobs()
        self.obstructed = Signal()
        """Fires when a record that may be stale holds a device that another claim needs."""
        self._recovery = Recovery(driver)
        self._advertised = advertised
        self._slots = asyncio.Semaphore(driver.claims_at_once)
        self._release_slots = asyncio.Semaphore(driver.claims_at_once)
        """Apart from those of prepares, which can take hours, and may wait for a release."""

    async def prepare(
        self, uid: str, namespace: str, name: str, batch: Batch | None = None
    ) -> Prepared:
        ref = Ref(uid, namespace, name)
        batch = batch or Batch([ref])

        async def work() -> Prepared:
            with self._operation("prepare", {"claim": f"{namespace}/{name}"}):
                deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
                fetch = partial(self._fetch, deadline=deadline)
                claim = await batch.read(ref, fetch)
                with logs.about(**claim.log_fields):
                    return await self._prepare(claim, await batch.read_all(fetch), deadline)

        return await self.jobs.start(uid, "prepare", work)

    async def unprepare(self, uid: str, namespace: str, name: str) -> None:
        async def work() -> None:
            record = self.driver.ledger.records.get(uid)
            fields = record.claim.log_fields if record else {"claim": f"{namespace}/{name}"}
            with self._operation("unprepare", fields):
                await self.release(checked_uid(uid))

        self.jobs.interrupt(uid, "prepare")
        await self.jobs.start(uid, "unprepare", work)

    async def recover(self) -> None:
        """Rebuild lost records, and prepare their claims again as the kubelet would."""
        await self.driver.inventory.get()
        await self._recovery.run_once()
        claims, self._recovery.unprepared = self._recovery.unprepared, []
        again = (self.prepare(claim.uid, claim.namespace, claim.name) for claim in claims)
        await asyncio.gather(*again, return_exceptions=True)  # each has logged its own failure

    async def release(self, uid: str) -> None:
        """Call this from a job. The record goes last, so that a kill leaves it to try again."""
        driver = self.driver
        async with self._release_slots, driver.ledger.lock(uid):
            await driver.cdi.remove(uid)
            await driver.unprepare(uid, driver.ledger.records.get(uid))
            await driver.ledger.drop(uid)
            self._recovery.unrecorded.pop(uid, None)
        log.info("released")

    @property
    def unrecorded(self) -> Iterable[str]:
        """The UIDs of claims that hold devices with no record."""
        return self._recovery.unrecorded

    async def in_use(self, held: Claim) -> bool:
        """Whether the API server still has this very allocation, reserved for somebody."""
        found = await self.driver.context.kube.find(api.CLAIMS, held.name, namespace=held.namespace)
        if not found or found.metadata.uid != held.uid or not found.status.reserved_for:
            return False
        return part_of(found, self.driver.name).allocations == held.allocations

    async def _prepare(self, claim: Claim, batch: Sequence[Claim], deadline: float) -> Prepared:
        driver, ledger = self.driver, self.driver.ledger
        earlier = ledger.records.get(claim.uid)
        if earlier and earlier.claim.allocations != claim.allocations:
            await self.release(claim.uid)  # the claim was allocated anew with no unprepare between
        await self._until_discovered(deadline)
        await self._recovery.run_once()
        await self._until_vacated(claim, deadline)
        async with self._slot(), ledger.lock(claim.uid):
            if claim.uid not in ledger.records:
                await driver.admit(claim)
            earlier = ledger.records.get(claim.uid)
            # Nothing awaits from here until the record is in the ledger, so no two claims can pass.
            self._admit(claim, is_new=earlier is None)
            previous = earlier.state if earlier else None
            record = Record(claim, driver.plan_in_batch(claim, previous, batch))
            await ledger.put(record)
            cdi_ids = await driver.prepare(record)
        log.info("prepared %s", ", ".join(allocation.device for allocation in claim.allocations))
        return Prepared(claim, cdi_ids)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        async with interruptible():
            await self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release()

    async def _fetch(self, ref: Ref, *, deadline: float) -> Claim:
        uid, namespace, name = checked_uid(ref.uid), ref.namespace, ref.name
        backoff = Backoff(limit=2)
        while True:
            try:
                found = await self.driver.context.kube.get(api.CLAIMS, name, namespace=namespace)
                break
            except Unavailable:
                if asyncio.get_running_loop().time() > deadline:
                    raise
                await backoff.pause()
        claim = part_of(found, self.driver.name)
        if claim.uid != uid:
            raise Problem(f"claim {claim} was replaced by another of its name; {RECREATE}")
        if not claim.allocations:
            raise Problem(
                f"claim {claim} is allocated no device of {self.driver.name}; "
                "check it with `kubectl describe resourceclaim`"
            )
        return claim

    async def _until_discovered(self, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self.driver.inventory.get()
                await self._advertised.get()
                await self.driver.context.cordons.get()
        except TimeoutError:
            raise Problem(
                f"{self.driver.name} has not finished discovering this node's devices; "
                "see the agent's log"
            ) from None

    async def _until_vacated(self, claim: Claim, deadline: float) -> None:
        """A pod that is deleted by force gives up its claim before it gives up its devices."""
        clash = conflict(claim, self._held())
        if not clash or await self.in_use(clash.holder):
            return
        self.obstructed.fire()
        async for _ in Changes(self.driver.ledger, every=1):
            if not conflict(claim, self._held()) or asyncio.get_running_loop().time() > deadline:
                return

    def _admit(self, claim: Claim, *, is_new: bool) -> None:
        if clash := conflict(claim, self._held()):
            raise Problem(
                f"{clash.allocation.device}: claim {clash.holder} still holds it; "
                f"claim {claim} gets it once that claim's pods are gone"
            )
        for allocation in claim.allocations:
            if allocation.admin_access and not self.driver.allows_admin_access:
                raise Invalid(
                    f"{allocation.device}: {self.driver.name} gives no admin access; "
                    f"drop adminAccess from the request {allocation.request} of claim {claim}"
                )
            device = self.driver.inventory.value.find(allocation.type, allocation.device)
            if is_new and device and (resource := self._advertised.value.resource_of(device)):
                raise Problem(
                    f"{allocation.device}: a device plugin on this node hands it out as "
                    f"{resource}; remove that plugin from the node, or {RECREATE}"
                )
        if is_new:
            context = self.driver.context
            context.cordons.value.admit(
                claim, self.driver.name, self.driver.inventory.value, node=context.node_name
            )

    def _held(self) -> Iterable[Claim]:
        yield from (record.claim for record in self.driver.ledger.records.values())
        yield from self._recovery.unrecorded.values()

    @contextmanager
    def _operation(self, name: str, fields: Mapping[str, str]) -> Iterator[None]:
        with (
            logs.about(driver=self.driver.name, **fields),
            metrics.operation(self.driver.name, name),
        ):
            try:
                yield
            except Exception as error:
                logs.failure(log, f"cannot {name}", error)
                raise
