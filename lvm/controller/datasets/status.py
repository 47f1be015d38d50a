"""A Dataset's status, from that of its nodes. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from dra.kube.events import now
from dra.kube.objects import Condition
from lvm.api.dataset import MAX_NODES, Dataset, NodeStatus, Status


class Refusal(NamedTuple):
    """Why no fill of a Dataset may begin."""

    reason: str
    message: str


def summary(dataset: Dataset, nodes: Sequence[NodeStatus], refusal: Refusal | None) -> Status:
    desired = [node for node in nodes if node.phase != "Skipped"]
    behind = [node for node in desired if node.phase != "Ready"]
    reason, message = _verdict(dataset, desired, behind, refusal)
    state, before = str(reason == "Ready"), dataset.status.ready
    since = before.last_transition_time if before and before.status == state else now()
    listed = sorted(nodes, key=lambda node: node.phase == "Skipped")[:MAX_NODES]
    return Status(
        observed_generation=dataset.metadata.generation,
        revision=dataset.spec.revision,
        desired_nodes=len(desired),
        ready_nodes=len(desired) - len(behind),
        nodes=tuple(listed),
        conditions=(Condition("Ready", state, reason, message, since),),
    )


def _verdict(
    dataset: Dataset,
    desired: Sequence[NodeStatus],
    behind: Sequence[NodeStatus],
    refusal: Refusal | None,
) -> tuple[str, str]:
    count = f"{len(desired) - len(behind)} of {len(desired)} nodes have it"
    if desired and not behind:
        return "Ready", count
    if refusal:
        return refusal
    if not desired:
        return "NoNodes", (
            f"no node that spec.nodeSelector selects has {class_in_words(dataset)}; "
            "see `drayard get devices`"
        )
    worst = max(behind, key=lambda node: (node.phase == "Failed", node.failures))
    message = f"{count}; node {worst.name}: {worst.message}"
    if worst.phase == "Failed":
        return "FillFailed", message
    if worst.failed_pod:
        return "FillFailed", f"{message}, after pod {worst.failed_pod} failed"
    return "Filling", message


def class_in_words(dataset: Dataset) -> str:
    name = dataset.spec.device_class
    return f"the device class {name}" if name else "a default device class"
