"""The LVM tags that mark a volume as Drayard's. They travel with the disk, unlike any file.

A version that adds a tag keeps `format`, if older versions may still mount the volume.
"""

import re
import secrets
from collections.abc import Iterable
from typing import Annotated, Final, Literal

import msgspec
from msgspec.structs import astuple, replace

from lvm.api.logicalvolume import DatasetReference
from lvm.api.sizes import Content

_PREFIX = "drayard.io/"
_FORMAT = "1"

FORMATTING = f"{_PREFIX}formatting=true"
"""On a volume of TopoLVM's, from when it was found to be all zeros until it has a filesystem."""

PERSISTENT: Final = "lasting"
"""The kind of a PVC's volume, as it is written on disks."""

Kind = Literal["scratch", "inline", "lasting", "padding", "snapshot", "dataset"]
Seal = Literal["", "sealed", "retired"]
"""Of a Dataset's copy. A retired one was sealed, and is left only to the claims that have it."""
Encryption = Literal["", "luks2", "ephemeral"]
"""`ephemeral` is plain dm-crypt, with a random key that only the kernel has."""

# The first release knows no `stage`, `encryption` or btrfs, and takes a volume whose tags it cannot
# read for TopoLVM's, which it may format or hand out raw. So `content` has a stand-in for it. It
# never formats such a volume, refuses it as a block device and as a claim's volume, and can still
# count it and remove it.
_STAND_IN: dict[Content, Content] = {"block": "ext4", "ext4": "xfs", "xfs": "ext4", "btrfs": "ext4"}
# It knows no datasets either. It neither hands out a padding volume nor removes one by its own
# name, so a copy is written as the padding of itself.
_DATASET_STAND_IN: Final = "padding"


class VolumeTags(msgspec.Struct, frozen=True):
    """What our tags say about a volume."""

    kind: Kind
    owner: str
    """The claim's UID, the pod's UID, the PVC's `namespace/name`, or the volume that it pads.
    A Dataset's copy has its own name here."""
    content: Content
    birth: str = ""
    """Random, so that a marker about one volume is never taken for another of the same name."""
    stage: Literal["", "unfinished", "finished"] = ""
    """An unfinished volume was never handed out. Empty where only a marker tells."""
    uuid: str = ""
    """That of the filesystem or LUKS header that is made on it, where it was chosen beforehand."""
    encryption: Encryption = ""
    unformatted: bool = False
    """Of a LUKS volume that no pod has had: its key comes only with the first pod."""
    source: str = ""
    """The name of the volume that it is a snapshot, a restore or a clone of."""
    dataset: DatasetReference | None = None
    seal: Seal = ""

    @property
    def requested(self) -> "VolumeTags":
        """Without what was added while the volume was made."""
        return VolumeTags(
            self.kind,
            self.owner,
            self.content,
            encryption=self.encryption,
            source=self.source,
            dataset=self.dataset,
        )

    def for_copy(self, kind: Kind, owner: str, source: str) -> "VolumeTags":
        """Those of a thin snapshot of this volume, whose name is `source`.

        Read them and take the snapshot under the group's lock, or a copy that holds data could
        be marked as unformatted.
        """
        return replace(
            self,
            kind=kind,
            owner=owner,
            source=source,
            birth=secrets.token_hex(8),
            stage="finished",
        )


class _Tags(msgspec.Struct, frozen=True):
    format: Literal["1"]
    kind: Kind
    owner: str
    content: Content
    birth: str = ""
    unfinished: Content | None = None
    finished: Literal["true"] | None = None
    uuid: str = ""
    holds: Content | None = None
    encryption: Encryption = ""
    unformatted: Literal["true"] | None = None
    source: str = ""
    dataset: Annotated[str, msgspec.Meta(pattern=r"^([^/]+/){4}[0-9]{1,18}$")] | None = None
    seal: Seal = ""


def write(own_tags: VolumeTags) -> list[str]:
    values = {
        "format": _FORMAT,
        "kind": _DATASET_STAND_IN if own_tags.dataset else own_tags.kind,
        "owner": own_tags.owner,
        "birth": own_tags.birth,
    }
    values["content"] = own_tags.content
    if own_tags.stage == "unfinished":
        values |= {"content": _STAND_IN[own_tags.content], "unfinished": own_tags.content}
    elif own_tags.encryption or own_tags.content == "btrfs":
        values |= {"content": _STAND_IN[own_tags.content], "holds": own_tags.content}
    optional = {
        "finished": "true" if own_tags.stage == "finished" else "",
        "uuid": own_tags.uuid,
        "encryption": own_tags.encryption,
        "unformatted": "true" if own_tags.unformatted else "",
        "source": own_tags.source,
        "dataset": "/".join(map(str, astuple(own_tags.dataset))) if own_tags.dataset else "",
        "seal": own_tags.seal,
    }
    values |= {key: value for key, value in optional.items() if value}
    return [
        f"{_PREFIX}{key}={re.sub(r'[^-A-Za-z0-9_./]', '_', value)}" for key, value in values.items()
    ]


def read(tags: Iterable[str]) -> VolumeTags | None:
    """None for a volume that is not ours, and for one whose tags this version cannot follow."""
    pairs = [_pair(tag) for tag in _ours(tags)]
    known = [pair for pair in pairs if pair[0] in _Tags.__struct_fields__]
    try:
        found = msgspec.convert(dict(known), _Tags)
    except msgspec.ValidationError:
        return None
    if len(dict(known)) < len(known) or (found.unfinished and found.finished):
        return None
    return VolumeTags(
        "dataset" if found.dataset else found.kind,
        found.owner,
        found.unfinished or found.holds or found.content,
        found.birth,
        "unfinished" if found.unfinished else "finished" if found.finished else "",
        found.uuid,
        found.encryption,
        bool(found.unformatted),
        found.source,
        _dataset(found.dataset) if found.dataset else None,
        found.seal,
    )


def unknown(tags: Iterable[str]) -> tuple[str, ...]:
    """Those under our prefix that a newer version must have written."""
    ours = _ours(tags)
    understood = _Tags.__struct_fields__ if read(ours) else ()
    return tuple(tag for tag in ours if _pair(tag)[0] not in understood)


def _dataset(written: str) -> DatasetReference:
    namespace, name, uid, revision, generation = written.split("/")
    return DatasetReference(namespace, name, uid, revision, int(generation))


def _ours(tags: Iterable[str]) -> list[str]:
    return sorted({tag for tag in tags if tag.startswith(_PREFIX) and tag != FORMATTING})


def _pair(tag: str) -> tuple[str, str]:
    return tag.removeprefix(_PREFIX).partition("=")[::2]
