"""NVIDIA GPUs and their MIG devices, from what NVML reported."""

from collections import Counter

from msgspec.structs import replace

from dra.device import device_name
from gpu import products
from gpu.nvml.report import Board, Report
from gpu.unit import Gpu

DRIVER = "nvidia"


def describe(bare: Gpu, report: Report) -> list[Gpu]:
    """`bare` is what sysfs says about the card."""
    address = bare.topology.pci_address or ""
    board = report.boards.get(address, Board(error="no answer yet"))
    if report.error:
        return [replace(bare, unreachable=report.error)]
    if board.error:
        return [replace(bare, unreachable=f"NVML cannot reach it: {board.error}; see dmesg")]
    whole = replace(
        bare,
        driver_version=report.driver_version or bare.driver_version,
        product_name=board.name,
        model=products.model(board.name),
        uuid=board.uuid,
        memory=board.memory,
        architecture=board.architecture,
        compute_capability="{}.{}".format(*board.capability) if board.capability else None,
        link_domain=_link_domain(address, report),
        nodes=() if board.minor is None else (f"/dev/nvidia{board.minor}",),
        toolkit=True,
        unhealthy=board.recovery and f"its driver asks for recovery by {board.recovery}",
    )
    if board.migs is None:
        return [whole]
    if not board.migs:
        reason = "MIG mode is on and it has no MIG device; make some with nvidia-smi mig"
        return [replace(whole, withheld=reason)]
    # The compute instances of one GPU instance each report all of its memory.
    tenants = Counter(mig.gpu_instance for mig in board.migs if mig.gpu_instance is not None)
    return [
        replace(
            whole,
            name=device_name(mig.uuid.lower()),
            partition=True,
            uuid=mig.uuid,
            parent_uuid=board.uuid,
            profile=(mig.name or "").partition(" MIG ")[2] or None,
            gpu_instance=mig.gpu_instance,
            memory=None if tenants[mig.gpu_instance or 0] > 1 else mig.memory,
            compute_units=mig.multiprocessors,
            link_domain=None,  # MIG devices cannot use NVLink
        )
        for mig in board.migs
    ]


def _link_domain(address: str, report: Report) -> str | None:
    """Named for the lowest address among the GPUs that NVLink joins, directly or not."""
    group, ahead = {address}, [address]
    while ahead:
        new = set(report.boards.get(ahead.pop(), Board()).linked) - group
        group |= new
        ahead += new
    return f"nvlink-{min(group)}" if len(group) > 1 else None
