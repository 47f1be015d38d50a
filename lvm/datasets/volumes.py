"""What a LogicalVolume asks for beyond an ordinary volume, where it is a Dataset's copy."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lvm.api import sizes
from lvm.api.logicalvolume import LogicalVolume, Status
from lvm.backend.report import Volume
from lvm.backend.volumes import Volumes
from lvm.datasets.copies import Copy

_PROGRESS_SECONDS = 10


class DatasetVolumes:
    def __init__(self, volumes: Volumes, claims_on: Callable[[str], Sequence[str]]) -> None:
        self._volumes = volumes
        self._claims_on = claims_on
        self._progress: dict[str, tuple[float, int | None]] = {}
        """By open copy: when it was last measured, and what it held."""

    async def advance(self, logical_volume: LogicalVolume, volume: Volume) -> Volume:
        """Open a new copy for its fill pod, or seal a filled one."""
        copy = Copy(self._volumes, volume)
        if logical_volume.spec.intent == "Create":
            await copy.open()
        elif logical_volume.spec.filled:
            await copy.seal()
        await self._announce(volume, copy.volume)
        return copy.volume

    async def vacate(self, volume: Volume) -> str:
        """Make it ready for its removal, or say who still holds it.

        It is retired first, so that no claim can take it after the look at its holders.
        """
        copy = Copy(self._volumes, volume)
        await copy.retire()
        await self._announce(volume, copy.volume)
        if holders := self._why_kept(copy):
            return holders
        await copy.unmount()
        self._progress.pop(volume.name, None)
        return ""

    def described(self, status: Status, logical_volume: LogicalVolume, volume: Volume) -> Status:
        """`status`, with what only a copy has."""
        copy = Copy(self._volumes, volume)
        state, before = copy.state, logical_volume.status
        measured = self._used(copy) if state == "Open" or state != before.copy_state else None
        used = before.used if measured is None else sizes.spell(measured)
        message = self._why_kept(copy) if logical_volume.spec.intent == "Remove" else status.message
        return replace(status, copy_state=state, used=used, message=message)

    def _used(self, copy: Copy) -> int | None:
        """Each new figure is a write to the API server, so a fill is measured only now and then."""
        name, now = copy.volume.name, time.monotonic()
        if copy.volume.seal:
            return copy.used()
        if name not in self._progress or now - self._progress[name][0] > _PROGRESS_SECONDS:
            self._progress[name] = now, copy.used()
        return self._progress[name][1]

    def _why_kept(self, copy: Copy) -> str:
        if claims := self._claims_on(copy.volume.name):
            more = f" and {len(claims) - 1} more" if len(claims) > 1 else ""
            return f"it is removed once the pods of claim {claims[0]}{more} have ended"
        if binds := copy.binds():
            return f"it is removed once the pod that has it at {binds[0]} has ended"
        return ""

    async def _announce(self, before: Volume, after: Volume) -> None:
        """The slices follow a report, so take one at once."""
        if before.seal != after.seal:
            await self._volumes.report_cache.fresh()
