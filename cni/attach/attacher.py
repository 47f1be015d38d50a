"""Keeping each claim's interfaces in the sandbox of its pod, and in no other.

NRI events only say when to look. What to do follows from the ledger, the journal and the live
sandboxes alone, so a missed event, a restart and a retry all take the same path.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING

from cni import DRIVER
from cni.attach import gate, health, losses
from cni.attach.claim_status import StatusWriter
from cni.attach.interfaces import PodInterfaces
from cni.attach.pods import Pods
from cni.journal import Entry, Journal
from cni.links import HostLinks
from cni.plan import Plan
from dra.base import logs, metrics
from dra.base.errors import Problem, explain
from dra.base.tasks import Changes, Latest, Signal
from dra.cdi import Specs
from dra.host.machine import Host
from dra.ledger import Ledger, Record
from dra.nri.sandbox import Sandbox

if TYPE_CHECKING:
    from cni.attach.vfio import Loans

log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 2
_LAST_RETRY_SECONDS = 30


class Attacher:
    def __init__(
        self,
        host: Host,
        *,
        ledger: Ledger[Plan],
        journal: Journal,
        cdi: Specs,
        interfaces: PodInterfaces,
        pods: Pods,
        status_writer: StatusWriter,
        loans: Callable[[], "Loans"],
    ) -> None:
        self._host = host
        self._ledger = ledger
        self._journal = journal
        self._cdi = cdi
        self._interfaces = interfaces
        self._pods = pods
        self._status_writer = status_writer
        self._loans = loans
        self._tasks: asyncio.TaskGroup | None = None
        self._workers: dict[str, asyncio.Event] = {}
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._busy: set[str] = set()
        self.settled = Signal()
        """Fires when a claim has had a try."""
        self._ending: set[str] = set()
        self._failures: dict[str, str] = {}
        self._broken: set[str] = set()
        """Claims that are attached, but have lost an interface."""
        self._accepted: dict[str, dict[str, int]] = {}
        """The links of each pod that lacks one by its name, and was found to have lost none."""
        self._opened: set[str] = set()
        """Claims whose CDI spec this process has written."""
        self.moved_nics = health.MovedNics(host)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self.wake_all()
                await asyncio.Future()
        finally:
            self._tasks = None

    def wake_all(self) -> None:
        self.wake({*self._ledger.records, *self._journal.uids})

    def wake(self, uids: Collection[str]) -> None:
        if not self._tasks or not self._pods.known:
            return
        for uid in uids:
            if uid not in self._workers:
                self._tasks.create_task(self._work(uid), name=f"attach {uid}")
                self._workers[uid] = asyncio.Event()
            self._busy.add(uid)
            self._workers[uid].set()

    def recheck(self) -> None:
        """Wake the claims that have lost something of which no event tells."""
        self.wake(
            [
                uid
                for uid, entry in self._journal.entries.items()
                if entry.done
                if not self._cdi.path(uid).exists()
                or self._interfaces.job_files.are_missing(entry)
                or self._has_stale_rdma(entry)
            ]
        )

    async def settle(self, uids: Collection[str], deadline: float) -> None:
        """Wake these claims, and wait until each has had one try. They go on past the deadline."""
        self.wake(uids)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                async for _ in Changes(self.settled):
                    if self._busy.isdisjoint(uids):
                        return

    async def follow_links(self, host_links: Latest[HostLinks]) -> None:
        """Look into the pods whose NICs have gone, or have come back."""
        async for _ in Changes(host_links, self.moved_nics.faults):
            found, faulty = await host_links.get(), self.moved_nics.faults.value.keys()
            suspects = [
                uid
                for uid, entry in self._journal.entries.items()
                if losses.is_suspect(entry, found)
                or any(link.id in faulty for link in health.moved_nics_of(entry))
            ]
            self.wake({*suspects, *self._broken})

    def is_attached(self, uid: str, sandbox: Sandbox) -> bool:
        return uid not in self._broken and self._entry_in(uid, sandbox) is not None

    async def look_inside(self, uid: str, sandbox: Sandbox, deadline: float) -> None:
        """Make `is_attached` true to this moment, since the host hears nothing of a pod's links.

        The runtime goes on without a plugin that is slow, so in doubt the claim counts as broken.
        """
        if not (entry := self._entry_in(uid, sandbox)):
            return
        try:
            async with asyncio.timeout_at(deadline):
                inside = await self._interfaces.links_in(sandbox) or {}
        except TimeoutError:
            inside = {}
        if inside != self._accepted.get(uid) and losses.lacks_a_name(entry, inside):
            self._broken.add(uid)
        elif self._has_stale_rdma(entry) and not losses.lacks_a_name(entry, inside):
            self.wake([uid])  # too late for this container, which has the old spec's nodes
            raise Problem(f"claim {entry.record.claim}: its RDMA device has changed; wait a moment")

    def failure(self, uid: str) -> str | None:
        """Why the last try failed, unless another is under way."""
        return None if uid in self._busy else self._failures.get(uid)

    def holder(self, uid: str) -> Sandbox | None:
        """The sandbox that has the claim's interfaces, or is to get them."""
        record, entry = self._ledger.records.get(uid), self._journal.entries.get(uid)
        if uid in self._ending:
            return None
        if entry and self._pods.is_live(entry.sandbox):
            return entry.sandbox
        return self._pods.first_of(record.claim) if record and record.state.complete else None

    def begin(self, uid: str) -> None:
        self._ending.discard(uid)
        # The variables of a function that stays on the host list those of this claim too.
        siblings = self._pods.records_beside(self._ledger.records[uid])
        self.wake({uid, *(other.claim.uid for other in siblings if not other.state.has_interfaces)})

    async def end(self, uid: str) -> None:
        """Call this under the claim's lock."""
        self._ending.add(uid)
        await self.converge(uid)
        await self._journal.drop(uid)  # one that is damaged, or what a killed write left
        self._status_writer.forget(uid)
        self._pods.forget(uid)
        self._ending &= {*self._ledger.records, *self._journal.uids}
        if uid in self._workers:
            self._workers[uid].set()

    async def converge(self, uid: str) -> None:
        """One try, under the claim's lock."""
        if uid in self._journal.newer and uid not in self._ending:
            return
        record, sandbox = self._ledger.records.get(uid), self.holder(uid)
        if record and not record.state.has_interfaces:
            await (self._close(uid) if uid in self._ending else self._open_functions(record))
            return
        if record and sandbox and record.state.through_vfio and not self._loans().is_whole(uid):
            self._broken.add(uid)
            await self._close(uid)  # the number of its IOMMU group may go to another device
            await self._loans().lend_again(record)
        entry = self._journal.entries.get(uid)
        if uid in self._journal.damaged and record and not entry:
            entry = await self._interfaces.presumed(record, sandbox)
        if entry and sandbox and self._entry_in(uid, sandbox):
            if lost := await self._losses(entry):
                await self._open(await self._repair(entry, lost))
                return
            if await self._must_renew_rdma(entry):
                self._broken.add(uid)
                await self._close(uid)
                await self._open(await self._interfaces.renew_rdma_devices(entry))
                log.warning("the pod had lost an RDMA device, and has it again")
                return
            if await self._is_sound(entry):
                await self._open(entry)
                return
        await self._detach(uid, entry)
        if record and (sandbox := self.holder(uid)):
            await self._open(await self._attach(uid, self._interfaces.attach(record, sandbox)))

    def _entry_in(self, uid: str, sandbox: Sandbox) -> Entry | None:
        entry = self._journal.entries.get(uid)
        return entry if entry and entry.done and entry.sandbox.id == sandbox.id else None

    async def _work(self, uid: str) -> None:
        woken, pause = self._workers[uid], _FIRST_RETRY_SECONDS
        try:
            while True:
                woken.clear()
                await self._try(uid)
                if woken.is_set():
                    continue
                self._busy.discard(uid)
                self.settled.fire()
                record = self._ledger.records.get(uid)
                waits = record and record.state.has_interfaces and uid not in self._ending
                vacant = waits and uid not in self._journal.entries
                if uid not in self._failures and not vacant:
                    return
                try:
                    async with asyncio.timeout(pause):
                        await woken.wait()
                except TimeoutError:
                    pause = min(pause * 2, _LAST_RETRY_SECONDS)
                    if record and vacant and uid not in self._failures and uid not in self._ending:
                        await self._pods.ask_about(
                            record.claim, overdue=pause == _LAST_RETRY_SECONDS
                        )
        finally:
            del self._workers[uid]
            self._busy.discard(uid)
            self._failures.pop(uid, None)

    async def _try(self, uid: str) -> None:
        record = self._ledger.records.get(uid)
        with logs.about(driver=DRIVER, **(record.claim.log_fields if record else {"claim": uid})):
            try:
                async with self._ledger.lock(uid):
                    await self.converge(uid)
                self._failures.pop(uid, None)
            except Exception as error:
                if self._failures.get(uid) != explain(error):
                    logs.failure(log, "cannot set up or remove the pod's interfaces", error)
                self._failures[uid] = explain(error)
                if record and (sandbox := self.holder(uid)):
                    self._status_writer.failed(record.claim, sandbox, explain(error))

    async def _attach(self, uid: str, work: Awaitable[Entry]) -> Entry:
        try:
            with metrics.operation(DRIVER, "attach"):
                entry = await work
        except Exception:
            try:
                await self._detach(uid, self._journal.entries.get(uid))
            except (Problem, OSError) as error:
                logs.failure(log, "cannot undo a failed attach yet", error)
            raise
        names = (interface.attachment.if_name for interface in entry.interfaces)
        log.info("attached %s", ", ".join(filter(None, names)))
        return entry

    async def _losses(self, entry: Entry) -> list[losses.Loss]:
        inside = await self._interfaces.links_in(entry.sandbox)
        if inside is None:
            return []
        if not losses.lacks_a_name(entry, inside):
            return await self._interfaces.lost_rdma_devices(entry)
        if not (lost := await self._interfaces.lost(entry, inside)):
            attachments = (interface.attachment for interface in entry.interfaces)
            if any(each.has_link and each.if_name not in inside for each in attachments):
                await gate.waive_names(self._host, self._cdi, entry.uid)
            self._accepted[entry.uid] = inside
        return lost

    def _has_stale_rdma(self, entry: Entry) -> bool:
        return any(losses.has_stale_rdma(self._host, interface) for interface in entry.interfaces)

    async def _must_renew_rdma(self, entry: Entry) -> bool:
        """A bond goes on without a member, and so without that member's device."""
        if not self._has_stale_rdma(entry):
            return False
        inside = await self._interfaces.links_in(entry.sandbox)
        return inside is not None and not losses.lacks_a_name(entry, inside)

    async def _repair(self, entry: Entry, lost: Collection[losses.Loss]) -> Entry:
        """Until that can be done, the claim keeps its addresses and its other interfaces."""
        self._broken.add(entry.uid)
        await self._close(entry.uid)
        if possible := [loss.position for loss in lost if not loss.awaited]:
            log.warning("the pod has lost an interface; creating it again")
            repaired = await self._attach(entry.uid, self._interfaces.repair(entry, possible))
        for loss in lost:
            if loss.awaited:
                name = entry.interfaces[loss.position].attachment.if_name or "an RDMA device"
                raise Problem(
                    f"{name} is gone from the pod; "
                    f"it is made again once {loss.awaited} is back on the host, and up"
                )
        return repaired

    async def _close(self, uid: str) -> None:
        self._opened.discard(uid)
        if self._cdi.path(uid).exists():
            await self._cdi.remove(uid)
        self._accepted.pop(uid, None)
        await gate.require_names(self._host, self._cdi, uid)

    async def _detach(self, uid: str, entry: Entry | None) -> None:
        await self._close(uid)
        if follower := self._followers.pop(uid, None):
            follower.cancel()
            await asyncio.wait([follower])
        if entry:
            with metrics.operation(DRIVER, "detach"):
                await self._interfaces.detach(entry)
        await self._interfaces.job_files.remove(uid)
        self._broken.discard(uid)

    async def _is_sound(self, entry: Entry) -> bool:
        """Once the gate is open a container may be running, and it is not disturbed."""
        if self._cdi.path(entry.uid).exists():
            return True
        try:
            await self._interfaces.check(entry)
        except Problem as error:
            log.warning(
                "the pod's interfaces failed their CNI CHECK, and are created again: %s", error
            )
            return False
        return True

    async def _open_functions(self, record: Record[Plan]) -> None:
        """Functions that stay on the host need no sandbox, and so no gate."""
        functions = (await self._interfaces.presumed(record, None)).interfaces
        edits = gate.device_edits(
            self._host, self._cdi, functions, self._pods.attachments_beside(record)
        )
        await self._cdi.write(record.claim.uid, edits)

    async def _open(self, entry: Entry) -> None:
        await self._interfaces.restore_files(entry)
        if entry.uid not in self._opened or not self._cdi.path(entry.uid).exists():
            of_pod = self._pods.attachments_beside(entry.record)
            edits = await gate.edits(self._host, self._cdi, entry, of_pod)
            await self._cdi.write(entry.uid, edits)
            self._opened.add(entry.uid)
        self._broken.discard(entry.uid)
        self._status_writer.attached(entry)
        following = entry.uid in self._followers and not self._followers[entry.uid].done()
        if self._tasks and not following and health.moved_nics_of(entry):
            follower = self._tasks.create_task(
                self.moved_nics.follow(entry), name=f"follow {entry.uid}"
            )
            self._followers[entry.uid] = follower
