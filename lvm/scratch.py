"""Scratch volumes: made when a claim is prepared, and removed when it ends."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from dra import cdi
from dra.claim import Claim
from dra.device import Inventory
from dra.errors import Problem
from dra.host import mounts
from dra.host.machine import Host
from dra.ledger import Record
from lvm import filesystems, parameters
from lvm.names import DEVICE_TYPE
from lvm.report import Report, Volume
from lvm.tags import Label
from lvm.volumes import NoSpace, Order, Volumes

_NAME = re.compile(r"scratch-(.+)-\d+")


class Planned(Struct, frozen=True):
    name: str
    request: str
    device_class: str
    size: int
    settings: parameters.Settings


class Plan(Struct, frozen=True):
    """This driver's part of a claim's record."""

    volumes: tuple[Planned, ...]


def plan(claim: Claim, inventory: Inventory) -> Plan:
    volumes = []
    earlier: Counter[str] = Counter()
    for index, allocation in enumerate(claim.allocations):
        device = inventory.find(DEVICE_TYPE, allocation.device)
        if not device:
            raise Problem(
                f"this node no longer offers the device class {allocation.device}; put it back "
                "under device-classes, or delete the pod so that it is scheduled again"
            )
        # Where the cluster cannot share a device, the claim has all of it.
        size = allocation.consumed.get("size", device.capacity["size"].value)
        request = allocation.main_request
        settings = parameters.resolve(claim.configs_for(allocation), request=request, size=size)
        if earlier[request]:
            settings = replace(settings, path=f"{settings.path}-{earlier[request]}")
        earlier[request] += 1
        name = f"scratch-{claim.uid}-{index}"
        volumes.append(Planned(name, request, device.label, size, settings))
    parameters.check_apart(volume.settings for volume in volumes)
    return Plan(tuple(volumes))


def mount_folder(state: Path) -> Path:
    return state / "scratch"


def owners(names: Iterable[str]) -> set[str]:
    """The UIDs of the claims that volumes of these names belong to."""
    return {match[1] for name in names if (match := _NAME.fullmatch(name))}


def volumes_in(report: Report) -> dict[str, list[Volume]]:
    """By claim UID. The tags decide, and not the name."""
    found = defaultdict(list)
    for volume in report.volumes():
        if volume.label and volume.kind == "scratch":
            found[volume.label.owner].append(volume)
    return dict(found)


class Scratch:
    def __init__(self, host: Host, state: Path, volumes: Volumes, specs: cdi.Specs) -> None:
        self._host = host
        self._folder = mount_folder(state)
        self._volumes = volumes
        self._specs = specs

    async def prepare(self, record: Record[Plan]) -> Mapping[str, list[str]]:
        uid = record.claim.uid
        entries, ids = {}, defaultdict(list)
        for index, planned in enumerate(record.state.volumes):
            entries[str(index)] = await self._provide(uid, planned)
            ids[planned.request].append(self._specs.device_id(uid, str(index)))
        await self._specs.write(uid, entries)
        return ids

    async def unprepare(self, uid: str) -> None:
        volumes = volumes_in(await self._volumes.survey.fresh()).get(uid, [])
        for name in self._leftovers():
            if owners([name]) == {uid}:
                await mounts.release(self._host, self._folder / name)
        for volume in volumes:
            await self._volumes.remove(volume)
        for name in self._volumes.drafts.names():
            if owners([name]) == {uid}:
                await self._volumes.drafts.drop(name)

    def traces(self) -> set[str]:
        return set(volumes_in(self._volumes.survey.report)) | owners(self._leftovers())

    def _leftovers(self) -> set[str]:
        return {*self._host.list(self._folder), *self._volumes.drafts.names()}

    async def _provide(self, uid: str, planned: Planned) -> cdi.Edits:
        settings = planned.settings
        label = Label("scratch", uid, settings.content)
        try:
            volume, new = await self._volumes.provide(
                Order(planned.name, label, planned.device_class, planned.size)
            )
        except NoSpace as error:
            raise Problem(
                f"request {planned.request}: {error}. That changed after the pod was scheduled, "
                "as when a PVC or an inline volume takes the space first; make room, or delete "
                "the pod so that it is scheduled again"
            ) from error
        number = await self._volumes.activate(volume)
        if settings.content == "block":
            node = cdi.DeviceNode(
                path=settings.path,
                host_path=str(self._host.resolve(volume.device)),
                type="b",
                major=os.major(number),
                minor=os.minor(number),
                permissions="rw",
                file_mode=settings.mode & 0o777,
                uid=settings.owner,
                gid=settings.group,
            )
            return cdi.Edits(device_nodes=(node,))
        data = await self._mount(volume, number, settings, new=new)
        options = ("bind", "nosuid", "nodev", *{"noexec"}.intersection(settings.mount_options))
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
            draft = point / "data.unfinished"
            draft.mkdir(exist_ok=True)
            os.chown(draft, settings.owner, settings.group)
            draft.chmod(settings.mode)
            draft.rename(point / "data")

        await mounts.make_point(self._host, target)
        if point.stat().st_dev != number:
            if not new and await filesystems.probe(self._host, volume.device) != settings.content:
                raise Problem(
                    f"{volume} no longer holds {settings.content} and may hold data, so it is not "
                    "formatted; repair it with fsck, or delete the pod to start afresh"
                )
            options = (*settings.mount_options, "nosuid", "nodev")
            await mounts.mount(
                self._host, volume.device, target, type=settings.content, options=options
            )
        if not (point / "data").exists():
            await self._host.change("volume-chown", make_data)
        return target / "data"
