"""The LogicalVolume, by which the controller asks a node's agent for a lasting volume.

It has no finalizer, and deleting it does nothing to the disk: only the intent `Remove` does.
So deleting the chart or the CRD cannot cost data.
"""

from typing import Literal

from msgspec import field

from dra import quantity
from dra.kube.objects import Object, Resource, Struct
from lvm.sizes import Content

Intent = Literal["Create", "Keep", "Remove"]
Phase = Literal["Pending", "Ready", "NoSpace", "Failed", "Lost", "Removed"]


class ClaimReference(Struct, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Spec(Struct, frozen=True):
    node_name: str
    volume_id: str = field(name="volumeID")
    """The LV's name, and the PV's volume handle."""
    intent: Intent
    """`Keep` from the moment that it may hold data: a lost volume is never made again, empty."""
    size: str
    device_class: str = ""
    """Empty on a volume that was found and not made; the status names its class."""
    option_class: str = ""
    content: Content | None = None
    """What to make. A volume that was found has none, unless it is a block volume."""
    claim: ClaimReference | None = None


class Status(Struct, frozen=True):
    phase: Phase = "Pending"
    message: str = ""
    size: str = "0"
    device_class: str = ""
    volume_group: str = ""
    observed_generation: int = 0


class LogicalVolume(Object, frozen=True):
    """Named after its PersistentVolume."""

    spec: Spec
    status: Status = Status()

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
    def phase(self) -> Phase:
        """`Pending` until the agent has answered the spec as it now stands."""
        answered = self.status.observed_generation == self.metadata.generation
        return self.status.phase if answered else "Pending"


LOGICAL_VOLUMES = Resource(
    "lvm.drayard.io/v1alpha1", "LogicalVolume", "logicalvolumes", LogicalVolume
)
