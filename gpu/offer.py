"""Which devices are offered, given the GPUs, the config and what claims hold?"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dra.base.errors import RECREATE
from dra.device import Capacity, Device, Inventory, Value, Version, Withheld
from dra.features import Features
from gpu import amd
from gpu.config import Gpus
from gpu.unit import Gpu

SHARED = "shared-gpu"
_WITHHELD = "gpus.withhold names it"
# NVIDIA's domain also has the NICs of its network operator.
_PLUGINS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/", "intel": "gpu.intel.com/"}


class Offer(Struct, frozen=True):
    """A GPU in the form in which it is handed out."""

    gpu: Gpu
    shares: int = 1
    vfio: bool = False
    """Its claim has it bound to vfio-pci."""

    def through_vfio(self) -> "Offer":
        """Its own driver's nodes are gone then, and their numbers free for another GPU."""
        return Offer(
            replace(self.gpu, nodes=(), toolkit=False, copied=False, unready=""), vfio=True
        )

    @property
    def type(self) -> str:
        return SHARED if self.shares > 1 else "partition" if self.gpu.partition else "gpu"


class Decision(Struct, frozen=True):
    offers: tuple[Offer, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    held: frozenset[str] = frozenset()

    def find(self, type: str, name: str) -> Offer | None:
        return next(
            (offer for offer in self.offers if (offer.type, offer.gpu.name) == (type, name)), None
        )

    @property
    def inventory(self) -> Inventory:
        """An unready GPU stays in `offers`, so that prepare looks at its files afresh."""
        unready = [
            offer for offer in self.offers if offer.gpu.unready and offer.gpu.name not in self.held
        ]
        return Inventory(
            tuple(_device(offer) for offer in self.offers if offer not in unready),
            (*self.withheld, *(_withheld(offer.gpu, offer.gpu.unready) for offer in unready)),
        )


def sharing_refusal(features: Features) -> str:
    if features.version < (1, 35):
        version = "{}.{}".format(*features.version)
        return (
            f"sharing a GPU needs Kubernetes 1.35 or newer, because the scheduler of {version} "
            "miscounts shares or crashes on them; it is offered whole"
        )
    if not features.sharing:
        return "sharing a GPU needs the feature gate DRAConsumableCapacity; it is offered whole"
    return ""


def decide(
    gpus: Iterable[Gpu],
    config: Gpus,
    features: Features,
    *,
    held: Sequence[Offer] = (),
    before: Sequence[Offer] = (),
    in_containers: Sequence[tuple[str, Gpu]] = (),
) -> Decision:
    """`held` is what claims have, and `before` what was last offered.

    Either stays, as unhealthy, when its GPU fails. While a claim holds a GPU in one form it is
    offered in no other, because the scheduler counts each type apart. `in_containers` are claims'
    GPUs as their containers got them.
    """
    found = {
        gpu.name: replace(gpu, withheld=_WITHHELD) if config.withholds(gpu) else gpu for gpu in gpus
    }
    holders = {offer.gpu.name: offer for offer in held}
    usable = {name: gpu for name, gpu in found.items() if not (gpu.withheld or gpu.unreachable)}
    accounted = {gpu.card for gpu in found.values() if gpu.withheld or not gpu.unreachable}
    lost = [
        offer
        for offer in before
        if offer.gpu.card not in accounted and not config.withholds(offer.gpu)
    ]
    offers = {
        offer.gpu.name: replace(offer, gpu=_missing(offer.gpu, found))
        for offer in (*held, *lost)
        if offer.gpu.name not in usable
    }
    blocked = {offer.gpu.card for offer in offers.values()}
    withheld = [
        _withheld(gpu, gpu.withheld or gpu.unreachable)
        for name, gpu in found.items()
        if name not in usable and name not in blocked
    ]
    stale = [
        (claim, old)
        for claim, old in in_containers
        if old.name not in usable or usable[old.name].nodes != old.nodes
    ]
    for name, gpu in usable.items():
        if name not in holders and _overlaps(gpu, holders.values(), usable):
            withheld.append(_withheld(gpu, "a claim holds this GPU as it was partitioned before"))
            continue
        stale_claim = next((claim for claim, old in stale if _leads_to(old, gpu)), None)
        if stale_claim and name not in holders:
            reason = (
                f"it has the device nodes that claim {stale_claim} got for another GPU; "
                f"wait for that claim to end, or {RECREATE}"
            )
            withheld.append(_withheld(gpu, reason))
            continue
        shares, refusal = _shares(gpu, config, features, holders.get(name))
        offers[name] = Offer(gpu, shares)
        if refusal:
            withheld.append(replace(_withheld(gpu, refusal), type=SHARED))
    return Decision(
        tuple(offers[name] for name in sorted(offers)), tuple(withheld), frozenset(holders)
    )


def _shares(gpu: Gpu, config: Gpus, features: Features, holder: Offer | None) -> tuple[int, str]:
    """How many claims it takes, and why not as many as the config says."""
    wanted = config.shares(gpu)
    refusal = sharing_refusal(features) if wanted > 1 else ""
    shares = 1 if refusal else wanted
    if holder and (holder.shares > 1) != (shares > 1):
        waiting = "a claim holds it whole; it is shared once that claim ends"
        return holder.shares, waiting if shares > 1 else ""
    return shares, refusal


def _overlaps(gpu: Gpu, held: Iterable[Offer], usable: dict[str, Gpu]) -> bool:
    """Whether a claim has the whole of which this is a part, or a part of this whole."""
    return any(
        offer.gpu.card == gpu.card
        and offer.gpu.name not in usable
        and offer.gpu.partition != gpu.partition
        for offer in held
    )


def _leads_to(old: Gpu, gpu: Gpu) -> bool:
    """Whether a container that got the nodes of `old` can now open `gpu` with them."""
    if old.name == gpu.name or not (set(old.nodes) & set(gpu.nodes)) - {amd.KFD}:
        return False
    if old.toolkit and old.partition and gpu.partition:
        return (old.gpu_instance, old.compute_instance) == (gpu.gpu_instance, gpu.compute_instance)
    return True


def _missing(gpu: Gpu, found: dict[str, Gpu]) -> Gpu:
    remains = found.get(gpu.name) or next(
        (other for other in found.values() if other.card == gpu.card), None
    )
    gpu = replace(gpu, unready="")
    alike = remains and _identity(remains) == _identity(gpu)
    if remains and alike and remains.nodes and not remains.unreachable:
        # Only no longer offered, so the pod that holds it keeps its nodes.
        return replace(gpu, unhealthy=remains.withheld, nodes=remains.nodes)
    reason = "it is gone from the node, or from its driver; see dmesg"
    if remains:
        reason = remains.withheld or remains.unreachable or "its GPU has been partitioned again"
    return replace(gpu, unhealthy=reason, unreachable=reason)


def _identity(gpu: Gpu) -> object:
    """A withheld NVIDIA GPU is not opened, and then its nodes are not those that a claim needs."""
    return gpu.name, gpu.kernel_driver, gpu.toolkit


def _withheld(gpu: Gpu, reason: str) -> Withheld:
    return Withheld(gpu.label, Offer(gpu).type, reason, gpu.topology)


def _device(offer: Offer) -> Device:
    gpu, shared = offer.gpu, offer.shares > 1
    attributes: dict[str, Value] = {
        "vendor": gpu.vendor,
        "model": gpu.model,
        "productName": gpu.product_name,
        "uuid": gpu.uuid,
        "architecture": gpu.architecture,
        "driverVersion": Version(gpu.driver_version) if gpu.driver_version else None,
        "cudaComputeCapability": gpu.compute_capability and Version(gpu.compute_capability),
        "computeUnits": gpu.compute_units,
        "linkDomain": gpu.link_domain,
        "profile": gpu.profile,
        "parentUUID": gpu.parent_uuid,
        "pciID": gpu.pci_id,
        "kernelDriver": gpu.kernel_driver,
        "vfio": gpu.vfio and gpu.is_function and not shared,
        "iommuGroup": gpu.iommu_group,
    }
    capacity = {}
    if shared:
        # As a capacity, memory would look like something that a share reserves.
        capacity["shares"] = Capacity(offer.shares, default=1)
        attributes["memoryMiB"] = gpu.memory and gpu.memory >> 20
    elif gpu.memory:
        capacity["memory"] = Capacity(gpu.memory, binary=True)
    ids = (gpu.uuid, gpu.parent_uuid, gpu.topology.pci_address, _PLUGINS.get(gpu.vendor))
    return Device(
        name=gpu.name,
        type=offer.type,
        label=gpu.label,
        attributes={name: value for name, value in attributes.items() if value is not None},
        capacity=capacity,
        shared=shared,
        topology=gpu.topology,
        unhealthy=gpu.unhealthy or gpu.unready,
        aliases=frozenset(filter(None, ids)),
    )
