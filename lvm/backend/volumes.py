"""Finding, making and removing logical volumes: the same for claims, PVCs and inline volumes.

Every method may be killed at any step and called again. Callers take turns on one volume. A
group's lock is held only around lvm itself, so a long wipe or mkfs holds up no other volume.
"""

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dra.base.errors import Problem
from dra.base.tasks import Locks
from dra.cordons import Cordon
from dra.host.machine import Host
from dra.host.programs import ProgramFailed
from lvm.api.tags import PERSISTENT, VolumeTags
from lvm.backend import blocks, capacity, groups, mappings
from lvm.backend.command import Lvm
from lvm.backend.init_markers import InitMarkers
from lvm.backend.initializer import Initializer
from lvm.backend.report import Volume
from lvm.backend.report_cache import ReportCache
from lvm.config import DeviceClass, StorageConfig


@dataclass(frozen=True)
class CreateRequest:
    name: str
    own_tags: VolumeTags
    device_class: str
    """One group, as `groups` names them. Only an inline volume may go in any of its class's."""
    size: int
    option_class: str = ""


def padding_name(name: str) -> str:
    return f"{name}.padding"


class Volumes:
    def __init__(
        self,
        host: Host,
        state: Path,
        config: Callable[[], StorageConfig],
        cordon_of: Callable[[DeviceClass], Cordon | None] = lambda group: None,
    ) -> None:
        self.host = host
        self.state = state
        self.volume_lock = Locks()
        """For a volume that several claims share, where callers cannot take turns by themselves."""
        self.cordon_of = cordon_of
        self._config = config
        self.lvm = Lvm(host, config)
        self.report_cache = ReportCache(self.lvm)
        self.init_markers = InitMarkers(host, state)
        self.initializer = Initializer(host, self.lvm, self.report_cache, self.init_markers)

    def config(self) -> StorageConfig:
        """With an entry of `device_classes` for each volume group, as of the latest report."""
        return groups.expand(self._config(), self.report_cache.report)

    async def find(self, name: str, *, fresh: bool = False) -> Volume | None:
        report = await (self.report_cache.fresh() if fresh else self.report_cache.current())
        found = report.named(name)
        if len(found) > 1:
            raise Problem(
                f"{' and '.join(map(str, found))} have the same name; "
                "rename the wrong one with lvrename"
            )
        return found[0] if found else None

    def why_not_persistent(self, volume: Volume) -> str:
        """A PV may name any persistent volume of ours, or an untagged one of a device class."""
        if volume.unknown_tags and not volume.own_tags:
            return volume.why_left_alone
        if volume.kind not in (PERSISTENT, None) or volume.is_pool:
            return f"{volume} is a {volume.kind or 'thin pool'} volume, which no PV may name"
        if not volume.own_tags and not self.config().class_at(volume.place):
            return f"{volume} has no tags of ours, and no device class names {volume.place}"
        return ""

    def check_in_service(self, group: DeviceClass) -> None:
        if cordon := self.cordon_of(group):
            raise capacity.NoSpace(
                f"device class {group.name} is {cordon.state} on this node, and gives no more "
                "bytes until `drayard uncordon`"
            )

    async def ensure(self, request: CreateRequest) -> tuple[Volume, bool]:
        """The volume, active and fit to be handed out, and whether this call finished it."""
        volume = await self.find(request.name)
        if volume and self.initializer.is_unfinished(volume):
            volume = await self.find(
                request.name, fresh=True
            )  # no wipe on the word of an old report
        if volume and self.initializer.is_unfinished(volume) and await self._pool_lacks(volume):
            await self.remove(volume)
            volume = None
        is_old = volume is not None
        if not volume:
            config = self.config()
            device_class = config.device_class(request.device_class)
            options = config.options(device_class, request.option_class)
            if request.own_tags.kind == "inline":  # nobody has chosen a group for it
                report = self.report_cache.report
                every = config.groups_of(device_class)
                in_service = [group for group in every if not self.cordon_of(group)]
                device_class = capacity.roomiest(in_service or every, report)
            if request.own_tags.kind != "scratch":  # the kit has admitted its claim
                self.check_in_service(device_class)
            volume = await self.create(request, device_class, options)
        elif volume.unknown_tags and not volume.own_tags:
            raise Problem(volume.why_left_alone)
        elif not volume.own_tags or volume.own_tags.requested != request.own_tags:
            raise Problem(
                f"{volume} already exists, and its tags say that it was made for something else; "
                "rename it with lvrename"
            )
        await self.activate(volume)
        if (
            is_old
            and self.initializer.is_unfinished(volume)
            and await self.initializer.has_been_in_use(volume)
        ):
            await self.init_markers.drop(volume.name)  # it came back with an old copy of the folder
        if self.initializer.is_unfinished(volume):
            return await self.initializer.finish(volume), True
        self.init_markers.check_readable(volume)
        return volume, False

    async def _pool_lacks(self, volume: Volume) -> bool:
        """A killed lvcreate may have written a thin volume's metadata, and not told the pool.

        `Copier` makes any marked copy again, since the pool may have taken it at a later instant.
        Here the pool is asked, since a volume with an old marker may hold data.
        """
        if not volume.pool:
            return False
        try:
            await self.activate(volume)
        except ProgramFailed as error:
            if os.strerror(errno.ENODATA) not in error.completed.stderr:
                raise
            return True
        return False

    async def activate(self, volume: Volume) -> int:
        """Gives the device's number."""
        if self.number(volume) is None:
            await self.lvm.activate(volume)
        if (number := self.number(volume)) is None:
            raise Problem(
                f"{volume.device} did not appear; check that the host has device-mapper, and that "
                "udev runs or lvm.conf sets udev_rules=0"
            )
        return number

    def number(self, volume: Volume) -> int | None:
        return blocks.number(self.host.path(volume.device))

    async def refresh_size(self, volume: Volume) -> None:
        """A killed lvextend may have written the new size, and not told the kernel."""
        if blocks.size(self.host.path(volume.device)) < volume.size:
            await self.lvm.refresh(volume)

    async def remove(self, volume: Volume) -> None:
        """The caller has made sure, from a fresh report, that it is ours to remove."""
        volume.check_understood()
        await self.remove_padding(volume.name)
        for other in self.report_cache.report.groups[volume.group].volumes.values():
            if other.origin == volume.name and other.dies_with_origin:
                raise Problem(
                    f"{volume} is kept, since its snapshot {other} would go with it; "
                    "remove the snapshot first"
                )
        if volume.encryption:
            await mappings.close(self.host, volume.name)
        async with self.lvm.group_lock(volume.group):
            with self.report_cache.changing():
                await self.lvm.remove(volume)
        await self.init_markers.drop(volume.name)

    async def remove_padding(self, name: str) -> None:
        """Give back what an unfinished growth of the volume `name` holds."""
        padding = await self.find(padding_name(name))
        if padding and padding.kind == "padding":
            await self.remove(padding)
        elif not padding and padding_name(name) in self.init_markers.names():
            await self.init_markers.drop(padding_name(name))

    async def create(
        self, request: CreateRequest, device_class: DeviceClass, options: Sequence[str]
    ) -> Volume:
        """Only lvcreate. The volume is still to be initialized."""
        admit = partial(
            capacity.admit,
            device_class,
            size=request.size,
            options=options,
            block=request.own_tags.content == "block" and not request.own_tags.encryption,
        )
        async with self.lvm.group_lock(device_class.volume_group):
            try:
                size = admit(await self.report_cache.current())
            except Problem:
                size = admit(await self.report_cache.fresh())
            volume = Volume(
                device_class.volume_group,
                request.name,
                size,
                pool=device_class.pool.name if device_class.pool else "",
                own_tags=await self.initializer.begin(request.name, request.own_tags),
            )
            try:
                await self.lvm.create(volume, options)
            except BaseException as error:
                self.report_cache.invalidate()
                # lvm has one exit code for everything, so look whether it was the space.
                if isinstance(error, ProgramFailed) and not await self.find(request.name):
                    await self.init_markers.drop(request.name)
                    admit(self.report_cache.report)
                raise
            self.report_cache.add(volume)
            if capacity.layout(options).legs > capacity.layout(options).stripes:
                self.report_cache.invalidate()  # RAID takes more than the volume's size
        return volume
