"""One look at the node's GPUs: each card goes to the file of its vendor."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dra.device import pci_name
from dra.host import threads
from dra.host.machine import Host
from dra.host.pci import VFIO_DRIVER
from gpu import amd, cards, intel, nvidia, products
from gpu.cards import Card
from gpu.config import Gpus
from gpu.nvml import monitor
from gpu.nvml.report import Report
from gpu.unit import Gpu

_NATIVE_DRIVERS = {
    cards.NVIDIA: nvidia.DRIVER,
    cards.AMD: amd.DRIVER,
    cards.INTEL: " or ".join(intel.DRIVERS),
}


@dataclass(frozen=True)
class SysfsScan:
    """All that sysfs tells. NVIDIA's GPUs still need NVML."""

    gpus: tuple[Gpu, ...]

    def for_nvml(self, config: Gpus) -> tuple[str, ...]:
        """A withheld GPU is left closed, since an open one cannot be reset or partitioned."""
        return tuple(
            gpu.topology.pci_address
            for gpu in self.gpus
            if _needs_nvml(gpu) and gpu.topology.pci_address and not config.withholds(gpu)
        )

    def completed(self, report: Report | None) -> list[Gpu]:
        return [
            unit
            for gpu in self.gpus
            for unit in (nvidia.describe(gpu, report) if report and _needs_nvml(gpu) else [gpu])
        ]


def scan_sysfs(host: Host, config: Gpus) -> SysfsScan:
    """It blocks, for as long as a sick driver takes to answer."""
    found = cards.find(host)
    gpus = amd.describe(host, found) + [gpu for card in found for gpu in _other(host, config, card)]
    by_address = {card.address: card for card in found if card.address}
    checked = (
        _checked(host, gpu, by_address.get(gpu.topology.pci_address or ""), found) for gpu in gpus
    )
    ordered = sorted(checked, key=lambda gpu: gpu.name)
    if config.vfio:
        from gpu import vfio

        ordered = [vfio.described(host, gpu) for gpu in ordered]
    return SysfsScan(tuple(ordered))


async def once(host: Host, config: Gpus) -> list[Gpu]:
    sysfs = await threads.call(lambda: scan_sysfs(host, config))
    addresses = () if host.recorded else sysfs.for_nvml(config)
    report = await monitor.once(host, config.nvml_library, addresses) if addresses else None
    return sysfs.completed(report)


def _needs_nvml(gpu: Gpu) -> bool:
    return gpu.kernel_driver == nvidia.DRIVER and not (gpu.withheld or gpu.unreachable)


def _other(host: Host, config: Gpus, card: Card) -> list[Gpu]:
    """Nothing for AMD's, which KFD describes, and for a display that cannot render."""
    driver, native = card.driver or "", _NATIVE_DRIVERS.get(card.vendor or 0)
    if driver.startswith(amd.DRIVER) or card.folder.name.startswith(amd.DRIVER):
        return []
    if driver in intel.DRIVERS:
        return [intel.describe(host, card)]
    if not native and not card.renders and driver != VFIO_DRIVER:
        return []
    gpu = cards.describe(host, card)
    product = products.product_name(host, gpu.pci_id)
    gpu = replace(gpu, product_name=product, model=products.model(product))
    if gpu.on_vfio:
        reason = f"{driver} keeps it for virtual machines; set gpus.vfio to offer it to them"
        return [gpu if config.vfio else replace(gpu, withheld=reason)]
    if driver == nvidia.DRIVER or config.renders(driver or card.folder.name):
        return [gpu]
    if native and not driver:
        return [replace(gpu, unreachable=f"no driver is bound to it; load {native}")]
    if driver == "pci-stub":
        return [replace(gpu, withheld=f"{driver} keeps it for virtual machines")]
    name = driver or card.folder.name
    cure = f"add {name} to gpus.render-drivers" + (f", or load {native}" if native else "")
    return [replace(gpu, withheld=f"its driver is {name}; to offer it, {cure}")]


def _checked(host: Host, gpu: Gpu, card: Card | None, found: Sequence[Card]) -> Gpu:
    if card is None or gpu.withheld or gpu.unreachable:
        return gpu
    if card.address and any(other.parent == card.address for other in found):
        return replace(gpu, withheld="it is split into virtual functions")
    if card.parent:
        gpu = replace(gpu, partition=True, card=pci_name(card.parent))
    if host.recorded:
        return gpu  # recordings leave out much, and that is no fault of the GPU
    if cards.fell_off_bus(host, card):
        return replace(gpu, unreachable="it has fallen off the PCI bus; see dmesg")
    needs_drm = gpu.kernel_driver not in (nvidia.DRIVER, VFIO_DRIVER)
    if needs_drm and not any("renderD" in node for node in gpu.nodes):
        return replace(gpu, unreachable="its driver has made no render node; see dmesg")
    return gpu
