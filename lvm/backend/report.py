"""One `lvm fullreport`, as frozen values."""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dra.base.errors import Problem
from lvm.api import tags
from lvm.api.logicalvolume import DatasetReference

OWN_POOL = "lvm.drayard.io/thin-pool=1"
"""The tag of a thin pool that the agent made, and so may grow."""


class Disk(Struct, frozen=True):
    path: str
    free: int
    """Zero where lvm may not allocate."""


class Volume(Struct, frozen=True):
    group: str
    name: str
    size: int
    attributes: str = "-wi-a-----"
    """The ten letters of `lv_attr`, which lvs(8) explains."""
    pool: str = ""
    origin: str = ""
    own_tags: tags.VolumeTags | None = None
    data_percent: float = 0
    metadata_percent: float = 0
    unknown_tags: tuple[str, ...] = ()
    """A newer version's. With any it is never changed; with no `own_tags`, never used."""
    formatting: bool = False
    """Whether it has the tag `tags.FORMATTING`."""
    own_pool: bool = False
    metadata_size: int = 0

    def __str__(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def device(self) -> str:
        return f"/dev/{self}"

    @property
    def place(self) -> str:
        """Equal to the `place` of the device class that it draws on."""
        return f"{self.group}/{self.pool}" if self.pool else self.group

    @property
    def kind(self) -> tags.Kind | None:
        return self.own_tags.kind if self.own_tags else None

    @property
    def encryption(self) -> tags.Encryption:
        return self.own_tags.encryption if self.own_tags else ""

    @property
    def dataset(self) -> DatasetReference | None:
        return self.own_tags.dataset if self.own_tags else None

    @property
    def seal(self) -> tags.Seal:
        return self.own_tags.seal if self.own_tags else ""

    @property
    def is_copy(self) -> bool:
        """lvm forgets the origin once that is removed, and TopoLVM's copies have no tags."""
        return bool(self.origin or (self.own_tags and self.own_tags.source))

    @property
    def unfinished(self) -> bool:
        return bool(self.own_tags and self.own_tags.stage == "unfinished")

    @property
    def why_left_alone(self) -> str:
        return (
            f"{self} is left alone, because this version of Drayard does not understand its tags "
            f"{', '.join(self.unknown_tags)[:400]}; upgrade to the version that wrote them"
        )

    def check_understood(self) -> None:
        """Call this before any change to the volume."""
        if self.unknown_tags:
            raise Problem(self.why_left_alone)

    @property
    def is_pool(self) -> bool:
        return self.attributes[0] == "t"

    @property
    def read_only(self) -> bool:
        return self.attributes[1] == "r"

    @property
    def active(self) -> bool:
        return self.attributes[4] == "a"

    @property
    def suspended(self) -> bool:
        return self.attributes[4] == "s"

    @property
    def is_snapshot(self) -> bool:
        """Whether a VolumeSnapshotContent may name it. TopoLVM's have no tags."""
        if self.own_tags or self.unknown_tags:
            return self.kind == "snapshot"
        return bool(self.pool and (self.read_only or self.origin))

    @property
    def is_luks(self) -> bool:
        return bool(self.own_tags and self.own_tags.encryption == "luks2")

    @property
    def dies_with_origin(self) -> bool:
        return self.attributes[0] in "sS"

    @property
    def zeroes(self) -> bool:
        """Of a thin pool: whether it clears a chunk before a volume gets it."""
        return self.attributes[7] == "z"

    @property
    def needs_refresh(self) -> bool:
        """Of a RAID volume: whether the kernel has given up a leg whose disk is there."""
        return self.attributes[8] == "r"

    @property
    def health_problem(self) -> str:
        return _HEALTH_PROBLEMS.get(self.attributes[8], "")


_HEALTH_PROBLEMS = {
    "p": "has lost a disk",
    "r": "has had a write error on one of its RAID legs",
    "F": "has failed",
    "D": "is out of data space",
    "M": "has read-only metadata",
}


class Group(Struct, frozen=True):
    name: str
    size: int
    extent: int
    disks: tuple[Disk, ...] = ()
    volumes: Mapping[str, Volume] = {}
    missing_disks: int = 0
    returned_disks: tuple[str, ...] = ()
    """Those of the missing disks that are back, and that lvm does not use until it is told to."""
    writable: bool = True
    unplaced: int = 0
    """Bytes of thick volumes made since the report, which `disks` still shows as free."""
    tags: frozenset[str] = frozenset()


class Report(Struct, frozen=True):
    groups: Mapping[str, Group] = {}

    def volumes(self) -> Iterator[Volume]:
        for group in self.groups.values():
            yield from group.volumes.values()

    def named(self, name: str) -> list[Volume]:
        return [group.volumes[name] for group in self.groups.values() if name in group.volumes]

    def health_problem(self, volume: Volume) -> str:
        """What is wrong with the volume or its thin pool, if anything."""
        if volume.needs_refresh:
            return (
                f"{volume} {volume.health_problem}; once its disks work, run "
                f"`lvchange --refresh {volume}`, which keeps the data"
            )
        for candidate in (volume, self.groups[volume.group].volumes.get(volume.pool)):
            if candidate and candidate.health_problem:
                return f"{candidate} {candidate.health_problem}"
        return ""

    def with_volume(self, volume: Volume) -> "Report":
        """As lvm would report it once `volume` is made or has new tags, without asking."""
        group = self.groups.get(volume.group)
        if not group:
            return self
        if known := group.volumes.get(volume.name):
            volume = replace(known, own_tags=volume.own_tags, formatting=volume.formatting)
        group = replace(
            group,
            volumes={**group.volumes, volume.name: volume},
            unplaced=group.unplaced + (0 if volume.pool or known else volume.size),
        )
        return Report({**self.groups, group.name: group})


class _GroupRow(Struct):
    vg_name: str
    vg_attr: str
    vg_size: int
    vg_extent_size: int
    vg_missing_pv_count: int
    vg_tags: str = ""


class _DiskRow(Struct):
    pv_name: str
    pv_attr: str
    pv_free: int


class _VolumeRow(Struct):
    lv_name: str
    lv_attr: str
    lv_size: int
    lv_tags: str
    pool_lv: str
    origin: str
    data_percent: str
    metadata_percent: str
    lv_metadata_size: str = ""


class _Section(Struct):
    vg: list[msgspec.Raw] = []
    pv: list[msgspec.Raw] = []
    lv: list[msgspec.Raw] = []


class _Output(Struct):
    report: list[_Section]


FIELDS = {
    "vg": _GroupRow.__struct_fields__,
    "pv": _DiskRow.__struct_fields__,
    "lv": _VolumeRow.__struct_fields__,
    # Not wanted, but a full report has them, and each needs a field.
    "pvseg": ("pvseg_start",),
    "seg": ("seg_start",),
}


def parse(output: bytes) -> Report:
    try:
        # Some versions print notices on standard output, before the report.
        text = output[max(output.find(b"{"), 0) :].decode(errors="replace")
        sections = msgspec.json.decode(text, type=_Output).report
        # Disks that are in no group come in a section of their own.
        groups = [group for section in sections if section.vg and (group := _group(section)).name]
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Problem(f"cannot read lvm's report: {error}") from error
    by_name: dict[str, Group] = {}
    for group in groups:
        # lvm refuses a name that two groups have.
        by_name[group.name] = replace(group, writable=False) if group.name in by_name else group
    return Report(by_name)


def _group(section: _Section) -> Group:
    row = msgspec.json.decode(section.vg[0], type=_GroupRow, strict=False)
    disks = [msgspec.json.decode(raw, type=_DiskRow, strict=False) for raw in section.pv]
    volumes = [msgspec.json.decode(raw, type=_VolumeRow, strict=False) for raw in section.lv]
    if row.vg_name and row.vg_extent_size <= 0:
        raise ValueError(f"{row.vg_name} has no extent size")
    return Group(
        name=row.vg_name,
        size=row.vg_size,
        extent=row.vg_extent_size,
        disks=tuple(Disk(disk.pv_name, disk.pv_free * (disk.pv_attr[:1] == "a")) for disk in disks),
        volumes={
            volume.lv_name: _volume(row.vg_name, volume)
            for volume in volumes
            if not volume.lv_name.startswith("[")
        },
        missing_disks=row.vg_missing_pv_count,
        returned_disks=tuple(
            disk.pv_name for disk in disks if disk.pv_attr[2:3] == "m" and disk.pv_name[:1] == "/"
        ),
        writable=row.vg_attr[:1] == "w" and row.vg_attr[2:3] != "x",
        tags=frozenset(row.vg_tags.split(",")) - {""},
    )


def _volume(group: str, row: _VolumeRow) -> Volume:
    attributes = row.lv_attr.ljust(10, "-")
    written = row.lv_tags.split(",")
    return Volume(
        group=group,
        name=row.lv_name,
        size=row.lv_size,
        attributes=attributes,
        pool=row.pool_lv if attributes[6] == "t" else "",  # a cached volume has a pool too
        origin=row.origin,
        own_tags=tags.read(written),
        unknown_tags=tags.unknown(written),
        formatting=tags.FORMATTING in written,
        own_pool=OWN_POOL in written,
        metadata_size=int(row.lv_metadata_size or 0),
        data_percent=float(row.data_percent or 0),
        metadata_percent=float(row.metadata_percent or 0),
    )
