"""Creating, growing or removing a LogicalVolume's LV: that of a PVC, a snapshot or a Dataset."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dra.base import quantity
from dra.base.errors import Invalid, Problem
from dra.kube.client import Kube
from dra.kube.informer import Informer
from dra.ledger import Ledger
from lvm.api.logicalvolume import LogicalVolume, Status
from lvm.api.objects import VOLUMES
from lvm.api.tags import PERSISTENT, VolumeTags
from lvm.backend import expansion
from lvm.backend.copies import Copier, CopyRequest
from lvm.backend.report import Volume
from lvm.backend.volumes import CreateRequest, Volumes
from lvm.config import LVM_NAME, StorageConfig
from lvm.plan import Plan, claims_on

if TYPE_CHECKING:
    from lvm.datasets.volumes import DatasetVolumes

log = logging.getLogger(__name__)


class PersistentVolumes:
    def __init__(
        self,
        kube: Kube,
        informer: Informer[LogicalVolume],
        config: Callable[[], StorageConfig],
        volumes: Volumes,
        ledger: Ledger[Plan],
    ) -> None:
        self._kube = kube
        self._informer = informer
        self._config = config
        self._volumes = volumes
        self._copier = Copier(volumes)
        self._ledger = ledger

    @cached_property
    def _datasets(self) -> "DatasetVolumes":
        from lvm.datasets.volumes import DatasetVolumes  # most nodes never need it

        return DatasetVolumes(
            self._volumes, lambda copy: claims_on(self._ledger.records.values(), copy)
        )

    async def apply(self, logical_volume: LogicalVolume) -> Status:
        spec = logical_volume.spec
        if not LVM_NAME.fullmatch(spec.volume_id):
            raise Invalid(f"{spec.volume_id[:130]!r} is not the name of a logical volume")
        if reason := self.why_left_alone(spec.volume_id):
            raise Problem(reason)
        if spec.intent == "Create" or spec.snapshot or spec.dataset:
            await self._remove_if_not_as_asked(logical_volume)
        if spec.intent == "Create" and spec.source:
            return self.ready_status(logical_volume, await self._copy(logical_volume))
        volume = await self._volumes.find(spec.volume_id, fresh=True)
        if volume and (reason := self._why_not(logical_volume, volume)):
            raise Problem(reason)
        if spec.intent == "Remove":
            return await self._removed(logical_volume, volume)
        if spec.intent == "Create":
            volume = await self._create(logical_volume)
        elif volume:
            volume = await self._keep(logical_volume, volume)
        if not volume:
            message = f"there is no logical volume {spec.volume_id} on this node; see `lvs` there"
            return replace(logical_volume.status, phase="Lost", message=message)
        if volume.dataset:
            volume = await self._datasets.advance(logical_volume, volume)
        return self.ready_status(logical_volume, volume)

    def ready_status(self, logical_volume: LogicalVolume, volume: Volume) -> Status:
        device_class = self._volumes.config().class_at(volume.place)
        status = Status(
            phase="Ready",
            message=self._volumes.report_cache.report.health_problem(volume),
            size=quantity.canonical(volume.size, binary=True),
            device_class=device_class.name if device_class else "",
            volume_group=volume.group,
            observed_generation=logical_volume.metadata.generation,
            source=volume.own_tags.source if volume.own_tags else "",
            encrypted=volume.is_luks,
        )
        return (
            self._datasets.described(status, logical_volume, volume) if volume.dataset else status
        )

    def why_left_alone(self, name: str) -> str:
        naming = (other for other in self._informer.items.values() if other.spec.volume_id == name)
        return next((other.why_left_alone for other in naming if other.is_newer), "")

    def _why_not(self, logical_volume: LogicalVolume, volume: Volume) -> str:
        """No PV may name a snapshot of ours, and no snapshot a volume that is none."""
        spec = logical_volume.spec
        if spec.dataset:
            is_its_copy = volume.dataset == spec.dataset
            return "" if is_its_copy else f"{volume} is not that copy of Dataset {spec.dataset.key}"
        if volume.dataset and not volume.seal and spec.intent == "Remove":
            return ""  # the first release's CRD has dropped `spec.dataset`
        if volume.kind == "snapshot" and (spec.snapshot or spec.intent == "Remove"):
            return ""
        if spec.snapshot and not volume.is_snapshot:
            return f"{volume} is not a thin snapshot, so no VolumeSnapshotContent may name it"
        return self._volumes.why_not_persistent(volume)

    async def _remove_if_not_as_asked(self, logical_volume: LogicalVolume) -> None:
        """An older agent makes a plain, empty volume of any request. That never gets a PV."""
        spec = logical_volume.spec
        if spec.intent == "Keep" or not (spec.source or spec.encrypted or spec.dataset):
            return
        by_older_agent = (PERSISTENT, _owner(logical_volume), "", "")
        for fresh in (False, True):
            volume = await self._volumes.find(spec.volume_id, fresh=fresh)
            if not volume or not (own := volume.own_tags):
                return
            if (own.kind, own.owner, own.source, own.encryption) != by_older_agent:
                return
        assert volume
        await self._volumes.remove(volume)
        log.info("removed %s, which an older agent had made plain and empty", volume)

    async def _copy(self, logical_volume: LogicalVolume) -> Volume:
        spec = logical_volume.spec
        request = CopyRequest(
            name=spec.volume_id,
            source=spec.source,
            kind="snapshot" if spec.snapshot else PERSISTENT,
            owner=_owner(logical_volume),
            size=logical_volume.wanted,
            content=spec.content,
            encrypted=spec.encrypted,
        )
        return await self._copier.ensure(request)

    async def _create(self, logical_volume: LogicalVolume) -> Volume:
        spec = logical_volume.spec
        own_tags = VolumeTags(
            "dataset" if spec.dataset else PERSISTENT,
            spec.volume_id if spec.dataset else _owner(logical_volume),
            spec.content or "ext4",
            encryption="luks2" if spec.encrypted else "",
            dataset=spec.dataset,
        )
        create_request = CreateRequest(
            spec.volume_id, own_tags, spec.device_class, logical_volume.wanted, spec.option_class
        )
        volume, new = await self._volumes.ensure(create_request)
        if not new and logical_volume.status.phase != "Ready":
            await self._volumes.initializer.verify_finished(volume)
        return volume

    async def _keep(self, logical_volume: LogicalVolume, volume: Volume) -> Volume | None:
        spec = logical_volume.spec
        if self._volumes.initializer.is_unfinished(volume):
            raise Problem(
                f"{volume} is marked as never wiped or formatted to the end, so it is not used. "
                "If old LVM metadata was restored, it may hold data: copy that first. Then "
                "delete its PV and remove it with `drayard volume remove`, which destroys it"
            )
        if volume.size < logical_volume.wanted and not spec.snapshot:
            made_as = volume.own_tags.content if volume.own_tags else None
            await expansion.grow(
                self._volumes,
                volume,
                logical_volume.wanted,
                block="block" in (spec.content, made_as),
            )
            return await self._volumes.find(spec.volume_id)
        await self._volumes.remove_padding(volume.name)
        return volume

    async def _removed(self, logical_volume: LogicalVolume, volume: Volume | None) -> Status:
        """A Dataset's copy stays `Ready` for as long as a pod has it."""
        if volume and volume.dataset and (why_kept := await self._datasets.vacate(volume)):
            volume = await self._volumes.find(volume.name) or volume
            return replace(self.ready_status(logical_volume, volume), message=why_kept)
        await self._copier.abandon(logical_volume.spec.volume_id, logical_volume.spec.source)
        await self._remove(logical_volume, volume)
        return replace(logical_volume.status, phase="Removed", message="", size="0")

    async def _remove(self, logical_volume: LogicalVolume, volume: Volume | None) -> None:
        name, group = logical_volume.spec.volume_id, logical_volume.status.volume_group
        if not volume:
            if group and group not in self._volumes.report_cache.report.groups:
                raise Problem(
                    f"volume group {group} is missing, and the volume may be in it; "
                    "bring its disks back"
                )
            await self._volumes.remove_padding(name)
            await self._volumes.init_markers.drop(name)
            return
        if unreadable := next(iter(self._informer.unreadable), None):
            raise Problem(
                f"{volume} is kept, since the LogicalVolume {unreadable} cannot be read and may "
                "name it; upgrade to the version that wrote that"
            )
        for other in self._informer.items.values():
            if other.spec.volume_id == name and other.spec.intent != "Remove":
                raise Problem(
                    f"{volume} is kept, since the LogicalVolume {other.metadata.name} still names "
                    "it"
                )
        # The request may be old, and its PV rescued since, with no controller there to withdraw it.
        pv, domain = (
            await self._kube.find(VOLUMES, logical_volume.metadata.name),
            self._config().domain,
        )
        if pv and not pv.is_doomed(domain):
            raise Problem(f"{volume} is kept, since its PV is not Released with the policy Delete")
        is_its_pv = pv and pv.location(domain) == (logical_volume.spec.node_name, name)
        if not volume.own_tags and not is_its_pv and not logical_volume.spec.snapshot:
            raise Problem(
                f"{volume} is kept: it has neither our tags nor a PersistentVolume; "
                "if its data is not needed, remove it with lvremove"
            )
        await self._volumes.remove(volume)
        log.info("removed %s", volume)


def _owner(logical_volume: LogicalVolume) -> str:
    claim = logical_volume.spec.claim
    return f"{claim.namespace}/{claim.name}" if claim else ""
