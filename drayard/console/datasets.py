"""Each Dataset, and how far it is on each node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from drayard.console.filters import Filter
from drayard.console.survey import NODE_IS_CLOSED, Survey
from drayard.scheduling import agents
from drayard.scheduling.devices import Device
from lvm import DRIVER
from lvm.api.dataset import DEVICE_TYPE, Dataset, NodeStatus, device_name

_MOST_COPIES = 12
_LAST = {"Filling": 1, "Sealing": 1, "Waiting": 2, "Ready": 3, "Skipped": 4}
"""Any other state of a copy is a trouble, and is listed first."""

State = Literal["ready", "filling", "failed", "unready", "deleting"]


class Copy(Struct, frozen=True):
    node: str
    state: str
    detail: str


class DatasetCard(Struct, frozen=True):
    name: str
    state: State
    message: str
    """What no copy says."""
    size: str
    device_class: str
    ready_nodes: int
    """Where a new pod would get it."""
    desired_nodes: int
    copies: list[Copy]
    """The few that most need a look."""
    copy_count: int
    pods: list[str]


def cards(survey: Survey, wanted: Filter) -> Iterator[DatasetCard]:
    devices: dict[str, list[Device]] = defaultdict(list)
    for node in survey.cluster.node_names if survey.cluster.datasets else ():
        for device in survey.devices_on(node):
            if device.type == DEVICE_TYPE:
                devices[device.name].append(device)
    for key, dataset in sorted(survey.cluster.datasets.items()):
        own = devices[device_name(dataset.metadata.namespace, dataset.metadata.name)]
        pods = sorted({pod for device in own for holder in device.holders for pod in holder.pods})
        nodes = (node.name for node in dataset.status.nodes)
        if wanted.finds([key, dataset.spec.device_class, *pods, *nodes]):
            yield _card(survey, dataset, own, pods)


def _card(
    survey: Survey, dataset: Dataset, devices: Sequence[Device], pods: list[str]
) -> DatasetCard:
    status, ready = dataset.status, dataset.status.ready
    is_current = status.observed_generation == dataset.metadata.generation
    by_node = {device.node: device for device in devices}
    nodes = status.nodes if is_current else ()
    copies = [_copy(survey, node, by_node.get(node.name)) for node in nodes]
    copies.sort(key=lambda copy: (_LAST.get(copy.state, 0), copy.node))
    states = {copy.state for copy in copies} - {"Skipped"}
    state: State = "unready"
    if dataset.metadata.deletion_timestamp:
        state = "deleting"
    elif "Failed" in states:
        state = "failed"
    elif states == {"Ready"} and ready and ready.status == "True":
        state = "ready"
    elif states & {"Filling", "Sealing"}:
        state = "filling"
    message = ready.message if ready and not states else ""
    # The status lists only so many nodes, and counts all.
    sealed = {node.name for node in nodes if node.phase == "Ready"}
    withheld = sum(copy.node in sealed and copy.state != "Ready" for copy in copies)
    return DatasetCard(
        name=dataset.metadata.key,
        state=state,
        message=message if is_current else "the controller has yet to act on this spec",
        size=str(dataset.spec.size),
        device_class=dataset.spec.device_class,
        ready_nodes=status.ready_nodes - withheld if is_current else 0,
        desired_nodes=status.desired_nodes,
        copies=copies[:_MOST_COPIES],
        copy_count=len(copies),
        pods=pods,
    )


def _copy(survey: Survey, node: NodeStatus, device: Device | None) -> Copy:
    """A sealed copy stays `Ready` in the status, also while no new pod can have it."""
    if node.phase != "Ready":
        pod = node.pod and node.pod not in node.message and f"pod {node.pod}"
        words = (node.used and f"{node.used} so far", pod or "", node.message)
        return Copy(node.name, node.phase, " · ".join(filter(None, words)))
    if away := agents.trouble(survey.cluster, node.name, DRIVER):
        return Copy(node.name, "Unavailable", away.text)
    if obstacle := device and survey.obstacle(device):
        return Copy(node.name, obstacle.kind.capitalize(), obstacle.text or NODE_IS_CLOSED)
    return Copy(node.name, "Ready", node.message)
