"""Words for a Dataset that a request names, and that a node does not offer."""

import re
from collections.abc import Iterator

from dra.base.schema import suggest
from dra.kube import resources as api
from dra.kube.objects import Node
from drayard.scheduling import agents
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.reasons import Reason
from drayard.scheduling.requests import demands
from lvm.api.dataset import DEVICE_CLASS, Dataset, NodeStatus

_NAME = re.compile(r"""(?:\.name|\[["']name["']\])\s*==\s*["']([^"']+)""")
_NAMESPACE = re.compile(
    r"""(?:\.(?:__)?namespace(?:__)?|\[["']namespace["']\])\s*==\s*["']([^"']+)"""
)
_STATES = {
    "Waiting": "waits for its fill",
    "Filling": "is being filled",
    "Sealing": "is filled, and is being sealed",
    "Ready": "is filled, but is not published",
    "Failed": "could not be filled",
    "Skipped": "gets no copy here",
}


def named_by(demand: api.Demand) -> tuple[str, str] | None:
    """The namespace, if the selectors give one, and the name."""
    text = " ".join(entry.cel.expression for entry in demand.selectors if entry.cel)
    names, namespaces = set(_NAME.findall(text)), set(_NAMESPACE.findall(text))
    if demand.device_class_name != DEVICE_CLASS or len(names) != 1 or len(namespaces) > 1:
        return None
    return next(iter(namespaces), ""), names.pop()


def obstacles(cluster: Cluster, namespace: str, spec: api.ClaimSpec) -> Iterator[Reason]:
    """What rules out every node. The scheduler does not see a claim's namespace."""
    for request in spec.devices.requests:
        if not (named := request.exactly and named_by(request.exactly)):
            continue
        home, name = named[0] or namespace, named[1]
        if home != namespace:
            text = f"the Dataset {home}/{name} is in another namespace, so the agent refuses it"
            yield Reason("dataset", text, f"create the Dataset in {namespace}, and select that")
        elif f"{home}/{name}" not in cluster.datasets and cluster.knows("datasets", home):
            there = (each.metadata for each in cluster.datasets.values())
            hint = suggest(name, (each.name for each in there if each.namespace == home))
            fix = hint if hint.startswith("did") else "create it, in the pod's namespace"
            yield Reason("dataset", f"the Dataset {home}/{name} does not exist", fix)


def is_wanted(spec: api.ClaimSpec) -> bool:
    asked = (each for request in spec.devices.requests for each in demands(request).values())
    return any(demand.device_class_name == DEVICE_CLASS for demand in asked)


def absence(cluster: Cluster, demand: api.Demand, node: Node) -> list[Reason]:
    """Empty where the request is for no known Dataset."""
    if not (named := named_by(demand)):
        return []
    found = [
        dataset
        for dataset in cluster.datasets.values()
        if dataset.metadata.name == named[1] and named[0] in ("", dataset.metadata.namespace)
    ]
    return [_absence(cluster, dataset, node) for dataset in found[:1]]


def _absence(cluster: Cluster, dataset: Dataset, node: Node) -> Reason:
    namespace, name = dataset.metadata.namespace, dataset.metadata.name
    title, describe = f"the Dataset {namespace}/{name}", f"drayard describe dataset {name}"
    for copy in dataset.status.nodes:
        if copy.name == node.metadata.name:
            return _of_copy(title, namespace, copy, f"see `{describe} -n {namespace}`")
    if (
        dataset.status.nodes
        and "nodes" not in cluster.hidden
        and not dataset.spec.selects(node.metadata.labels)
    ):
        fix = "label the node, or widen the Dataset's nodeSelector"
        return Reason("dataset", f"{title} does not select this node", fix)
    if down := agents.controller_trouble(cluster):
        return Reason("dataset", f"{title} is not being filled: {down.text}", down.fix)
    ready = dataset.status.ready
    cause = f": {ready.message}" if ready and ready.status != "True" else ""
    return Reason("dataset", f"{title} has no copy here{cause}", f"see `{describe} -n {namespace}`")


def _of_copy(title: str, namespace: str, copy: NodeStatus, fix: str) -> Reason:
    gist = f"{title} {_STATES[copy.phase]}"
    text = f"{gist}: {copy.message}".removesuffix(": ")
    if copy.used and copy.phase == "Filling":
        text += f" ({copy.used} so far)"
    if failed := copy.failed_pod or (copy.pod if copy.phase == "Failed" else ""):
        fix = f"`kubectl -n {namespace} logs {failed}` shows the fill that failed"
    elif copy.pod:
        fix = f"wait for it; `drayard why {namespace}/{copy.pod}` explains the fill's pod"
    return Reason("dataset", text, fix, gist)
