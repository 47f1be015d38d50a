"""The storage driver: device classes as DRA devices, with the CSI driver running beside them."""

import asyncio
import logging
import os
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from dra.base.errors import Problem
from dra.base.tasks import Changes, Signal, supervise
from dra.claim import Claim
from dra.cordons import Cordon, DeviceRef
from dra.device import Device, Inventory, device_name
from dra.driver import Context, Driver, Finding, Folders, Site
from dra.handouts import Handout
from dra.host import threads, uevents
from dra.host.machine import Host
from dra.ledger import Record
from lvm import DRIVER, audit, checks, io_shares, metrics, offer
from lvm.api import accounting
from lvm.api.io_limits import Limits
from lvm.api.names import DATASET_TYPE, DEVICE_TYPE
from lvm.backend import groups
from lvm.backend.command import Lvm
from lvm.backend.groups import HISTORY_FILE
from lvm.backend.report import Report
from lvm.backend.volumes import Volumes
from lvm.config import DeviceClass, StorageConfig
from lvm.csi import topolvm_conflict
from lvm.csi.plugin import Plugin
from lvm.plan import Plan, PlannedDataset, plan
from lvm.scratch import Scratch

log = logging.getLogger(__name__)


class StorageDriver(Driver[StorageConfig, Plan]):
    name = DRIVER
    config_type = StorageConfig
    state_type = Plan
    claims_at_once = 1024  # so that none waits behind wipes; the host's steps bound the work

    def __init__(self, context: Context, config: StorageConfig) -> None:
        super().__init__(context, config)
        self.volumes = Volumes(
            context.host, context.folders.state, lambda: self.config.value, self._cordon_of
        )
        self._scratch = Scratch(context, self.volumes, self.cdi)
        self._csi = Plugin(context, self.config, self.volumes, self.ledger)
        self._io_changed = Signal()

    @classmethod
    async def discover(
        cls, host: Host, config: StorageConfig, held: Sequence[Record[Plan]]
    ) -> Inventory:
        return _inventory(host, config, held, *await _look(host, config))

    @classmethod
    async def inspect(
        cls, host: Host, config: StorageConfig, held: Sequence[Record[Plan]], folders: Folders
    ) -> Inventory:
        report, error = await _look(host, config)
        found = _inventory(host, config, held, report, error)
        if not config.has_disk_rules:
            return found
        from lvm.disks import preview

        return await preview.added_to(found, host, config, report, folders.state)

    @classmethod
    async def check(cls, host: Host, config: StorageConfig, folders: Folders) -> Sequence[Finding]:
        return await checks.readiness(host, config, folders)

    @classmethod
    async def audit(
        cls, site: Site, config: StorageConfig, held: Sequence[Record[Plan]]
    ) -> Sequence[str]:
        return await audit.faults(site, config, held)

    async def run(self) -> None:
        # These include the events that udev asks for when lvm has written to a disk.
        with uevents.listening(["block"], self.volumes.report_cache.refresh_soon):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.volumes.report_cache.run())
                tasks.create_task(self._csi.run())
                tasks.create_task(self._follow_config())
                tasks.create_task(self._follow_ledger())
                tasks.create_task(self._keep_disks())
                tasks.create_task(self._publish())

    async def admit(self, claim: Claim) -> None:
        if any(allocation.type == DATASET_TYPE for allocation in claim.allocations):
            from lvm.datasets import admission  # most nodes never need it

            await admission.admit(self.context.kube, claim, self.volumes.report_cache.report)

    def plan(self, claim: Claim, previous: Plan | None) -> Plan:
        if previous:
            return previous
        self._scratch.check_unrecorded(claim.uid)
        io_shares.admit(claim, self.ledger.records.values(), self.volumes.config())
        return plan(claim, self.inventory.value, self.volumes.report_cache.report)

    async def recover(self, claim: Claim) -> Plan:
        report, given = self.volumes.report_cache.report, self._scratch.given_to(claim.uid)
        return plan(claim, self.inventory.value, report, given=given)

    async def prepare(self, record: Record[Plan]) -> Mapping[str, Sequence[str]]:
        return await self._scratch.prepare(record)

    async def unprepare(self, uid: str, record: Record[Plan] | None) -> None:
        await self._scratch.unprepare(uid)

    def handouts(self, record: Record[Plan]) -> list[Handout]:
        report, found = self.volumes.report_cache.report, []
        for handout, planned in zip(super().handouts(record), record.state.volumes, strict=True):
            details = {"path": planned.settings.path}
            for copy in report.named(planned.copy) if isinstance(planned, PlannedDataset) else ():
                if copy.dataset:
                    details |= {"dataset": copy.dataset.name, "revision": copy.dataset.revision}
            found.append(replace(handout, kind="volume", details=details))
        return found

    async def drain(self, timeout: float) -> None:
        await self._csi.drain(timeout)

    async def traces(self) -> set[str]:
        return self._scratch.traces()

    def troubles(self) -> Sequence[str]:
        return self._csi.troubles()

    async def _follow_config(self) -> None:
        """A new class usually comes with a new group, which may not have been seen yet."""
        changes = Changes(self.config)
        await anext(changes)
        async for _ in changes:
            self.volumes.report_cache.refresh_soon()

    async def _follow_ledger(self) -> None:
        """What one class's claims take of a group's I/O, its other class no longer offers."""
        known: dict[str, Limits] = {}
        async for _ in Changes(self.ledger):
            held = io_shares.held(self.ledger.records.values())
            if (taken := {device: io for device, io in held.items() if io}) != known:
                known = taken
                self._io_changed.fire()

    async def _keep_disks(self) -> None:
        """Sleeps, with nothing imported, on a node whose groups and pools are all made by hand."""
        report_cache, history = self.volumes.report_cache, self.context.folders.state / HISTORY_FILE
        async for _ in Changes(self.config, report_cache):
            if (
                self.config.value.has_disk_rules
                or history.exists()
                or any(volume.own_pool for volume in report_cache.report.volumes())
            ):
                break
        from lvm.disks.reconciler import DiskReconciler

        reconciler = DiskReconciler(self.context, self.config, self.volumes)
        await supervise("the work on disks and thin pools", reconciler.run)

    async def _publish(self) -> None:
        report_cache, csi = self.volumes.report_cache, self._csi
        await report_cache.synced.get()
        disks, places, said = None, {}, ""
        async for _ in Changes(
            report_cache,
            self.config,
            self._io_changed,
            self.context.cordons,
            csi.conflict,
            csi.reconciler.informer,
        ):
            if (paths := offer.disks(report_cache.report)) != disks:
                disks = paths
                places = await threads.call(
                    lambda: offer.locate(self.context.host, report_cache.report)
                )
            records = self.ledger.records.values()
            config, report, error = (
                groups.expand(self.config.value, report_cache.report, _classes(records)),
                report_cache.report,
                str(report_cache.error or ""),
            )
            if error != said and config.device_classes:
                log.warning(
                    "%s",
                    f"lvm cannot list the volume groups: {error}" if error else "lvm answers again",
                )
                said = error
            held = io_shares.held(records)
            found = offer.inventory(config, report, places, held=held, error=error)
            cordoned = {
                device.label: cordon.state
                for device in found.devices
                if (cordon := self._cordon_of_device(device))
            }
            annotations = self._annotations(config, report, error, cordoned)
            self.inventory.set(replace(found, annotations=annotations))
            metrics.publish(self.context.node_name, config, report)

    def _cordon_of(self, group: DeviceClass) -> Cordon | None:
        inventory = self.inventory.value if self.inventory.known else Inventory()
        device = inventory.find(DEVICE_TYPE, device_name(group.name))
        return self._cordon_of_device(device) if device else None

    def _cordon_of_device(self, device: Device) -> Cordon | None:
        """Pods must start while the API server is away, so unknown cordons count as none."""
        cordons = self.context.cordons
        return cordons.value.covering(DeviceRef.of(DRIVER, device)) if cordons.known else None

    def _annotations(
        self, config: StorageConfig, report: Report, error: str, cordoned: Mapping[str, str]
    ) -> dict[str, str] | None:
        if not self._csi.has_storage():
            return {}
        conflict, logical_volumes = self._csi.conflict, self._csi.reconciler.informer
        if not conflict.known:
            return None
        if conflict.value:  # the capacity annotations are TopoLVM's to write
            off = accounting.Account(
                accounting.VERSION, off=f"{conflict.value}; {topolvm_conflict.CURE}"
            )
            return {accounting.ANNOTATION: accounting.encode(off)}
        if logical_volumes.synced:
            known = list(logical_volumes.items.values())
            ours = offer.node_account(config, report, known, error, cordoned=cordoned)
            if logical_volumes.unreadable:  # any volume may be named by one of them
                ours = replace(ours, orphans=())
        elif trouble := logical_volumes.error or self._csi.error:
            ours = accounting.Account(accounting.VERSION, off=str(trouble))
        else:
            return None
        metrics.ORPHANS.set(len(ours.orphans))
        capacities = offer.capacity_annotations(config, report, error, cordoned=cordoned)
        return capacities | {accounting.ANNOTATION: accounting.encode(ours)}


async def _look(host: Host, config: StorageConfig) -> tuple[Report, str]:
    """A report, or an empty one and why."""
    if host.recorded:
        return Report(), "volume groups cannot be read from a recording"
    if os.geteuid():
        return Report(), "volume groups were not read, because lvm needs root"
    try:
        return await Lvm(host, lambda: config).report(), ""
    except Problem as problem:
        return Report(), f"volume groups were not read: {problem}"


def _inventory(
    host: Host, config: StorageConfig, held: Sequence[Record[Plan]], report: Report, error: str
) -> Inventory:
    config, places = groups.expand(config, report, _classes(held)), offer.locate(host, report)
    return offer.inventory(config, report, places, held=io_shares.held(held), error=error)


def _classes(held: Iterable[Record[Plan]]) -> set[str]:
    return {volume.device_class for record in held for volume in record.state.scratch}
