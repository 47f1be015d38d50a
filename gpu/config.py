"""The `gpus` section of the agent's config."""

from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from dra.base.schema import Criteria, Section
from gpu.unit import Gpu


class Match(Criteria, frozen=True):
    """Globs in any letter case, all of which must fit."""

    vendor: str | None = None
    """Such as `nvidia`, `amd` or `intel`."""
    model: str | None = None
    """The device's `model` attribute, such as `H100`."""
    pci_address: str | None = None
    """Its PCI address. A parent's address fits its partitions."""
    uuid: str | None = None
    """Its UUID. A parent's UUID fits its partitions."""

    def fits(self, gpu: Gpu) -> bool:
        address = gpu.topology.pci_address
        # lspci leaves the domain out, and nvidia-smi writes it with eight digits.
        spellings = [address, address.removeprefix("0000:"), f"0000{address}"] if address else []
        wanted = (
            (self.vendor, [gpu.vendor]),
            (self.model, [gpu.model]),
            (self.pci_address, spellings),
            (self.uuid, [gpu.uuid, gpu.parent_uuid]),
        )
        return all(
            glob is None
            or any(fnmatchcase(value.lower(), glob.lower()) for value in values if value)
            for glob, values in wanted
        )


class Share(Section, frozen=True):
    shares: Annotated[int, Meta(ge=1, le=1000)]
    """How many claims get the same GPU. 1 keeps it whole."""
    match: Match = Match()
    """The GPUs that this rule is for; by default all. Each key is a glob in any letter case, and
    all must fit. A key with no value is refused."""


class Gpus(Section, frozen=True):
    render_drivers: tuple[str, ...] = ()
    """DRM drivers to offer beside those of NVIDIA, AMD and Intel, such as `virtio_gpu`."""
    share: tuple[Share, ...] = ()
    """Rules for GPUs that several claims share, with no isolation. The first that fits wins."""
    withhold: tuple[Match, ...] = ()
    """GPUs not to offer, as matches like that of `share`. It wins over `share`. A withheld GPU that
    a claim holds shows as unhealthy."""
    vfio: bool = False
    """Let a claim have a whole GPU bound to vfio-pci, for a virtual machine, and offer the GPUs
    that are bound to it already. It needs an IOMMU."""
    nvml_library: str | None = None
    """The host's path of `libnvidia-ml.so.1`. By default the usual library folders are searched,
    under the driver root that the GPU Operator reports, `/`, `/run/nvidia/driver`,
    `/home/kubernetes/bin/nvidia` and `/usr/local/glibc`."""
    ignored_xids: frozenset[Annotated[int, Meta(ge=0)]] = frozenset()
    """More of NVIDIA's error codes (XIDs) that leave a GPU healthy."""
    xid_hold_seconds: Annotated[float, Meta(gt=0, le=1e9)] = 600
    """How long a fatal XID keeps a GPU out, at least."""

    def __post_init__(self) -> None:
        if self.nvml_library is not None and not self.nvml_library.startswith("/"):
            raise ValueError("nvml-library must be an absolute path on the host")

    def shares(self, gpu: Gpu) -> int:
        rules = () if gpu.on_vfio else self.share
        return next((rule.shares for rule in rules if rule.match.fits(gpu)), 1)

    def withholds(self, gpu: Gpu) -> bool:
        return any(match.fits(gpu) for match in self.withhold)

    def renders(self, driver: str | None) -> bool:
        """The kernel takes `-` and `_` in a module's name as the same."""
        listed = {name.lower().replace("-", "_") for name in self.render_drivers}
        return driver is not None and driver.lower().replace("-", "_") in listed


class GpuConfig(Section, frozen=True):
    gpus: Gpus = Gpus()
    """GPUs need no config. These keys change what is offered."""
