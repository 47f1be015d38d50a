"""The storage keys of the agent's config. A TopoLVM `lvmd.yaml` is valid as it stands."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from dra.base.errors import Invalid
from dra.base.quantity import Quantity
from dra.base.schema import Section, check_alternatives, suggest
from lvm.api.io_limits import IOPS, MINIMUM, THROUGHPUT, BytesPerSecond, Limits
from lvm.api.names import DEFAULT_CLASS, Domain
from lvm.api.sizes import GIB
from lvm.disk_rule import DiskRule

_CLASS_NAME = re.compile(r"([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]")
_LONGEST_WITH_DISKS = 54
_LAYOUT = re.compile(r"--stripes|--mirrors|-[im]|(--type=)?(raid|mirror|striped)")
LVM_NAME = re.compile(r"[A-Za-z0-9+_][-A-Za-z0-9+_.]{0,126}")
"""A group's or a volume's name that can be taken for neither an option nor a path."""


class ThinPool(Section, frozen=True):
    name: str
    """A thin pool of the group. With `disks`, it is made if it is not there."""
    overprovision_ratio: float
    """1 or more: the volumes' sizes may add up to this many times the pool's."""

    def __post_init__(self) -> None:
        _check_lvm_name("name", self.name)
        if not (math.isfinite(self.overprovision_ratio) and self.overprovision_ratio >= 1):
            raise ValueError("overprovision-ratio must be 1.0 or more")


class DeviceClass(Section, frozen=True):
    alternatives: ClassVar = [["volume-group", "disks"]]

    name: str
    """Up to 63 letters, digits, `-`, `_` and `.`."""
    volume_group: str = ""
    """A volume group. A node that lacks it runs without the class, unless `disks` makes it; then
    it is by default `drayard-NAME`. A group has one thick class at most, and a thin pool has one
    class."""
    default: bool = False
    """This class serves the PVCs and inline volumes that name no class. One class at most."""
    spare_gb: Annotated[int, Meta(ge=0)] | None = None
    """GiB of the group that are never handed out; **by default 10**. Thick classes only."""
    stripe: Annotated[int, Meta(ge=0, le=128)] | None = None
    """lvcreate's `--stripes`. Thick classes only."""
    stripe_size: str | int = ""
    """lvcreate's `--stripesize`, such as `64k`. Thick classes only."""
    lvcreate_options: tuple[str, ...] | None = None
    """More arguments for lvcreate, such as `[--type=raid1]`."""
    type: Literal["", "thick", "thin"] = "thick"
    """Whether volumes come straight from the group, or from a thin pool in it."""
    thin_pool: ThinPool | None = None
    """The pool, for `type: thin`."""
    disks: DiskRule | None = None
    """Make the class's volume groups from blank disks."""
    throughput: BytesPerSecond | None = None
    """The bytes a second that each group can move, such as `3Gi`. Claims ask for a part.
    The classes of one group share it."""
    iops: Quantity | None = None
    """The operations a second that each group can do, such as `400k`. Claims ask for a part."""

    def __post_init__(self) -> None:
        if not _CLASS_NAME.fullmatch(self.name) or self.name == DEFAULT_CLASS:
            raise ValueError(
                f"{self.name[:80]!r} cannot name a class; use up to 63 letters, digits, '-', '_' "
                f"and '.', with a letter or digit at each end, other than {DEFAULT_CLASS}"
            )
        check_alternatives(self)
        if not self.volume_group:
            force_setattr(self, "volume_group", f"drayard-{self.name}")
        _check_lvm_name("volume-group", self.volume_group)
        if self.disks and max(len(self.name), len(self.volume_group)) > _LONGEST_WITH_DISKS:
            raise ValueError(
                f"with disks, name and volume-group may have {_LONGEST_WITH_DISKS} characters at "
                "most, since the names of further groups are made from them"
            )
        for key, amount in ((THROUGHPUT, self.throughput), (IOPS, self.iops)):
            if amount is not None and amount < MINIMUM[key]:
                raise ValueError(
                    f"{key} must be {MINIMUM[key]:,} or more; leave it out to offer none"
                )
        if not re.fullmatch(r"([0-9]+[kmgtpebs]?)?", str(self.stripe_size), re.IGNORECASE):
            raise ValueError("stripe-size must be a number and perhaps a unit, such as 64k")
        if self.type == "thin" and not self.thin_pool:
            raise ValueError("type: thin needs thin-pool, with its name and overprovision-ratio")
        if self.disks:
            self._check_before_disks_are_taken()

    def _check_before_disks_are_taken(self) -> None:
        """TopoLVM lets these slips pass, but here they would shape disks for good."""
        if self.thin_pool and not self.pool:
            raise ValueError("thin-pool needs type: thin; add that, or drop thin-pool")
        if self.pool and (self.stripe or any(map(_LAYOUT.match, self.lvcreate_options or ()))):
            raise ValueError(
                "the thin pool that disks makes has no stripes and no RAID; drop stripe and such "
                "lvcreate-options, or make the group and the pool by hand"
            )

    @property
    def first_group(self) -> "DeviceClass":
        """The class as the config has it."""
        return self

    @property
    def pool(self) -> ThinPool | None:
        """As in TopoLVM, `thin-pool` counts only with `type: thin`."""
        return self.thin_pool if self.type == "thin" else None

    @property
    def place(self) -> str:
        return f"{self.volume_group}/{self.pool.name}" if self.pool else self.volume_group

    @property
    def spare(self) -> int:
        return (10 if self.spare_gb is None else self.spare_gb) * GIB

    @property
    def options(self) -> tuple[str, ...]:
        """For lvcreate. A thin volume has its pool's stripes."""
        striping: tuple[str, ...] = ()
        if self.stripe and not self.pool:
            striping = ("--stripes", str(self.stripe))
            if self.stripe_size:
                striping += ("--stripesize", str(self.stripe_size))
        return (*striping, *(self.lvcreate_options or ()))


class FurtherGroup(DeviceClass, frozen=True, kw_only=True):
    """A class's second or later volume group, which `lvm.backend.groups` finds by its tags."""

    first: DeviceClass

    def __post_init__(self) -> None:
        """The first group's keys were checked."""

    @property
    def first_group(self) -> DeviceClass:
        return self.first


class OptionClass(Section, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    """What a StorageClass gives as `topolvm.io/lvcreate-option-class`."""
    options: tuple[str, ...] = ()
    """Arguments for lvcreate, in place of the device class's options and stripes."""


class StorageConfig(Section, frozen=True):
    device_classes: tuple[DeviceClass, ...] = ()
    """The volume groups and thin pools to offer. A group that no class names is never touched."""
    lvcreate_option_classes: tuple[OptionClass, ...] = ()
    """Named sets of lvcreate's arguments, from which a StorageClass can choose."""
    lvm_command_prefix: tuple[str, ...] = ()
    """The command that stands for lvm on the host; by default `[lvm]`."""
    socket_name: str = ""
    """Where TopoLVM's lvmd listens. There is no such daemon here, so it is ignored."""
    topolvm_domain: Literal["topolvm.io", "topolvm.cybozu.com"] = "topolvm.io"
    """The domain of TopoLVM's names: the CSI driver, and its parameters, labels and annotations."""

    def __post_init__(self) -> None:
        classes = [entry for entry in self.device_classes if entry is entry.first_group]
        _check_unique("device-classes", "the name", (device_class.name for device_class in classes))
        _check_unique(
            "device-classes", "the group or pool", (device_class.place for device_class in classes)
        )
        names = (option_class.name for option_class in self.lvcreate_option_classes)
        _check_unique("lvcreate-option-classes", "the name", names)
        if (
            len(defaults := [device_class.name for device_class in classes if device_class.default])
            > 1
        ):
            raise ValueError(f"device-classes: {' and '.join(defaults)} are each default; keep one")
        for one, other in itertools.combinations(classes, 2):
            _check_same_io(one, other)
        with_disks = [device_class for device_class in classes if device_class.disks]
        groups = (device_class.volume_group for device_class in with_disks)
        _check_unique("device-classes", "disks for the volume group", groups)
        for first, other in itertools.product(with_disks, classes):
            if re.fullmatch(rf"{re.escape(first.name)}-group[0-9]+", other.name):
                raise ValueError(
                    f"device-classes: {other.name} is what a further group of {first.name} would "
                    "be called; choose another name"
                )
            further = rf"{re.escape(first.volume_group)}-group[0-9]+"
            if other.disks and re.fullmatch(further, other.volume_group):
                raise ValueError(
                    f"device-classes: {other.volume_group} is what a further group of {first.name} "
                    f"would be called; give {other.name} another volume-group"
                )

    @property
    def domain(self) -> Domain:
        return Domain(self.topolvm_domain)

    @property
    def has_disk_rules(self) -> bool:
        return any(device_class.disks for device_class in self.device_classes)

    def device_class(self, name: str) -> DeviceClass:
        """The empty name means the default class."""
        for device_class in self.device_classes:
            if device_class.name == name or (device_class.default and not name):
                return device_class
        if not name:
            raise Invalid("no device class is the default; name one, or give one `default: true`")
        known = (device_class.name for device_class in self.device_classes)
        raise Invalid(f"there is no device class {name[:80]!r}; {suggest(name, known)}")

    def groups_of(self, device_class: DeviceClass) -> list[DeviceClass]:
        """It and its further groups, once `lvm.backend.groups.expand` has added those."""
        return [
            entry for entry in self.device_classes if device_class in (entry, entry.first_group)
        ]

    def classes_on(self, volume_group: str) -> list[DeviceClass]:
        return [entry for entry in self.device_classes if entry.volume_group == volume_group]

    def io_of(self, volume_group: str) -> Limits:
        """What the group can do, whichever of its classes says so."""
        classes = self.classes_on(volume_group)
        return Limits(
            throughput=max((int(entry.throughput or 0) for entry in classes), default=0),
            iops=max((int(entry.iops or 0) for entry in classes), default=0),
        )

    def class_at(self, place: str) -> DeviceClass | None:
        return next(
            (device_class for device_class in self.device_classes if device_class.place == place),
            None,
        )

    def options(self, device_class: DeviceClass, option_class: str) -> tuple[str, ...]:
        """As in TopoLVM, an option class replaces the device class's options and stripes."""
        if not option_class:
            return device_class.options
        known = {
            option_class.name: option_class.options for option_class in self.lvcreate_option_classes
        }
        if option_class not in known:
            raise Invalid(
                f"there is no lvcreate option class {option_class[:80]!r}; "
                + suggest(option_class, known)
            )
        return known[option_class]


def _check_lvm_name(key: str, name: str) -> None:
    if not LVM_NAME.fullmatch(name):
        raise ValueError(
            f"{key}: {name[:80]!r} is not a valid LVM name; write it as `vgs` or `lvs` does"
        )


def _check_same_io(one: DeviceClass, other: DeviceClass) -> None:
    pairs = {THROUGHPUT: (one.throughput, other.throughput), IOPS: (one.iops, other.iops)}
    for key, (mine, theirs) in pairs.items():
        if one.volume_group == other.volume_group and mine and theirs and mine != theirs:
            raise ValueError(
                f"device-classes: {one.name} and {other.name} share the volume group "
                f"{one.volume_group}, and differ in its {key}; give it once"
            )


def _check_unique(key: str, what: str, values: Iterable[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{key}: {count} entries have {what} {value!r}; keep one")
