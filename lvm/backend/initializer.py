"""Initializing a new volume with a wipe or a mkfs, and knowing whether that is still allowed.

A volume is unfinished until that is done. Only an unfinished one is ever wiped or formatted, and
only a finished one is handed out. Its tags, or else its init marker, say which it is.

An encrypted volume is finished at once. Through a new key, what an earlier tenant left is noise,
and its filesystem can be made only when there is a key.
"""

import secrets
import uuid
from functools import partial

from msgspec.structs import replace

from dra.base.errors import Problem
from dra.base.jobs import interruptible
from dra.host import threads
from dra.host.machine import Host
from lvm.api import sizes
from lvm.api.tags import Seal, VolumeTags
from lvm.backend import blocks, filesystems
from lvm.backend.command import Lvm
from lvm.backend.init_markers import InitMarker, InitMarkers
from lvm.backend.report import Volume
from lvm.backend.report_cache import ReportCache

WIPE_STEP = 256 * sizes.MIB


class NotVerified(Problem):
    """The volume lacks what was to be made on it. It was never finished, or it is damaged."""


class Initializer:
    def __init__(
        self, host: Host, lvm: Lvm, report_cache: ReportCache, markers: InitMarkers
    ) -> None:
        self._host = host
        self._lvm = lvm
        self._report_cache = report_cache
        self._markers = markers

    def is_unfinished(self, volume: Volume) -> bool:
        """Whether it is known never to have been handed out, and so may be wiped or formatted."""
        if volume.own_tags and volume.own_tags.stage:
            return volume.unfinished
        marker = self._markers.of(volume)
        return bool(marker and marker.may_initialize)

    async def begin(self, name: str, own_tags: VolumeTags) -> VolumeTags:
        """Write the marker of a volume that is about to be made, and give its tags."""
        if own_tags.encryption:
            own_tags = replace(own_tags, birth=secrets.token_hex(8), stage="finished")
            if own_tags.encryption == "ephemeral":
                return own_tags
            return replace(own_tags, unformatted=True, uuid=str(uuid.uuid4()))
        by_marker = own_tags.kind == "scratch" and own_tags.content != "block"
        # The lvcreate of a killed agent may yet land, with the birth that its marker has.
        earlier = self._markers.named(name)
        marker = InitMarker(
            earlier.birth if earlier else secrets.token_hex(8), may_initialize=by_marker
        )
        await self._markers.put(name, marker)
        if not by_marker:
            return replace(own_tags, birth=marker.birth, stage="unfinished")
        # Should the marker be lost, the UUID tells our filesystem from an earlier tenant's.
        return replace(own_tags, birth=marker.birth, uuid=str(uuid.uuid4()))

    async def finish(self, volume: Volume) -> Volume:
        volume.check_understood()
        own_tags = volume.own_tags
        assert own_tags
        if not own_tags.uuid:  # the first release may have begun it, and left only a marker
            volume = await self._set_stage(volume, replace(own_tags, stage="unfinished"))
        if own_tags.content != "block":
            # A new filesystem shows no block that it has not written, so it needs no wipe.
            await filesystems.make(self._host, volume.device, own_tags.content, uuid=own_tags.uuid)
        elif not volume.pool:
            await self.wipe(volume)
        await self._markers.drop(volume.name)
        if own_tags.uuid:
            return volume
        return await self._set_stage(volume, replace(own_tags, stage="finished"))

    async def wipe(self, volume: Volume) -> None:
        assert volume.own_tags
        marker = self._markers.of(volume) or InitMarker(volume.own_tags.birth)
        device = self._host.path(volume.device)
        size = blocks.size(device)  # lvcreate's options may have rounded it up
        async with interruptible():
            for start in range(marker.wiped, size, WIPE_STEP):
                end = min(start + WIPE_STEP, size)
                await self._host.change("wipe", partial(blocks.zero, device, start, end - start))
                if end < size:
                    await self._markers.put(
                        volume.name, replace(marker, wiped=end, may_initialize=False)
                    )

    async def has_been_in_use(self, volume: Volume) -> bool:
        """Whether it has the very filesystem that was to be made on it, perhaps with files."""
        if not volume.own_tags or not volume.own_tags.uuid:
            return False
        found = await filesystems.superblock(self._host, volume.device)
        if not found or found.uuid != volume.own_tags.uuid:
            return False
        return found.may_hold_files

    async def verify_finished(self, volume: Volume) -> None:
        """For a volume that may be new, and whose marker may have been lost. It must be active."""
        own_tags = volume.own_tags
        if not own_tags or own_tags.stage == "finished":
            return
        if own_tags.content == "block":
            verified = bool(volume.pool) or await self.is_blank(volume)
        else:
            found = await filesystems.superblock(self._host, volume.device)
            verified = found is not None and found.complete and found.type == own_tags.content
            if found and own_tags.uuid and found.uuid != own_tags.uuid:
                verified = False
        if not verified:
            lack = (
                "is not blank" if own_tags.content == "block" else f"lacks its {own_tags.content}"
            )
            raise NotVerified(
                f"{volume} {lack} and may hold data, so it is not formatted, wiped or handed out; "
                "delete the pod or the PVC to start afresh, which destroys what the volume holds"
            )

    async def is_blank(self, volume: Volume) -> bool:
        """Whether every byte is zero: the only proof that another's volume holds nothing."""
        device = self._host.path(volume.device)
        async with interruptible():
            for start in range(0, volume.size, WIPE_STEP):
                if not await threads.call(partial(blocks.is_zero, device, start, WIPE_STEP)):
                    return False
        return True

    async def format_blank(self, volume: Volume, type: sizes.Filesystem) -> None:
        """Of an untagged volume. mkfs destroys the proof that it was blank, hence the tag."""
        marked = await self._retag(volume, replace(volume, formatting=True))
        await filesystems.make(self._host, volume.device, type)
        await self.end_formatting(marked)

    async def end_formatting(self, volume: Volume) -> None:
        await self._retag(volume, replace(volume, formatting=False))

    async def mark_formatted(self, volume: Volume) -> Volume:
        """Of a LUKS volume, before its first pod has it. It is never formatted again."""
        assert volume.own_tags
        return await self._set_stage(volume, replace(volume.own_tags, unformatted=False))

    async def set_seal(self, volume: Volume, seal: Seal) -> Volume:
        assert volume.own_tags
        return await self._set_stage(volume, replace(volume.own_tags, seal=seal))

    async def _set_stage(self, volume: Volume, own_tags: VolumeTags) -> Volume:
        return await self._retag(volume, replace(volume, own_tags=own_tags))

    async def _retag(self, old: Volume, new: Volume) -> Volume:
        old.check_understood()
        if new != old:
            async with self._lvm.group_lock(old.group):
                try:
                    await self._lvm.retag(old, new)
                except BaseException:
                    self._report_cache.invalidate()
                    raise
                self._report_cache.add(new)
        return new
