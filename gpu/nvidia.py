"""NVIDIA GPUs and their MIG devices, from what NVML reported."""

import re
from collections import Counter

from msgspec.structs import replace

from dra.base.errors import Problem
from dra.device import device_name
from dra.host.tree import Tree
from gpu import products
from gpu.nvml.report import Board, Report
from gpu.unit import Gpu

DRIVER = "nvidia"
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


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
            compute_instance=mig.compute_instance,
            memory=None if tenants[mig.gpu_instance or 0] > 1 else mig.memory,
            compute_units=mig.multiprocessors,
            link_domain=None,  # MIG devices cannot use NVLink
        )
        for mig in board.migs
    ]


def own_nodes(tree: Tree, gpu: Gpu) -> list[str]:
    """Those that lead to this GPU and no other. A MIG device has one for each of its instances."""
    if not gpu.nodes:
        raise Problem(f"{gpu}: NVML does not tell its device node; upgrade the NVIDIA driver")
    if not gpu.partition:
        return list(gpu.nodes)
    instance = f"gpu{gpu.nodes[0].removeprefix('/dev/nvidia')}/gi{gpu.gpu_instance}"
    minors = dict(re.findall(r"(?m)^(\S+)/access (\d+)$", tree.read(_MIG_MINORS) or ""))
    names = (instance, f"{instance}/ci{gpu.compute_instance}")
    for name in names:
        if name not in minors:
            raise Problem(f"{gpu}: {_MIG_MINORS} lacks {name}; make the MIG device again")
    return [*gpu.nodes, *(f"/dev/nvidia-caps/nvidia-cap{minors[name]}" for name in names)]


def keeps_its_node(tree: Tree, gpu: Gpu) -> bool:
    """What the kernel module says, for a whole GPU that NVML cannot be asked about."""
    nodes = nodes_at(tree, gpu.topology.pci_address or "")
    return bool(nodes) and nodes == gpu.nodes and not gpu.partition


def nodes_at(tree: Tree, address: str) -> tuple[str, ...]:
    facts = tree.read(f"/proc/driver/nvidia/gpus/{address}/information") or ""
    minors = re.findall(r"(?m)^Device Minor:\s*(\d+)", facts)
    return tuple(f"/dev/nvidia{minor}" for minor in minors)


def _link_domain(address: str, report: Report) -> str | None:
    """Named for the lowest address among the GPUs that NVLink joins, directly or not."""
    group, ahead = {address}, [address]
    while ahead:
        new = set(report.boards.get(ahead.pop(), Board()).linked) - group
        group |= new
        ahead += new
    return f"nvlink-{min(group)}" if len(group) > 1 else None
