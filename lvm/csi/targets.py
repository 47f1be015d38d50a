"""Putting a volume at the path that the kubelet names, and taking it away again."""

import logging
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from dra.base.errors import Problem
from dra.host import mounts, threads
from dra.host.machine import Host
from lvm.api import sizes
from lvm.api.io_limits import Limits
from lvm.backend import blocks, btrfs, filesystems, mappings
from lvm.backend.report import Volume
from lvm.backend.volumes import Volumes
from lvm.csi.errors import AlreadyExists, FailedPrecondition, NotFound

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    block: bool = False
    fs_type: str = ""
    """Empty means whatever the volume holds."""
    options: tuple[str, ...] = ()
    read_only: bool = False
    sole: bool = False
    """No other path may have the volume."""
    limits: Limits = field(default_factory=Limits)
    pod_uid: str = ""
    """The pod that is held to `limits`."""


def staging_folder(state: Path) -> Path:
    return state / "read-only"


def mounts_of(host: Host, device: str) -> list[mounts.Mount]:
    """Those of its filesystem, and the binds of the device itself."""
    number, node = blocks.number(host.path(device)), str(host.resolve(device)).removeprefix("/dev")
    return [
        mount
        for mount in mounts.table(host)
        if mounts.block_device(host, mount) == number or mount.root == node
    ]


class Targets:
    def __init__(self, host: Host, state: Path, volumes: Volumes) -> None:
        self._host = host
        self._staging = staging_folder(state)
        self._volumes = volumes

    async def publish(
        self, volume: Volume, target: Path, access: Access, passphrase: bytes = b""
    ) -> None:
        group = self._volumes.config().class_at(volume.place)
        cordon = self._volumes.cordon_of(group) if group else None
        if group and cordon and cordon.drained and not mounts.at(self._host, target):
            raise FailedPrecondition(
                f"device class {group.name} is {cordon.state} on this node, so no new pod gets "
                f"{volume}; run `drayard uncordon`, or `drayard cordon` to only copy the data off"
            )
        await self._volumes.activate(volume)
        await mounts.release(self._host, self._staging / volume.name)
        try:
            if volume.encryption and not mounts.at(self._host, target):
                from lvm.csi import unlocking  # most nodes never need it

                volume = await unlocking.unlock(self._host, self._volumes, volume, passphrase)
            await self._publish(volume, target, access)
        except Exception:  # the kubelet sends no unpublish after a publish that failed
            if volume.encryption:
                await self.close_if_unused(volume.name)
            raise

    async def unpublish(self, name: str, target: Path) -> None:
        was_lent = self.lent_at(target)
        await mounts.release(self._host, self._staging / name)
        await mounts.release(self._host, target)
        if was_lent:  # the removal of a failed fill may be waiting for this
            self._volumes.report_cache.refresh_soon()
        await self.close_if_unused(name)

    def is_open_in_vain(self, name: str) -> bool:
        """Whether the kernel has the key of a volume that no pod has."""
        device = mappings.path(name)
        return mappings.is_open(self._host, name) and not mounts_of(self._host, device)

    async def close_if_unused(self, name: str) -> None:
        """A failure holds up no pod. The sweep tries again."""
        if self.is_open_in_vain(name):
            try:
                await mappings.close(self._host, name)
            except Problem as error:
                log.warning("%s stays unlocked for now: %s", name, error)

    def find(self, volume: Volume, path: Path) -> mounts.Mount | None:
        """The volume's filesystem at `path`, or None where `path` is the device itself."""
        number = self._number(volume)
        if number is not None:
            if blocks.number(self._host.path(path)) == number:
                return None
            present = mounts.at(self._host, path)
            if present and mounts.block_device(self._host, present[-1]) == number:
                return present[-1]
        raise NotFound(f"{volume} is not published at {path}")

    def lent_at(self, path: Path) -> list[Volume]:
        """A fill pod's inline volume is named by the kubelet, and stands for a Dataset's copy."""
        copies = [
            volume for volume in self._volumes.report_cache.report.volumes() if volume.dataset
        ]
        there = {mount.device for mount in mounts.at(self._host, path)} if copies else ()
        return [copy for copy in copies if self._number(copy) in there]

    async def usage(self, path: Path) -> os.statvfs_result:
        return await threads.call(lambda: os.statvfs(self._host.path(path)))

    async def expand(self, volume: Volume, path: Path) -> None:
        mount = self.find(volume, path)
        if volume.unknown_tags:
            raise FailedPrecondition(volume.why_left_alone)
        await self._volumes.refresh_size(volume)
        if volume.encryption:
            await mappings.resize(self._host, volume.name)
        if mount and mount.read_only:
            await self._grow_aside(volume, mount.type, ())
        elif mount:
            await filesystems.grow(self._host, mappings.device(volume), mount.type, path)

    async def _publish(self, volume: Volume, target: Path, access: Access) -> None:
        if present := mounts.at(self._host, target):
            self._check_same(volume, present[-1], access)
        elif access.sole and (others := mounts_of(self._host, mappings.device(volume))):
            raise FailedPrecondition(
                f"{volume} may have only one user, and is in use at {others[0].path}; "
                "wait for that pod to end"
            )
        if access.limits:
            await self._limit(volume, access)
        if not present:
            await (self._bind_device if access.block else self._mount)(volume, target, access)
        if not access.block and not access.read_only:
            await self._make_world_writable(self._host.path(target))

    async def _limit(self, volume: Volume, access: Access) -> None:
        from lvm.backend import cgroups  # most nodes never need it

        number = self._number(volume)
        assert number is not None
        try:
            await cgroups.PodCgroups(self._host).limit_pod(access.pod_uid, number, access.limits)
        except cgroups.Unsupported as error:
            raise FailedPrecondition(f"{volume} is limited to {access.limits}: {error}") from error

    def _number(self, volume: Volume) -> int | None:
        return blocks.number(self._host.path(mappings.device(volume)))

    def _check_same(self, volume: Volume, mount: mounts.Mount, access: Access) -> None:
        if access.block:
            there = blocks.number(self._host.path(mount.path))
        else:
            there = mounts.block_device(self._host, mount)
        if there is None or there != self._number(volume):
            raise AlreadyExists(f"{mount.path} holds something other than {volume} in that mode")
        # TopoLVM did not always mount a block device read-only, so only filesystems are compared.
        if not access.block and (
            mount.read_only != access.read_only or access.fs_type not in ("", mount.type)
        ):
            mode = "read-only" if mount.read_only else "writable"
            raise AlreadyExists(f"{volume} is already at {mount.path}, as {mode} {mount.type}")

    async def _bind_device(self, volume: Volume, target: Path, access: Access) -> None:
        if volume.own_tags and volume.own_tags.content != "block":
            raise FailedPrecondition(
                f"{volume} was made as a filesystem, so its free blocks may hold an earlier "
                "tenant's data; use it with volumeMode: Filesystem"
            )
        point = self._host.path(target)
        if not point.exists():
            await self._host.change("mount-point-make", lambda: point.touch(mode=0o600))
        options = ("bind", "ro") if access.read_only else ("bind",)
        await mounts.mount(self._host, mappings.device(volume), target, options=options)

    async def _mount(self, volume: Volume, target: Path, access: Access) -> None:
        found = await self._filesystem(volume, access)
        options = (*filesystems.mount_options(found), *access.options)
        if found == "btrfs" or volume.is_copy:
            await self._adapt_copy(volume, options)
        await mounts.make_point(self._host, target)
        if not access.read_only:
            await mounts.mount(
                self._host, mappings.device(volume), target, type=found, options=options
            )
            return
        staging = await self._stage(volume, found, options)
        # A bind mount inherits this, so the target is read-only from its first instant.
        await mounts.make_read_only(self._host, staging, options)
        await mounts.mount(self._host, staging, target, options=("bind",))
        await mounts.release(self._host, staging)

    async def _adapt_copy(self, volume: Volume, options: tuple[str, ...]) -> None:
        """A restore or a clone has the UUID and the size of its source's filesystem."""
        device = mappings.device(volume)
        if not (found := await filesystems.superblock(self._host, device)):
            return
        if found.type == "btrfs":
            await btrfs.set_apart(self._host, volume, found)
        size = blocks.size(self._host.path(device))
        if not volume.is_copy or found.size >= size:
            return
        if reason := filesystems.why_not_grown(found.type, size):
            log.warning("%s keeps the size of its source: it %s", volume, reason)
        else:
            await self._grow_aside(volume, found.type, options)

    async def _grow_aside(self, volume: Volume, type: str, options: tuple[str, ...]) -> None:
        staging = await self._stage(volume, type, options)
        try:
            await filesystems.grow(self._host, mappings.device(volume), type, staging)
        except Problem:
            await mounts.release(self._host, staging)
            raise
        await mounts.release(self._host, staging)

    async def _stage(self, volume: Volume, type: str, options: tuple[str, ...]) -> Path:
        """A writable mount of our own. A filesystem mounted read-only would lock writers out."""
        staging = self._staging / volume.name
        await mounts.release(self._host, staging)
        await mounts.make_point(self._host, staging)
        options = (*filesystems.mount_options(type), *options)
        await mounts.mount(self._host, mappings.device(volume), staging, type=type, options=options)
        return staging

    async def _filesystem(self, volume: Volume, access: Access) -> str:
        found = await self._find_or_format(volume, access)
        if access.fs_type not in ("", found):
            raise FailedPrecondition(
                f"{volume} holds {found} and is not formatted again as {access.fs_type}; "
                "correct the fsType of its PersistentVolume"
            )
        return found

    async def _find_or_format(self, volume: Volume, access: Access) -> str:
        """TopoLVM formats at the first mount, so its PV, or a copy, may have no filesystem yet."""
        device = mappings.device(volume)
        if volume.formatting:  # no mkfs on the word of an old report
            volume = await self._volumes.find(volume.name, fresh=True) or volume
        found = await filesystems.superblock(self._host, device)
        # An older version does not heed the tag, and may have handed the volume out since.
        if found and not (volume.formatting and not found.may_hold_files):
            if volume.formatting:
                await self._volumes.initializer.end_formatting(volume)
            return found.type
        if not found and (other := await filesystems.probe_other(self._host, device)):
            return other
        may_be_new = not volume.own_tags or (volume.is_copy and not volume.encryption)
        if may_be_new and (volume.formatting or await self._volumes.initializer.is_blank(volume)):
            wanted = sizes.filesystem(access.fs_type)
            await self._volumes.initializer.format_blank(volume, wanted)
            return wanted
        raise Problem(
            f"{volume} has no filesystem but may hold data, so it is not formatted; copy it and "
            f"try fsck or, if it never held any, run mkfs on {device}, which erases it"
        )

    async def _make_world_writable(self, root: Path) -> None:
        """As with TopoLVM, any user may write to a new filesystem. A used one is left as it is."""
        status = root.stat()
        as_made = (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o755, 0, 0)
        if as_made and await threads.call(lambda: _is_empty(root)):
            await self._host.change("volume-chmod", lambda: root.chmod(0o2777))


def _is_empty(root: Path) -> bool:
    with os.scandir(root) as entries:
        return all(entry.name == "lost+found" for entry in entries)
