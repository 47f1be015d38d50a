"""What an agent tells the controller about its node, in one annotation on the Node.

Like a slice, it gives totals that stay the same while volumes come and go. The reader subtracts
the claims and LogicalVolumes that it knows of, so a late annotation counts nothing twice.
"""

from collections.abc import Iterable

import msgspec

from dra.kube.objects import Metadata, Struct
from lvm.api.logicalvolume import DatasetReference

ANNOTATION = "lvm.drayard.io/account"
VERSION = 1
MAX_ORPHANS = 100
MAX_SNAPSHOTS = 1000
FEATURES = {
    "btrfs": "btrfs",
    "copies": "snapshots and clones",
    "datasets": "datasets",
    "encryption": "encryption",
    "io-limits": "I/O limits",
}
"""What the first release's agent cannot do, and how a message names each."""


def group_name(device_class: str, number: int) -> str:
    """What one volume group of a class is called. The first keeps the class's own name."""
    return device_class if number == 1 else f"{device_class}-group{number}"


def capacity_name(device_class: str, group: str) -> str:
    """In one group's capacity annotation. The class's own name has the figure of its roomiest."""
    return f"{device_class}-group1" if group == device_class else group


class ClassAccount(Struct, frozen=True):
    size: int
    """The bytes that claims and LogicalVolumes may have between them."""
    step: int
    """Every volume's size is a multiple of it."""
    default: bool = False
    group_of: str = ""
    """On a further volume group of a class: that class. A controller that does not know this
    field takes the entry for a class of its own, so it counts rightly and uses first groups."""
    thin: bool = False
    cordoned: str = ""
    """Such as `cordoned (disk errors)`. The group then gives no more bytes."""


class Orphan(Struct, frozen=True):
    """A persistent volume or a snapshot of ours that no LogicalVolume names."""

    name: str
    volume_group: str
    size: int
    claim: str = ""
    """The `namespace/name` of the PVC that it was made for."""


class UnnamedCopy(Struct, frozen=True):
    """A Dataset's copy that no LogicalVolume names, as after a rollback."""

    name: str
    size: int
    dataset: DatasetReference
    sealed: bool = False


class Account(Struct, frozen=True):
    version: int
    classes: dict[str, ClassAccount] = {}
    orphans: tuple[Orphan, ...] = ()
    off: str = ""
    """Why this node serves no PVCs."""
    features: tuple[str, ...] = ()
    snapshots: tuple[str, ...] = ()
    """The thin snapshots that no LogicalVolume names, for a VolumeSnapshotContent to find."""
    copies: tuple[UnnamedCopy, ...] = ()

    def class_named(self, name: str) -> str | None:
        """The class that `name` means on this node, where the empty name means the default."""
        if not name:
            defaults = (key for key, entry in self.classes.items() if entry.default)
            return next(map(self.class_of, defaults), None)
        return name if self.groups(name) else None

    def class_of(self, group: str) -> str:
        """The class that has the entry `group`."""
        return entry.group_of if (entry := self.classes.get(group)) and entry.group_of else group

    def cordons(self, groups: Iterable[str]) -> str:
        """`ssd is cordoned (disk errors)`, for each of `groups` that is; else nothing."""
        entries = ((group, self.classes[group]) for group in groups if group in self.classes)
        return ", ".join(
            f"{group} is {entry.cordoned}" for group, entry in entries if entry.cordoned
        )

    def groups(self, device_class: str) -> tuple[str, ...]:
        """The entries in which a new volume of the class may go."""
        device_class = device_class or self.class_named("") or ""
        return tuple(key for key in self.classes if device_class in (key, self.class_of(key)))


def encode(account: Account) -> str:
    return msgspec.json.encode(account).decode()


def read(node: Metadata) -> Account | None:
    """None where the node has no agent with storage, or one that writes another format."""
    try:
        account = msgspec.json.decode(node.annotations.get(ANNOTATION, ""), type=Account)
    except (msgspec.DecodeError, RecursionError):
        return None
    sound = account.version == VERSION and all(
        device_class.step > 0 for device_class in account.classes.values()
    )
    return account if sound else None
