"""GPUs that go to virtual machines: which may, and how one stays on offer while it is away."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from dra import device_info, passthrough
from dra.base.errors import Invalid
from dra.base.tasks import Changes, Latest
from dra.cdi import Edits
from dra.claim import Allocation, Claim
from dra.driver import Context
from dra.host import pci, vfio
from dra.host.machine import Host
from dra.host.pci import VFIO_DRIVER
from dra.host.tree import Tree
from dra.ledger import Record
from gpu import DRIVER, nvidia
from gpu.config import Gpus
from gpu.offer import Offer
from gpu.plan import Plan
from gpu.unit import Gpu

RETURN_SECONDS = 20.0
_MODESET = "/sys/module/nvidia_drm/parameters/modeset"


class Loans:
    def __init__(
        self, context: Context, found: Latest[list[Gpu]], closed: Latest[frozenset[str]]
    ) -> None:
        """`found` and `closed` are the watch's."""
        self._host = context.host
        self._found = found
        self._closed = closed
        self.passthrough = passthrough.Passthrough(context.host, context.folders, DRIVER)

    async def lend(self, record: Record[Plan]) -> None:
        if self.passthrough.is_bound(record.claim.uid):
            return
        addresses = record.state.through_vfio
        self._closed.set(self._closed.value.union(addresses))
        wanted = {address: nvidia.nodes_at(self._host, address) for address in addresses}
        await self.passthrough.reserve(record.claim, wanted)
        await self.passthrough.bind(record.claim.uid)

    async def take_back(self, uid: str, record: Record[Plan] | None) -> None:
        note = self.passthrough.notes.get(uid)
        await self.passthrough.unbind(uid)
        addresses = {
            *(record.state.through_vfio if record else ()),
            *(note.addresses if note else ()),
        }
        self._closed.set(self._closed.value - addresses)
        await self._until_found(addresses)
        await self.passthrough.forget(uid)

    def with_faults(self, gpus: Iterable[Gpu]) -> list[Gpu]:
        """A GPU is unhealthy once somebody has taken a function of its card from vfio-pci."""
        faults = {
            address: f"{passthrough.stray_fault(self._host, taken)}; delete its pod"
            for uid, note in self.passthrough.notes.items()
            for taken in self.passthrough.taken_from(uid)
            for address in note.addresses
            if _slot(address) == _slot(taken)
        }
        return [replace(gpu, unhealthy=faults.get(_address(gpu), gpu.unhealthy)) for gpu in gpus]

    async def _until_found(self, addresses: set[str]) -> None:
        """Until its driver answers, the GPU would be published as lost, and refused to a claim."""
        functions = (pci.function_at(self._host, address) for address in addresses)
        gpus = (function for function in functions if function.is_accelerator)
        awaited = {gpu.address for gpu in gpus if gpu.driver not in (None, VFIO_DRIVER)}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RETURN_SECONDS):
                async for _ in Changes(self._found):
                    back = (gpu for gpu in await self._found.get() if not gpu.on_vfio)
                    if awaited <= {gpu.topology.pci_address for gpu in back if not gpu.unreachable}:
                        return


def described(tree: Tree, gpu: Gpu) -> Gpu:
    if not gpu.is_function:
        return replace(gpu, vfio=False)
    group = vfio.group_of(tree, _address(gpu))
    if gpu.on_vfio and group.unsafe:
        return replace(gpu, withheld=f"it is bound to {VFIO_DRIVER}, but {group.unsafe}")
    shared = group.number if group.others else None
    return replace(gpu, vfio=not obstacle(tree, gpu), iommu_group=shared)


def obstacle(tree: Tree, gpu: Gpu, held: Sequence[str] = ()) -> str:
    if not gpu.is_function:
        return "it is no PCI function of its own; claim a whole GPU"
    if gpu.kernel_driver == nvidia.DRIVER and tree.read(_MODESET) == "Y":
        return "the module nvidia_drm keeps it open; load that with modeset=0"
    if tree.read_int(f"{pci.DEVICES}/{_address(gpu)}/sriov_numvfs"):
        return "it has virtual functions, which would end with its driver; claim one of those"
    return vfio.group_of(tree, _address(gpu)).obstacle(held)


def check(
    tree: Tree, config: Gpus, claim: Claim, offers: Sequence[tuple[Allocation, Offer]]
) -> None:
    """Refuse a claim that cannot have these through vfio."""
    held = vfio.with_companions(tree, [_address(offer.gpu) for _, offer in offers])
    for allocation, offer in offers:
        if not config.vfio:
            reason = "the agent's config does not allow it; an operator can set gpus.vfio"
        elif allocation.admin_access:
            reason = "admin access takes no GPU from its driver; drop adminAccess"
        elif offer.shares > 1:
            reason = "it is shared; claim from the class vfio-gpu.drayard.io"
        else:
            reason = obstacle(tree, offer.gpu, held)
        if reason:
            raise Invalid(f"claim {claim}: {offer.gpu} cannot be bound to {VFIO_DRIVER}: {reason}")


def with_lent(tree: Tree, gpus: Iterable[Gpu], held: Iterable[Offer]) -> list[Gpu]:
    """vfio-pci tells nothing of a GPU, so while it is on the bus it is what it was before."""
    lent = (offer.gpu for offer in held if offer.vfio)
    present = {_address(gpu): gpu for gpu in lent if _is_present(tree, gpu)}
    return [*(gpu for gpu in gpus if _address(gpu) not in present), *present.values()]


def edits(host: Host, cdi_folder: Path, request: str, gpus: Sequence[Gpu]) -> Edits:
    resource, addresses = device_info.resource_for(DRIVER, request), list(map(_address, gpus))
    nodes = (node for address in addresses for node in passthrough.device_nodes(host, address))
    details = {address: device_info.details(host, address) for address in addresses}
    return Edits(
        env=device_info.variables(resource, details),
        device_nodes=tuple(dict.fromkeys(nodes)),
        mounts=tuple(
            passthrough.info_mount(cdi_folder, resource, address) for address in addresses
        ),
    )


def _is_present(tree: Tree, gpu: Gpu) -> bool:
    """After a reboot, its address may be another device's, such as a disk's."""
    found = pci.function_at(tree, _address(gpu))
    return gpu.pci_id == f"{found.vendor or 0:04x}:{found.device or 0:04x}"


def _slot(address: str) -> str:
    return address.rpartition(".")[0]


def _address(gpu: Gpu) -> str:
    return gpu.topology.pci_address or ""
