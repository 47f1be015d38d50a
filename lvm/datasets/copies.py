"""A copy's filesystem, from its fill to its removal. Any step may be killed and repeated.

The agent keeps one mount of each copy, and pods get binds of it. So they share one page cache,
which outlives them. Until the seal, that mount also proves that no write was lost: a copy that
has lost it, as in a reboot, is never sealed.
"""

import os
from pathlib import Path

from dra.base.errors import Problem
from dra.host import mounts
from lvm.api.logicalvolume import CopyState
from lvm.backend import filesystems
from lvm.backend.report import Volume
from lvm.backend.volumes import Volumes

_DATA = "data"
"""The folder that pods get. It lies inside the filesystem, so a lost mount fails the container."""
_WRITABLE = ("nosuid", "nodev", "errors=remount-ro")
_READ_ONLY = ("nosuid", "nodev", "ro")


def mount_folder(state: Path) -> Path:
    return state / "datasets"


class Copy:
    def __init__(self, volumes: Volumes, volume: Volume) -> None:
        self.volume = volume
        self._volumes = volumes
        self._host = volumes.host
        self._point = mount_folder(volumes.state) / volume.name
        self._lock = volumes.volume_lock(volume.name)

    @property
    def state(self) -> CopyState:
        if self.volume.seal:
            return "Sealed" if self.volume.seal == "sealed" else "Retired"
        mount = self._mount_at(self._point)
        return "Open" if mount and not mount.filesystem_read_only else "Interrupted"

    def used(self) -> int | None:
        """The bytes that it holds, if it is mounted."""
        if not self._mount_at(self._point):
            return None
        usage = os.statvfs(self._host.path(self._point))
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize

    def binds(self) -> list[Path]:
        """Where pods have it."""
        return [mount.path for mount in self._mounts() if mount.path.name != self.volume.name]

    async def open(self) -> None:
        """Of a new copy, which no pod has had."""
        async with self._lock:
            if not self.volume.seal and not self._mount_at(self._point):
                await self._mount(_WRITABLE)

    async def lend(self, target: Path) -> None:
        """Give it to its fill pod, at the path that the kubelet names."""
        data = self._host.path(self._point / _DATA)

        def make_data() -> None:
            data.mkdir(exist_ok=True)
            data.chmod(0o777)

        async with self._lock:
            if self._mount_at(target):
                return
            if self.state != "Open":
                raise Problem(f"{self.volume} is {self.state.lower()}, and takes no more writes")
            await self._host.change("volume-chmod", make_data)
            await mounts.make_point(self._host, target)
            await mounts.mount(self._host, self._point / _DATA, target, options=("bind",))

    async def seal(self) -> None:
        """Its fill pod has succeeded. Only what is known to be on the disk is marked as sealed."""
        async with self._lock:
            if self.state == "Open":
                await self._flush()
                self.volume = await self._volumes.initializer.set_seal(self.volume, "sealed")
            if self.volume.seal:
                await self._mount_read_only()

    async def share(self, target: Path) -> Path:
        """Bind a sealed copy at `target`, and give the folder for containers."""
        assert self.volume.seal
        async with self._lock:
            await self._mount_read_only()
            if not self._mount_at(target):
                await mounts.make_point(self._host, target)
                await mounts.mount(self._host, self._point, target, options=("bind",))
        return target / _DATA

    async def retire(self) -> None:
        """No new claim gets it from now on."""
        if self.volume.seal == "sealed":
            self.volume = await self._volumes.initializer.set_seal(self.volume, "retired")

    async def unmount(self) -> None:
        async with self._lock:
            # If the state folder was renamed, the agent's mount went with it.
            own = {mount.path for mount in self._mounts() if mount.path.name == self.volume.name}
            for point in own | {self._point}:
                await mounts.release(self._host, point)

    async def _flush(self) -> None:
        """The kernel tells of a lost write once, so after a failure there is no second try."""
        try:
            if not self._host.exists(self._point / _DATA):
                raise Problem(f"{self.volume} was never given to its fill pod")
            await filesystems.flush(self._host, self.volume)
        except Problem:
            await mounts.release(self._host, self._point)
            raise

    async def _mount_read_only(self) -> None:
        """The whole filesystem, and so every bind of it. A remount keeps what the fill cached."""
        mount = self._mount_at(self._point)
        if not mount:
            await self._mount(_READ_ONLY)
        elif not mount.read_only:
            await self._mount((*_READ_ONLY, "remount"))

    async def _mount(self, options: tuple[str, ...]) -> None:
        await self._volumes.activate(self.volume)
        await mounts.make_point(self._host, self._point)
        device = self.volume.device
        await mounts.mount(self._host, device, self._point, type="ext4", options=options)

    def _mounts(self) -> list[mounts.Mount]:
        number = self._volumes.number(self.volume)
        return [mount for mount in mounts.table(self._host) if mount.device == number]

    def _mount_at(self, path: Path) -> mounts.Mount | None:
        present = mounts.at(self._host, path)
        is_ours = present and present[-1].device == self._volumes.number(self.volume)
        return present[-1] if is_ours else None
