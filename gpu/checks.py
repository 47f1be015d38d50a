"""What `drayard doctor` says about a node's GPUs."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from dra.base.errors import Problem
from dra.driver import Finding, Folders
from dra.host.machine import Host
from gpu import access, xids
from gpu.config import Gpus
from gpu.offer import Offer
from gpu.unit import Gpu


def findings(host: Host, config: Gpus, folders: Folders, gpus: Sequence[Gpu]) -> list[Finding]:
    """One for each GPU that a claim could not use now, and one for the rest."""
    if not gpus:
        return [Finding("GPUs", "skipped", "this node has none")]
    faults = xids.load(host, folders)
    wanted = [
        xids.with_faults(gpu, faults) for gpu in gpus if not (gpu.withheld or config.withholds(gpu))
    ]
    wanted = access.Access(host, folders.cdi).checked(wanted)
    troubles = {gpu.name: _trouble(host, folders, gpu) for gpu in wanted}
    ready = Counter(gpu.label for gpu in wanted if not troubles[gpu.name])
    found = [finding for finding in troubles.values() if finding]
    if ready:
        summary = ", ".join(f"{count} x {label}" for label, count in sorted(ready.items()))
        found.insert(0, Finding("GPUs", "ok", summary))
    if config.vfio:
        from dra import passthrough
        from gpu import vfio

        whole = (gpu for gpu in wanted if gpu.is_function)
        obstacles = {gpu.name: vfio.obstacle(host, gpu) for gpu in whole}
        found += passthrough.findings(host, "GPUs", obstacles)
    return found or [Finding("GPUs", "skipped", "all are withheld; `drayard inspect` says why")]


def _trouble(host: Host, folders: Folders, gpu: Gpu) -> Finding | None:
    if reason := gpu.unreachable or gpu.unhealthy:
        detail, _, cure = reason.partition("; ")
        # An idle integrated GPU with no driver is common, and harms nothing.
        return Finding(
            "GPU health",
            "failed" if gpu.kernel_driver else "warning",
            f"{gpu}: {detail}",
            cure or "drain and reset it",
        )
    try:
        access.verify(host, folders.cdi, [gpu])
    except Problem as error:
        detail, _, cure = str(error).rpartition("; ")
        return Finding("GPU files", "failed", detail, cure)
    return None


def given_twice(holdings: Sequence[tuple[str, Offer]]) -> list[str]:
    """Claims that hold one GPU in two forms, which the scheduler counts apart."""
    return [
        f"{offer.gpu.card}: claim {claim} holds it as a {offer.type}, "
        f"and claim {other_claim} as a {other.type}"
        for (claim, offer), (other_claim, other) in combinations(holdings, 2)
        if (offer.gpu.name == other.gpu.name and offer.type != other.type)
        or (offer.gpu.card == other.gpu.card and offer.gpu.partition != other.gpu.partition)
    ]
