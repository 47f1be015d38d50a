"""How much could really be created in a device class. No I/O."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dra.base.errors import Problem
from lvm.api import sizes
from lvm.backend.report import Group, Report
from lvm.config import DeviceClass, ThinPool

# A full pool stalls every volume in it, and full metadata needs an offline repair.
DATA_LIMIT_PERCENT = 95
METADATA_LIMIT_PERCENT = 90


class NoSpace(Problem):
    """Sure, and nothing was made: another node may be tried."""


@dataclass(frozen=True)
class Layout:
    """A volume lies on `legs` disks at once, and `stripes` of them hold distinct data."""

    stripes: int = 1
    legs: int = 1


@dataclass(frozen=True)
class FreeSpace:
    balance: int = 0
    """Negative where the spare, or the overprovisioning, is overdrawn."""
    step: int = 1
    trouble: str = ""

    @property
    def available(self) -> int:
        return self.including(0)

    def including(self, held: int) -> int:
        """What there would be room for if volumes of `held` bytes were gone."""
        return 0 if self.trouble else max(self.balance + held, 0) // self.step * self.step


def layout(options: Sequence[str]) -> Layout:
    """What lvcreate makes of these options."""
    line = " " + " ".join(options)

    def number(*flags: str) -> int | None:
        found = re.findall(rf" (?:{'|'.join(flags)})[ =]?([0-9]{{1,3}})\b", line)
        return int(found[-1]) if found else None

    stripes, mirrors = number("--stripes", "-i"), number("--mirrors", "-m")
    kind = "".join(re.findall(r" --type[ =](raid10|raid[01456]|mirror)", line)[-1:])
    stripes = stripes or {"raid0": 2, "raid4": 2, "raid5": 2, "raid6": 3, "raid10": 2}.get(kind, 1)
    if mirrors is None:
        mirrors = int(kind in ("raid1", "raid10", "mirror"))
    parity = {"raid4": 1, "raid5": 1, "raid6": 2}.get(kind, 0)
    return Layout(stripes, stripes * (mirrors + 1) + parity)


def absence(device_class: DeviceClass, report: Report) -> str:
    """What this node lacks for the class, if anything."""
    group = report.groups.get(device_class.volume_group)
    if not group:
        return f"there is no volume group {device_class.volume_group} on this node"
    if device_class.pool:
        pool = group.volumes.get(device_class.pool.name)
        if not pool or not pool.is_pool:
            return f"there is no thin pool {device_class.place} on this node"
    return ""


def free_space(
    device_class: DeviceClass, report: Report, options: Sequence[str] | None = None
) -> FreeSpace:
    if lacking := absence(device_class, report):
        return FreeSpace(trouble=lacking)
    group = report.groups[device_class.volume_group]
    if device_class.pool:
        found = _thin(device_class.pool, group)
    else:
        shape = layout(device_class.options if options is None else options)
        found = _thick(group, shape, device_class.spare)
    return FreeSpace(found.balance, found.step, trouble_of(group) or found.trouble)


def roomiest(groups: Sequence[DeviceClass], report: Report) -> DeviceClass:
    return max(groups, key=lambda group: free_space(group, report).available)


def admit(
    device_class: DeviceClass,
    report: Report,
    size: int,
    *,
    block: bool,
    options: Sequence[str] | None = None,
) -> int:
    """`size` as lvm will round it, if the class can give that much."""
    space = free_space(device_class, report, options)
    if space.trouble:
        raise NoSpace(f"device class {device_class.name} cannot provide a volume: {space.trouble}")
    size = sizes.round_up(size, space.step)
    if size > space.available:
        raise NoSpace(
            f"device class {device_class.name} has {sizes.spell(space.available)} left "
            f"on this node, and {sizes.spell(size, up=True)} is needed"
        )
    group = report.groups[device_class.volume_group]
    if block and device_class.pool and not group.volumes[device_class.pool.name].zeroes:
        raise Problem(
            f"thin pool {device_class.place} does not zero new chunks, so a block volume would "
            f"show old data; run `lvchange --zero y {device_class.place}`"
        )
    return size


def trouble_of(group: Group) -> str:
    if disks := " ".join(group.returned_disks):
        return (
            f"volume group {group.name} still counts {disks} as missing, although it is back; "
            f"run `vgextend --restoremissing {group.name} {disks}`, which keeps the data"
        )
    if group.missing_disks:
        return (
            f"volume group {group.name} is missing {group.missing_disks} of its disks; "
            f"bring them back, then run `vgextend --restoremissing {group.name} DISK` if lvm still "
            "counts one as missing"
        )
    if not group.writable:
        return (
            f"volume group {group.name} is read-only or exported, or two groups have its name; "
            "see `vgs` on the node"
        )
    return ""


def _thick(group: Group, shape: Layout, spare: int) -> FreeSpace:
    step = group.extent * shape.stripes
    if len(group.disks) < shape.legs:
        trouble = f"its layout needs {shape.legs} disks, and {group.name} has {len(group.disks)}"
        return FreeSpace(step=step, trouble=trouble)
    extents = _longest_leg([disk.free // group.extent for disk in group.disks], shape.legs)
    if shape.legs > shape.stripes:
        extents -= 1  # each leg of a RAID volume has an extent of metadata
    return FreeSpace(extents * step - group.unplaced - spare * shape.stripes // shape.legs, step)


def _longest_leg(free: list[int], legs: int) -> int:
    """As lvm allocates: each segment goes on the emptiest disks, until one of them is full."""
    length = 0
    while (free := sorted(free, reverse=True))[legs - 1]:
        segment = free[legs - 1]
        length += segment
        free[:legs] = (extents - segment for extents in free[:legs])
    return length


def _thin(config: ThinPool, group: Group) -> FreeSpace:
    pool = group.volumes[config.name]
    promised = sum(volume.size for volume in group.volumes.values() if volume.pool == pool.name)
    trouble = ""
    if pool.health_problem:
        trouble = f"thin pool {pool} {pool.health_problem}; see `lvs {pool}`"
    elif pool.data_percent >= DATA_LIMIT_PERCENT:
        trouble = f"thin pool {pool} is nearly full; grow it with `lvextend {pool}`"
    elif pool.metadata_percent >= METADATA_LIMIT_PERCENT:
        trouble = (
            f"the metadata of thin pool {pool} is nearly full; "
            f"grow it with `lvextend --poolmetadatasize +1G {pool}`"
        )
    limit = math.floor(config.overprovision_ratio * pool.size)
    return FreeSpace(limit - promised, group.extent, trouble)
