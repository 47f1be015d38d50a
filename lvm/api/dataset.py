"""The Dataset: read-only data that a pod fills once on each chosen node."""

import hashlib
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from dra.base import quantity
from dra.kube.objects import Object, Resource, Struct
from dra.kube.resources import Condition
from lvm import DRIVER
from lvm.api import names, sizes

DEVICE_TYPE = names.DATASET_TYPE
DEVICE_CLASS = "dataset.drayard.io"
MAX_NODES = 1000

FILL_PATH = "/data"
"""Where each container of the fill pod finds the copy."""
LABEL = "lvm.drayard.io/dataset"
"""On a fill pod: the name of its Dataset."""

NodePhase = Literal["Waiting", "Filling", "Sealing", "Ready", "Failed", "Skipped"]


class Spec(Struct, frozen=True):
    size: str | int
    fill: dict[str, Any]
    """A pod's spec, which passes through unchanged."""
    device_class: str = ""
    node_selector: dict[str, str] = {}

    @property
    def bytes(self) -> int:
        """Of one copy, before it is rounded up to the volume group's extents."""
        return max(quantity.parse(str(self.size)), sizes.MINIMUM["ext4"])

    @property
    def revision(self) -> str:
        """The same for two specs that give the same copy. It is stored, so keep its recipe."""
        recipe = msgspec.json.encode([self.device_class, self.bytes, self.fill], order="sorted")
        return hashlib.sha256(recipe).hexdigest()[:10]

    def selects(self, labels: Mapping[str, str]) -> bool:
        """A node with these labels gets a copy, if it has the device class."""
        selectors = (self.node_selector, self.fill.get("nodeSelector", {}))
        return all(labels.get(key) == value for part in selectors for key, value in part.items())


class NodeStatus(Struct, frozen=True):
    name: str
    phase: NodePhase
    """Of the copy of the present spec. `Skipped` is a node that lacks the device class."""
    message: str = ""
    pod: str = ""
    """The fill pod that is at work or, in the phase `Failed`, the one that failed."""
    used: str = ""
    """How much that copy holds so far."""
    volume: str = ""
    """That copy's LogicalVolume."""
    published: str = ""
    """The revision that a new pod gets there. It is an earlier one until the phase is `Ready`."""
    failures: int = 0
    failed_pod: str = ""
    """The last one that failed. It is kept for its log until a fill succeeds."""
    retry_at: str = ""


class Status(Struct, frozen=True):
    observed_generation: int = 0
    revision: str = ""
    desired_nodes: int = 0
    ready_nodes: int = 0
    nodes: tuple[NodeStatus, ...] = ()
    conditions: tuple[Condition, ...] = ()

    @property
    def ready(self) -> Condition | None:
        return next((entry for entry in self.conditions if entry.type == "Ready"), None)


class Dataset(Object, frozen=True):
    spec: Spec
    status: Status = Status()


DATASETS = Resource("lvm.drayard.io/v1alpha1", "Dataset", "datasets", Dataset)


def device_name(namespace: str, name: str) -> str:
    """The same on each node and for each revision. No other namespace can contrive it."""
    digest = hashlib.sha256(f"{namespace}/{name}".encode()).hexdigest()[:24]
    return f"{name[:38].replace('.', '-')}-{digest}"


def selector(namespace: str, name: str) -> str:
    """The CEL by which a request of `DEVICE_CLASS` names a Dataset.

    `namespace` is a reserved word of CEL, so it is written as an index.
    """
    attributes = f'device.attributes["{DRIVER}"]'
    return f'{attributes}.name == "{name}" && {attributes}["namespace"] == "{namespace}"'
