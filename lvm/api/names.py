"""The names under which storage appears in the API: Drayard's own, and those of TopoLVM."""

from dataclasses import dataclass

DEVICE_TYPE = "volume-group"
DATASET_TYPE = "dataset"
FILL_ATTRIBUTE = "lvm.drayard.io/fill"
"""Of a fill pod's inline volume: the copy of a Dataset that it stands for."""
DEFAULT_CLASS = "00default"
"""Stands for the default device class in an annotation's key, which cannot be empty."""


@dataclass(frozen=True)
class Domain:
    """TopoLVM derives all its names from one domain, which is also the CSI driver's name."""

    name: str = "topolvm.io"

    @property
    def capacity_prefix(self) -> str:
        return f"capacity.{self.name}/"

    @property
    def capacity_resource(self) -> str:
        return f"{self.name}/capacity"

    @property
    def topology_key(self) -> str:
        return f"topology.{self.name}/node"

    @property
    def class_key(self) -> str:
        return f"{self.name}/device-class"

    @property
    def option_class_key(self) -> str:
        return f"{self.name}/lvcreate-option-class"

    @property
    def size_key(self) -> str:
        return f"{self.name}/size"


DOMAINS = {name: Domain(name) for name in ("topolvm.io", "topolvm.cybozu.com")}
"""Those that the CSI driver may have, for a reader that lacks the agents' config."""
