"""What a claim has from its prepare to its end: scratch volumes, and binds of Datasets' copies."""

import asyncio
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dra import cdi, userns
from dra.base.errors import RECREATE, Problem
from dra.base.tasks import side_by_side
from dra.claim import Claim
from dra.driver import Context
from dra.host import mounts
from dra.host.machine import Host
from dra.kubelet import checkpoint
from dra.ledger import Record
from lvm import DRIVER
from lvm.api import io_limits, parameters
from lvm.backend import blocks, filesystems, mappings
from lvm.backend.capacity import NoSpace
from lvm.backend.initializer import NotVerified
from lvm.backend.report import Report, Volume
from lvm.backend.volumes import Volumes
from lvm.plan import Plan, PlannedDataset, PlannedVolume

if TYPE_CHECKING:
    from lvm.backend.cgroups import PodCgroups

log = logging.getLogger(__name__)

_NAME = re.compile(r"scratch-(.+)-\d+")


def mount_folder(state: Path) -> Path:
    return state / "scratch"


def owners(names: Iterable[str]) -> set[str]:
    """The UIDs of the claims that volumes of these names belong to."""
    return {match[1] for name in names if (match := _NAME.fullmatch(name))}


def volumes_in(report: Report) -> dict[str, list[Volume]]:
    """By claim UID. The tags decide, and not the name."""
    found = defaultdict(list)
    for volume in report.volumes():
        if volume.own_tags and volume.kind == "scratch":
            found[volume.own_tags.owner].append(volume)
    return dict(found)


def _throttle(host: Host, claim: Claim) -> "PodCgroups | None":
    """Refuses a limit that this node cannot hold, before any volume is made."""
    limits = io_limits.total(io_limits.consumed(part.consumed) for part in claim.allocations)
    if not limits:
        return None
    from lvm.backend import cgroups  # most nodes never need it

    try:
        return cgroups.PodCgroups(host)
    except cgroups.Unsupported as error:
        raise Problem(f"claim {claim} asks for {limits}: {error}") from error


class Scratch:
    def __init__(self, context: Context, volumes: Volumes, specs: cdi.Specs) -> None:
        self._context = context
        self._host = context.host
        self._folder = mount_folder(context.folders.state)
        self._volumes = volumes
        self._specs = specs

    def check_unrecorded(self, uid: str) -> None:
        """Refuse the first release's block volume, if it has neither a record nor a marker."""
        for volume in volumes_in(self._volumes.report_cache.report).get(uid, []):
            own_tags = volume.own_tags
            if not own_tags or own_tags.stage or own_tags.content != "block" or volume.pool:
                continue
            if not self._volumes.initializer.is_unfinished(volume) and not self._was_prepared(uid):
                raise Problem(
                    f"the agent's files about {volume} are lost, and nothing shows that it was "
                    "wiped; delete the pod to start afresh, which destroys what the volume holds"
                )

    def given_to(self, uid: str) -> dict[str, Volume]:
        """The claim's volumes, and the copies that are bound for it, by the name in its plan."""
        report = self._volumes.report_cache.report
        copies = {self._volumes.number(copy): copy for copy in report.volumes() if copy.dataset}
        bound = {
            mount.path.name: copies[mount.device]
            for mount in mounts.table(self._host)
            if mount.device in copies and owners([mount.path.name]) == {uid}
        }
        return bound | {volume.name: volume for volume in volumes_in(report).get(uid, [])}

    async def prepare(self, record: Record[Plan]) -> Mapping[str, list[str]]:
        uid, entries, ids = record.claim.uid, {}, defaultdict(list)
        # The API server answers while lvm works.
        reading = asyncio.create_task(userns.is_used_by(self._context, record.claim))
        making = asyncio.create_task(self._make_volumes(record))
        await side_by_side([reading, making])
        idmap, made = reading.result(), making.result()
        for index, planned in enumerate(record.state.volumes):
            if isinstance(planned, PlannedDataset):
                entries[str(index)] = await self._share(planned, idmap=idmap)
            else:
                volume, number, new = made[index]
                entries[str(index)] = await self._provide(
                    volume, number, planned.settings, new=new, idmap=idmap
                )
            ids[planned.request].append(self._specs.device_id(uid, str(index)))
        await self._specs.write(uid, entries)
        return ids

    async def unprepare(self, uid: str) -> None:
        volumes = volumes_in(await self._volumes.report_cache.fresh()).get(uid, [])
        # If the state folder was renamed, its mounts went with it.
        mounted = {mount.path for mount in mounts.table(self._host)}
        moved = [path for path in mounted if path.parent.name == self._folder.name]
        for path in (*(self._folder / name for name in self._leftovers()), *moved):
            if owners([path.name]) == {uid}:
                await mounts.release(self._host, path)
        for name in mappings.names(self._host):  # the key goes, even where the volume cannot
            if owners([name]) == {uid}:
                await mappings.close(self._host, name)
        for volume in volumes:
            if volume.unknown_tags:  # the pod must end all the same
                log.warning("%s", volume.why_left_alone)
            else:
                await self._volumes.remove(volume)
        for name in self._volumes.init_markers.names():
            if owners([name]) == {uid}:
                await self._volumes.init_markers.drop(name)

    def traces(self) -> set[str]:
        found = volumes_in(self._volumes.report_cache.report)
        removable = {uid for uid in found if any(not volume.unknown_tags for volume in found[uid])}
        return removable | owners({*self._leftovers(), *mappings.names(self._host)})

    def _leftovers(self) -> set[str]:
        return {*self._host.list(self._folder), *self._volumes.init_markers.names()}

    def _was_prepared(self, uid: str) -> bool | None:
        """Whether a container can have had the claim's volumes. None if nobody knows."""
        if self._specs.path(uid).exists():
            return True
        return checkpoint.was_prepared(self._context.folders.kubelet, DRIVER, uid)

    async def _make_volumes(self, record: Record[Plan]) -> dict[int, tuple[Volume, int, bool]]:
        """By its place in the plan: each volume, its device's number, and whether it is new."""
        claim, made = record.claim, {}
        throttle = _throttle(self._host, claim)
        for index, planned in enumerate(record.state.volumes):
            if isinstance(planned, PlannedVolume):
                volume, new = await self._usable_volume(claim, planned)
                number = blocks.number(self._host.path(mappings.device(volume)))
                assert number is not None
                if throttle and (limits := io_limits.consumed(claim.allocations[index].consumed)):
                    await throttle.limit_all([pod.uid for pod in claim.pods], number, limits)
                made[index] = volume, number, new
        return made

    async def _finished_volume(self, uid: str, planned: PlannedVolume) -> tuple[Volume, bool]:
        """As `Volumes.ensure`, but it also notices a filesystem whose marker was lost halfway."""
        create_request = planned.create_request(uid)
        volume, new = await self._volumes.ensure(create_request)
        if new or planned.settings.content == "block" or (prepared := self._was_prepared(uid)):
            return volume, new
        try:
            await self._volumes.initializer.verify_finished(volume)
        except NotVerified:
            # The mount point comes after mkfs, and outlives a reboot and the kubelet's checkpoint.
            if prepared is None or self._host.exists(self._folder / volume.name):
                raise
            await self._volumes.remove(volume)
            return await self._volumes.ensure(create_request)
        return volume, False

    async def _encrypted_volume(self, claim: Claim, planned: PlannedVolume) -> tuple[Volume, bool]:
        from lvm import ephemeral  # most nodes never need it

        was_used = await self._volumes.find(planned.name) is not None and (
            self._host.exists(self._folder / planned.name)
            or self._was_prepared(claim.uid) is not False
        )
        volume, _ = await self._volumes.ensure(planned.create_request(claim.uid))
        return volume, await ephemeral.unlock(
            self._context, self._specs, claim, volume, planned.settings, was_used=was_used
        )

    async def _usable_volume(self, claim: Claim, planned: PlannedVolume) -> tuple[Volume, bool]:
        """The volume, active, and whether this call made its content."""
        try:
            if planned.settings.encrypted:
                return await self._encrypted_volume(claim, planned)
            return await self._finished_volume(claim.uid, planned)
        except NoSpace as error:
            raise Problem(
                f"request {planned.request}: {error}. That changed after the pod was scheduled, "
                "as when a PVC or an inline volume takes the space first; make room, or delete "
                "the pod so that it is scheduled again"
            ) from error

    async def _share(self, planned: PlannedDataset, *, idmap: bool) -> cdi.Edits:
        from lvm.datasets.copies import Copy  # most nodes never need it

        volume = await self._volumes.find(planned.copy)
        if not volume or not volume.seal:
            raise Problem(
                f"request {planned.request}: its copy of the dataset, {planned.copy}, is gone from "
                f"this node; bring its disks back, or {RECREATE}"
            )
        data = await Copy(self._volumes, volume).share(self._folder / planned.name)
        options = ("bind", "ro", "nosuid", "nodev", *((userns.IDMAP,) if idmap else ()))
        return cdi.Edits(mounts=(cdi.Mount(str(data), planned.settings.path, options),))

    async def _provide(
        self, volume: Volume, number: int, settings: parameters.Settings, *, new: bool, idmap: bool
    ) -> cdi.Edits:
        if settings.content == "block":
            node = cdi.DeviceNode(
                path=settings.path,
                host_path=str(self._host.resolve(mappings.device(volume))),
                type="b",
                major=os.major(number),
                minor=os.minor(number),
                permissions="rw",
                file_mode=settings.mode & 0o777,
                uid=settings.owner,
                gid=settings.group,
            )
            if idmap:
                return await userns.device_edits(self._host, self._folder / volume.name, [node])
            return cdi.Edits(device_nodes=(node,))
        data = await self._mount(volume, number, settings, new=new)
        options = ("bind", "nosuid", "nodev", *{"noexec"}.intersection(settings.mount_options))
        options += (userns.IDMAP,) if idmap else ()
        return cdi.Edits(mounts=(cdi.Mount(str(data), settings.path, options),))

    async def _mount(
        self, volume: Volume, number: int, settings: parameters.Settings, *, new: bool
    ) -> Path:
        """Gives the folder for containers.

        It lies inside the filesystem, so that a lost mount fails the container instead of letting
        it fill the node's own disk.
        """
        target = self._folder / volume.name
        point = self._host.path(target)

        def make_data() -> None:
            temporary = point / "data.unfinished"
            temporary.mkdir(exist_ok=True)
            os.chown(temporary, settings.owner, settings.group)
            temporary.chmod(settings.mode)
            temporary.rename(point / "data")

        await mounts.make_point(self._host, target)
        device, present = mappings.device(volume), mounts.at(self._host, target)
        if not present or mounts.block_device(self._host, present[-1]) != number:
            found = None if new else await filesystems.superblock(self._host, device)
            if not new and (not found or found.type != settings.content):
                raise Problem(
                    f"{volume} no longer holds {settings.content} and may hold data, so it is not "
                    "formatted; copy it and try fsck, or delete the pod, which destroys the volume"
                )
            options = (*settings.mount_options, "nosuid", "nodev")
            await mounts.mount(self._host, device, target, type=settings.content, options=options)
        if not (point / "data").exists():
            await self._host.change("volume-chown", make_data)
        return target / "data"
