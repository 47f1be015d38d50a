"""What the ledger keeps of a claim's GPUs."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dra.claim import Allocation
from dra.ledger import Record
from gpu.offer import SHARED, Decision, Offer
from gpu.unit import Gpu


class Plan(Struct, frozen=True, omit_defaults=True):
    offers: tuple[Offer, ...]
    """One for each allocation, as it was then: a GPU that is lost can still be published."""
    former: tuple[Gpu, ...] = ()
    """Its GPUs before they were renumbered. A container keeps its nodes until it restarts."""
    boot: str = ""
    """The boot in which its containers got their nodes."""

    @property
    def through_vfio(self) -> list[str]:
        """The PCI addresses of the GPUs that the claim has bound to vfio-pci."""
        return [offer.gpu.topology.pci_address or "" for offer in self.offers if offer.vfio]

    def is_of(self, boot: str) -> bool:
        return self.boot in ("", boot)


def follow(previous: Plan | None, offers: Sequence[Offer], boot: str) -> Plan:
    """The plan for `offers`, which remembers the nodes that the previous one gave out."""
    given = _given(previous) if previous and previous.is_of(boot) else []
    current = {(offer.gpu.name, offer.gpu.nodes) for offer in offers}
    former = {(gpu.name, gpu.nodes): gpu for gpu in given if gpu.nodes}
    return Plan(
        tuple(offers), tuple(gpu for key, gpu in former.items() if key not in current), boot
    )


def rebuilt(allocation: Allocation, decision: Decision) -> Offer:
    """In the form in which the claim has it, whatever the config or the GPU is like by now."""
    name = allocation.device
    offer = next((offer for offer in decision.offers if offer.gpu.name == name), None)
    if offer is None:
        reason = "it is withheld or gone, and the record of what it was is lost"
        card, partition = re.sub(r"-p\d+$", "", name), allocation.type == "partition"
        unknown = Gpu(name, card, "unknown", partition=partition or card != name)
        offer = Offer(replace(unknown, unhealthy=reason, unreachable=reason))
    shares = max(offer.shares, 2) if allocation.type == SHARED else 1
    # Nobody knows which ids the kubelet was given, and a copy serves either way.
    return Offer(replace(offer.gpu, copied=offer.gpu.toolkit), shares)


def held_by(records: Iterable[Record[Plan]]) -> list[Offer]:
    return [
        offer
        for record in records
        for allocation, offer in zip(record.claim.allocations, record.state.offers, strict=True)
        if not allocation.admin_access
    ]


def in_containers(records: Iterable[Record[Plan]], boot: str) -> list[tuple[str, Gpu]]:
    """Each claim's name, with its GPUs in every form in which a container may have them."""
    return [
        (str(record.claim), gpu)
        for record in records
        if record.state.is_of(boot) and held_by([record])
        for gpu in _given(record.state)
    ]


def _given(plan: Plan) -> list[Gpu]:
    return [*plan.former, *(offer.gpu for offer in plan.offers)]
