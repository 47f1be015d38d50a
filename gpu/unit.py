"""One GPU as a user counts them: a whole card, or a partition of one."""

from msgspec import Struct

from dra.device import Topology, pci_name
from dra.host.pci import VFIO_DRIVER


class Gpu(Struct, frozen=True, omit_defaults=True):
    """What is not known is None. The ledger stores this, so add fields only with a default."""

    name: str
    card: str
    """The name of the whole GPU, which its partitions have in common."""
    vendor: str
    topology: Topology = Topology()
    pci_id: str | None = None
    kernel_driver: str | None = None
    driver_version: str | None = None
    model: str | None = None
    product_name: str | None = None
    architecture: str | None = None
    uuid: str | None = None
    serial_number: str | None = None
    memory: int | None = None
    compute_units: int | None = None
    compute_capability: str | None = None
    link_domain: str | None = None

    partition: bool = False
    parent_uuid: str | None = None
    profile: str | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None

    nodes: tuple[str, ...] = ()
    """The device nodes that a container needs."""
    toolkit: bool = False
    """NVIDIA's toolkit supplies the nodes and the libraries; `nodes` only checks its spec."""
    copied: bool = False
    """The toolkit has no id for it, so the claim's own spec holds a copy of what it needs."""
    vfio: bool | None = None
    """Whether a claim for it alone can have it bound to vfio-pci; None where none may."""
    iommu_group: int | None = None
    """Where it shares that with another device, which a claim for vfio must hold too."""

    unhealthy: str = ""
    """Why it must not be used now, although it still answers."""
    unreachable: str = ""
    """Why its driver does not tell what it is."""
    unready: str = ""
    """Why no container could start with it: a file is missing, or the vendor's spec is stale."""
    withheld: str = ""
    """Why it is not offered, although nothing is wrong with it."""

    @property
    def on_vfio(self) -> bool:
        return self.kernel_driver == VFIO_DRIVER

    @property
    def is_function(self) -> bool:
        """Whether it is all of one PCI function, as a MIG device or an AMD partition is not."""
        return self.name == pci_name(self.topology.pci_address or "")

    @property
    def label(self) -> str:
        kind = self.model or self.product_name or self.pci_id or self.kernel_driver
        return " ".join(filter(None, (self.vendor, kind, self.profile)))

    @property
    def partition_number(self) -> int | None:
        """What its vendor's tools call a partition: NVIDIA's GPU instance, or AMD's number."""
        _, mark, number = self.name.rpartition("-p")
        return int(number) if mark and number.isdecimal() else self.gpu_instance

    @property
    def identity(self) -> dict[str, str | int]:
        """By what a program in the pod, or an exporter, knows it."""
        known = {
            "uuid": self.uuid,
            "parentUUID": self.parent_uuid,
            "gpuInstance": self.partition_number,
        }
        return {key: value for key, value in known.items() if value is not None}

    def __str__(self) -> str:
        return f"{self.name} ({self.label})"
