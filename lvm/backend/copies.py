"""Snapshots, restores and clones. To lvm all three are thin snapshots, which outlive their origin.

lvcreate writes a copy into its metadata before it tells the pool. Killed in between, it leaves a
copy that looks whole, and that the pool takes only at its next change. So a copy has an init marker
while lvcreate runs, and one that is found with it is made again. These markers have a folder of
their own, since nothing may ever wipe or format a copy.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from dra.base.errors import Problem
from lvm.api.sizes import Content
from lvm.api.tags import Kind, VolumeTags
from lvm.backend import capacity, filesystems
from lvm.backend.init_markers import UNFINISHED_COPIES, InitMarker, InitMarkers
from lvm.backend.report import Report, Volume
from lvm.backend.volumes import Volumes


@dataclass(frozen=True)
class CopyRequest:
    name: str
    source: str
    kind: Kind
    owner: str
    size: int
    """The least. A copy is never smaller than its source."""
    content: Content | None = None
    """It counts only where the source's is not known, or where the volume mode changes."""
    encrypted: bool = False


class Copier:
    def __init__(self, volumes: Volumes) -> None:
        self._volumes = volumes
        self._markers = InitMarkers(volumes.host, volumes.state, UNFINISHED_COPIES)

    async def ensure(self, request: CopyRequest) -> Volume:
        """A report takes as long as the snapshot itself, so the usual case asks for none."""
        volumes = self._volumes
        if copy := await volumes.find(request.name):
            _check_same(copy, request)
            await self._resume(request.source)
        if copy and self._markers.of(copy):
            await volumes.remove(copy)
            copy = None
        if not copy:
            copy = await self._create(request)
        elif copy.kind != "snapshot":
            await volumes.activate(copy)
            await volumes.refresh_size(copy)
        if copy.size < request.size and copy.kind != "snapshot":
            async with volumes.lvm.group_lock(copy.group):
                with volumes.report_cache.changing():
                    await volumes.lvm.extend(copy, request.size)
            copy = replace(copy, size=request.size)
        return copy

    async def abandon(self, name: str, source: str) -> None:
        """Undo what a killed lvcreate has left, apart from the copy itself."""
        if source:
            await self._resume(source)
            await self._markers.drop(name)

    async def _resume(self, name: str) -> None:
        """lvcreate suspends the source for a moment. If it is killed then, all I/O there hangs."""
        source = await self._volumes.find(name)
        if source and source.suspended:
            async with self._volumes.lvm.group_lock(source.group):
                with self._volumes.report_cache.changing():
                    await self._volumes.lvm.refresh(source)

    async def _create(self, request: CopyRequest) -> Volume:
        volumes, cache = self._volumes, self._volumes.report_cache
        await self._resume(request.source)
        source = await volumes.find(request.source) or await volumes.find(
            request.source, fresh=True
        )
        if not source:
            raise _gone(request)
        await filesystems.flush(volumes.host, source)
        async with volumes.lvm.group_lock(source.group):
            try:
                source, copy = self._plan(request, source.group, await cache.current())
            except Problem:
                source, copy = self._plan(request, source.group, await cache.fresh())
            assert copy.own_tags
            await self._markers.put(copy.name, InitMarker(copy.own_tags.birth))
            try:
                await volumes.lvm.snapshot(source, copy, writable=copy.kind != "snapshot")
            except BaseException:
                cache.invalidate()
                raise
            cache.add(copy)
        await self._markers.drop(copy.name)
        return copy

    def _plan(self, request: CopyRequest, group: str, report: Report) -> tuple[Volume, Volume]:
        """The source as it is now, and the copy as lvm will report it."""
        source = next(
            (found for found in report.named(request.source) if found.group == group), None
        )
        if not source:
            raise _gone(request)
        self._check_source(source, request)
        device_class = self._volumes.config().class_at(source.place)
        if not device_class:
            raise Problem(
                f"{source} cannot be copied, because no device class names {source.place}; "
                "add one under device-classes"
            )
        size, block = (
            max(request.size, source.size),
            request.content == "block" and not source.is_luks,
        )
        capacity.admit(device_class, report, size, block=block and request.kind != "snapshot")
        return source, Volume(
            source.group,
            request.name,
            source.size,
            attributes="Vri---tz-k" if request.kind == "snapshot" else "Vwi-a-tz--",
            pool=source.pool,
            origin=source.name,
            own_tags=_tags(source, request),
        )

    def _check_source(self, source: Volume, request: CopyRequest) -> None:
        source.check_understood()
        if not source.is_snapshot and (reason := self._volumes.why_not_persistent(source)):
            raise Problem(reason)
        if not source.pool:
            raise Problem(
                f"{source} is a thick volume, and only thin ones have snapshots and clones; "
                "copy its files to a PVC of a thin device class"
            )
        if source.formatting or self._volumes.initializer.is_unfinished(source):
            raise Problem(f"{source} is still being formatted; it is copied once that is done")
        if source.is_luks != request.encrypted:
            raise Problem(
                f"{source} is {'' if source.is_luks else 'not '}encrypted, and so is every copy "
                "of it; use a StorageClass that says the same"
            )


def _tags(source: Volume, request: CopyRequest) -> VolumeTags:
    known = source.own_tags or VolumeTags(request.kind, request.owner, request.content or "ext4")
    own_tags = known.for_copy(request.kind, request.owner, source.name)
    if request.content and (request.content == "block") != (known.content == "block"):
        return replace(own_tags, content=request.content)
    return own_tags


def _check_same(copy: Volume, request: CopyRequest) -> None:
    copy.check_understood()
    own_tags = copy.own_tags
    if not own_tags or (own_tags.kind, own_tags.source) != (request.kind, request.source):
        raise Problem(
            f"{copy} already exists, and its tags say that it was made for something else; "
            "rename it with lvrename"
        )


def _gone(request: CopyRequest) -> Problem:
    return Problem(
        f"there is no logical volume {request.source} to copy on this node; see `lvs` there"
    )
