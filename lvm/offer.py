"""From the config and a report to what the node publishes. No I/O but reading sysfs.

Each `config` here has an entry for each volume group, as `lvm.backend.groups.expand` gives it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from dra.device import Capacity, Device, Inventory, Topology, Withheld, common_topology, device_name
from dra.host.pci import Bus
from dra.host.tree import Tree
from lvm.api import accounting, io_limits, sizes
from lvm.api.io_limits import Limits
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import DEFAULT_CLASS, DEVICE_TYPE
from lvm.api.tags import PERSISTENT
from lvm.backend import capacity
from lvm.backend.report import Report, Volume
from lvm.config import DeviceClass, StorageConfig


def inventory(
    config: StorageConfig,
    report: Report,
    topologies: Mapping[str, Topology],
    *,
    held: Mapping[str, Limits] | None = None,
    error: str = "",
) -> Inventory:
    """`held` has the I/O of claims, by each device in use. `error` says why lvm gave no report."""
    devices, withheld, held = [], [], held or {}
    scratch = _bytes_by_place(volume for volume in report.volumes() if volume.kind == "scratch")
    for device_class in config.device_classes:
        lacking = capacity.absence(device_class, report)
        if lacking and device_name(device_class.name) not in held:
            withheld.append(Withheld(device_class.name, DEVICE_TYPE, error or lacking))
        else:
            topology = topologies.get(device_class.volume_group, Topology())
            devices.append(
                _device(
                    device_class,
                    _free_space(device_class, report, error),
                    scratch[device_class.place],
                    _io_capacities(config, device_class, held),
                    topology,
                )
            )
    if any(volume.dataset for volume in report.volumes()):
        from lvm.datasets import offer  # most nodes never need it

        devices = offer.added_to(devices, config, report, topologies)
    named = {device_class.volume_group for device_class in config.device_classes}
    reason = "no entry of device-classes names this volume group"
    withheld += [
        Withheld(name, DEVICE_TYPE, reason, topologies.get(name, Topology()))
        for name in sorted(report.groups.keys() - named)
    ]
    return Inventory(tuple(devices), tuple(withheld), notes=(error,) if error else ())


def capacity_annotations(
    config: StorageConfig, report: Report, error: str = "", *, cordoned: Collection[str] = ()
) -> dict[str, str]:
    """TopoLVM's: the bytes that a new volume could have, in the roomiest group of its class.

    Where a class has several groups, each has a figure of its own as well.
    """
    largest: dict[str, int] = {}
    for group in config.device_classes:
        if capacity.absence(group, report):
            continue
        first = group.first_group
        available = 0 if group.name in cordoned else _free_space(group, report, error).available
        names = [first.name, DEFAULT_CLASS] if first.default else [first.name]
        if len(config.groups_of(first)) > 1:
            names.append(accounting.capacity_name(first.name, group.name))
        for name in names:
            largest[name] = max(available, largest.get(name, 0))
    return {config.domain.capacity_prefix + name: str(size) for name, size in largest.items()}


def node_account(
    config: StorageConfig,
    report: Report,
    logical_volumes: Sequence[LogicalVolume],
    error: str = "",
    *,
    cordoned: Mapping[str, str] = {},
) -> accounting.Account:
    names = {logical_volume.spec.volume_id for logical_volume in logical_volumes}
    counted = _bytes_by_place(
        volume
        for volume in report.volumes()
        if volume.name in names
        or (volume.own_tags and volume.kind == "padding" and volume.own_tags.owner in names)
        or volume.kind == "scratch"
    )
    classes = {}
    for device_class in config.device_classes:
        if not capacity.absence(device_class, report):
            free_space = _free_space(device_class, report, error)
            size = free_space.including(counted[device_class.place])
            first = device_class.first_group
            classes[device_class.name] = accounting.ClassAccount(
                size,
                free_space.step,
                first.default,
                group_of="" if first is device_class else first.name,
                thin=device_class.pool is not None,
                cordoned=cordoned.get(device_class.name, ""),
            )
    unnamed = [volume for volume in report.volumes() if volume.name not in names]
    orphans = [
        accounting.Orphan(volume.name, volume.group, volume.size, volume.own_tags.owner)
        for volume in unnamed
        if volume.own_tags and volume.kind in (PERSISTENT, "snapshot")
    ]
    snapshots = [
        volume.name for volume in unnamed if volume.is_snapshot and config.class_at(volume.place)
    ]
    copies = [
        accounting.UnnamedCopy(volume.name, volume.size, volume.dataset, volume.seal == "sealed")
        for volume in unnamed
        if volume.dataset
    ]
    return accounting.Account(
        accounting.VERSION,
        classes,
        tuple(orphans[: accounting.MAX_ORPHANS]),
        features=tuple(accounting.FEATURES),
        snapshots=tuple(snapshots[: accounting.MAX_SNAPSHOTS]),
        copies=tuple(copies[: accounting.MAX_ORPHANS]),
    )


def disks(report: Report) -> dict[str, list[str]]:
    """All of a report that `locate` depends on."""
    return {name: [disk.path for disk in group.disks] for name, group in report.groups.items()}


def locate(tree: Tree, report: Report) -> dict[str, Topology]:
    """Each group's place in the machine, as far as its disks agree."""
    if not report.groups:
        return {}
    bus = Bus(tree)
    found = {}
    for group, paths in disks(report).items():
        names = [leaf for path in paths for leaf in _leaves(tree, tree.resolve(path).name)]
        places = [bus.topology(bus.behind(f"/sys/class/block/{name}")) for name in names]
        found[group] = replace(common_topology(places), rail=None)
    return found


def _leaves(tree: Tree, name: str) -> list[str]:
    """The real disks under a device, which may be encrypted, multipath or RAID."""
    below = tree.list(f"/sys/class/block/{name}/slaves")
    return [leaf for lower in below for leaf in _leaves(tree, lower)] or [name]


def _free_space(device_class: DeviceClass, report: Report, error: str) -> capacity.FreeSpace:
    free_space = capacity.free_space(device_class, report)
    return capacity.FreeSpace(free_space.balance, free_space.step, error or free_space.trouble)


def _bytes_by_place(volumes: Iterable[Volume]) -> Counter[str]:
    total: Counter[str] = Counter()
    for volume in volumes:
        total[volume.place] += volume.size
    return total


def _io_capacities(
    config: StorageConfig, device_class: DeviceClass, held: Mapping[str, Limits]
) -> dict[str, Capacity]:
    """Two devices cannot share a capacity, so each leaves out what the other's claims have."""
    others = (
        held.get(device_name(other.name), Limits())
        for other in config.classes_on(device_class.volume_group)
        if other is not device_class
    )
    return io_limits.capacities(config.io_of(device_class.volume_group), io_limits.total(others))


def _device(
    device_class: DeviceClass,
    free_space: capacity.FreeSpace,
    scratch: int,
    io: Mapping[str, Capacity],
    topology: Topology,
) -> Device:
    size = Capacity(
        free_space.including(scratch),
        binary=True,
        default=sizes.round_up(sizes.DEFAULT, free_space.step),
        minimum=sizes.round_up(sizes.MINIMUM["ext4"], free_space.step),
        step=free_space.step,
    )
    return Device(
        name=device_name(device_class.name),
        type=DEVICE_TYPE,
        label=device_class.name,
        attributes={
            "class": device_class.first_group.name,
            "default": device_class.first_group.default,
            "volumeGroup": device_class.volume_group,
            "thin": device_class.pool is not None,
            "stripes": capacity.layout(device_class.options).stripes,
        },
        capacity={"size": size, **io},
        shared=True,
        topology=topology,
        unhealthy=free_space.trouble,
    )
