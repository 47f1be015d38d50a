"""The LogicalVolume, by which the controller asks a node's agent for a persistent volume.

It has no finalizer, and deleting it does nothing to the disk: only the intent `Remove` does.
So deleting the chart or the CRD cannot cost data.
docs/design/controllers.md says who owns each field, and lists the states.

During an upgrade and after a rollback, some were written by a newer Drayard. Any such object can
be read, and says so in `unknown`. Its bytes and its LV count as taken, and nothing else is done.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import force_setattr, replace

from dra.base import quantity
from dra.base.errors import Invalid, Problem
from dra.kube.objects import Object, Resource, Struct
from lvm.api.sizes import LUKS_HEADER, Content

Intent = Literal["Create", "Keep", "Remove"]
Phase = Literal["Pending", "Ready", "NoSpace", "Failed", "Lost", "Removed"]
CopyState = Literal["", "Open", "Interrupted", "Sealed", "Retired"]


class ClaimReference(Struct, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class DatasetReference(Struct, frozen=True):
    """The Dataset that a volume is a copy of, and which of its specs."""

    namespace: str
    name: str
    uid: str
    revision: str
    generation: int
    """The Dataset's, when the copy was asked for. Of two sealed copies the later is published."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Spec(Struct, frozen=True):
    node_name: str
    volume_id: str = field(name="volumeID")
    """The LV's name, from which the handle of its PV or its snapshot is made."""
    intent: Intent
    """`Keep` from the moment that it may hold data: a lost volume is never made again, empty."""
    size: str
    device_class: str = ""
    """Empty on a volume that was found and not made; the status names its class."""
    option_class: str = ""
    content: Content | None = None
    """What to make. A volume that was found has none, unless it is a block volume."""
    claim: ClaimReference | None = None
    source: str = ""
    """The name of the thin LV that it is a copy of."""
    encrypted: bool = False
    snapshot: bool = False
    """A snapshot is read-only, and has a VolumeSnapshotContent in place of a PV."""
    dataset: DatasetReference | None = None
    """A Dataset's copy has no PV either."""
    fill_pod: str = ""
    """The UID of the one pod that may write to that copy."""
    filled: bool = False
    """That pod has succeeded, so the copy is to be sealed."""


class Status(Struct, frozen=True):
    phase: Phase = "Pending"
    message: str = ""
    size: str = "0"
    device_class: str = ""
    volume_group: str = ""
    observed_generation: int = 0
    source: str = ""
    """This and `encrypted` are read from the LV's tags, and never copied from the spec."""
    encrypted: bool = False
    copy_state: CopyState = ""
    """Of a Dataset's copy. Only an `Open` one can be filled and sealed."""
    used: str = ""
    """How much that copy holds."""


_Part = TypeVar("_Part", Spec, Status)
_UNREAD_SPEC = Spec(node_name="", volume_id="", intent="Keep", size="0")

if TYPE_CHECKING:
    _Spec = Spec
    _Status = Status
else:  # msgspec hands them over as they were written, and `__post_init__` gives them their types
    _Spec = _Status = Any


class LogicalVolume(Object, frozen=True):
    """Named after its PV or its snapshot. Change it only by a patch, which keeps unknown fields."""

    spec: _Spec
    status: _Status = Status()
    unknown: tuple[str, ...] = ()
    """The fields and values that only a newer Drayard knows, such as `status.phase: Frozen`."""

    def __post_init__(self) -> None:
        spec, in_spec = _read(self.spec, _UNREAD_SPEC, "spec")
        status, in_status = _read(self.status, Status(), "status")
        force_setattr(self, "spec", spec)
        force_setattr(self, "status", status)
        force_setattr(self, "unknown", (*self.unknown, *in_spec, *in_status))

    @property
    def is_newer(self) -> bool:
        """Whether a newer Drayard wrote it. If so, neither change it nor act on its LV."""
        return bool(self.unknown)

    @property
    def why_left_alone(self) -> str:
        return (
            f"LogicalVolume {self.metadata.name} is left alone, because it has "
            f"{', '.join(self.unknown[:5])}, which this version of Drayard does not know; "
            "upgrade to the version that wrote it"
        )

    @property
    def wanted(self) -> int:
        return quantity.parse(self.spec.size)

    @property
    def actual(self) -> int:
        return quantity.parse(self.status.size)

    @property
    def device_class(self) -> str:
        return self.status.device_class or self.spec.device_class

    @property
    def overhead(self) -> int:
        """The bytes of the LV that its pod does not get."""
        return LUKS_HEADER if self.spec.encrypted or self.status.encrypted else 0

    @property
    def usable(self) -> int:
        """The size of its PV, or the least size of a restore."""
        return max(self.actual - self.overhead, 0)

    @property
    def capacity(self) -> str:
        return quantity.canonical(self.usable, binary=True)

    @property
    def is_as_asked(self) -> bool:
        """An older agent drops fields that it does not know, and makes an empty, plain volume."""
        spec, status = self.spec, self.status
        asked = (spec.source, spec.encrypted, bool(spec.dataset))
        return asked == (status.source, status.encrypted, bool(status.copy_state))

    def check_as_asked(self) -> None:
        """Call this before a new volume is given to anybody."""
        if not self.is_as_asked:
            raise Problem(
                f"the agent of node {self.spec.node_name} is too old for snapshots, clones and "
                "encryption, so the plain, empty volume that it made is not used; upgrade it"
            )

    @property
    def phase(self) -> Phase:
        """`Pending` until the agent has answered the spec as it now stands."""
        answered = self.status.observed_generation == self.metadata.generation
        return self.status.phase if answered else "Pending"


def _read(written: object, blank: _Part, path: str) -> tuple[_Part, list[str]]:
    """What can be read of a spec or a status, over `blank`, and what cannot."""
    if isinstance(written, type(blank)):
        return written, []
    if not isinstance(written, dict):
        return blank, [] if written is None else [path]
    unknown = _unknown_keys(written, type(blank), path)
    for key, model in (("claim", ClaimReference), ("dataset", DatasetReference)):
        if isinstance(reference := written.get(key), dict):
            unknown += _unknown_keys(reference, model, f"{path}.{key}")
    with suppress(msgspec.ValidationError, Invalid):
        return _checked(msgspec.convert(written, type(blank))), unknown
    part = blank
    for known in msgspec.structs.fields(blank):
        key = known.encode_name
        if key in written:
            try:
                value = msgspec.convert(written[key], known.type)
                part = _checked(replace(part, **{known.name: value}))
            except (msgspec.ValidationError, Invalid):
                unknown.append(f"{path}.{key}: {str(written[key])[:64]}")
        elif known.required:
            unknown.append(f"no {path}.{key}")
    return part, unknown


def _checked(part: _Part) -> _Part:
    quantity.parse(part.size)
    return part


def _unknown_keys(written: dict[str, Any], model: type[Struct], path: str) -> list[str]:
    return [f"{path}.{key[:64]}" for key in written if key not in model.__struct_encode_fields__]


LOGICAL_VOLUMES = Resource(
    "lvm.drayard.io/v1alpha1", "LogicalVolume", "logicalvolumes", LogicalVolume
)
