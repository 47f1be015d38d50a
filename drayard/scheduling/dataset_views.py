"""Datasets, for `drayard get` and `drayard describe`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from drayard.scheduling.cluster import Cluster
from drayard.scheduling.formatting import short_list
from drayard.scheduling.tables import Grid, Page, Row, Table
from lvm import DRIVER
from lvm.api.dataset import Dataset, device_name


def table(cluster: Cluster, datasets: Sequence[Dataset], *, wide: bool) -> Table:
    headers = ["namespace", "name", "ready", "size", "class", "revision", "status", "held by"]
    readers = _readers(cluster)
    return Table(
        headers, [_row(dataset, readers.get(_device(dataset), []), wide) for dataset in datasets]
    )


def page(cluster: Cluster, dataset: Dataset) -> Page:
    spec, status = dataset.spec, dataset.status
    copies = [
        (
            copy.name,
            copy.phase,
            copy.used,
            copy.published,
            copy.pod or copy.failed_pod,
            copy.message,
        )
        for copy in status.nodes
    ]
    return {
        "Name": dataset.metadata.name,
        "Namespace": dataset.metadata.namespace,
        "Size": str(spec.size),
        "Class": spec.device_class or "<default>",
        "Nodes": ",".join(f"{key}={value}" for key, value in spec.node_selector.items()) or "all",
        "Revision": status.revision,
        "Ready on": f"{status.ready_nodes} of {status.desired_nodes}",
        "Status": f"{_state(dataset)}: {status.ready.message if status.ready else ''}".rstrip(": "),
        "Copies": Grid(("node", "phase", "used", "published", "pod", "message"), copies),
        "Held by": ", ".join(_readers(cluster).get(_device(dataset), [])),
    }


def _row(dataset: Dataset, readers: list[str], wide: bool) -> Row:
    metadata, spec, status = dataset.metadata, dataset.spec, dataset.status
    cells = [metadata.namespace, metadata.name, f"{status.ready_nodes}/{status.desired_nodes}"]
    cells += [str(spec.size), spec.device_class or "<default>", status.revision, _state(dataset)]
    cells.append(short_list(readers, len(readers) if wide else 3))

    def record() -> dict[str, Any]:
        return {
            "namespace": metadata.namespace,
            "name": metadata.name,
            "size": spec.bytes,
            "class": spec.device_class,
            "revision": status.revision,
            "state": _state(dataset),
            "readyNodes": status.ready_nodes,
            "desiredNodes": status.desired_nodes,
            "nodes": msgspec.to_builtins(status.nodes),
            "heldBy": readers,
        }

    return Row(metadata.key, metadata.name, cells, record)


def _state(dataset: Dataset) -> str:
    ready = dataset.status.ready
    if dataset.metadata.deletion_timestamp:
        return "Deleting"
    if not ready or dataset.status.observed_generation != dataset.metadata.generation:
        return "Pending"
    return "Ready" if ready.status == "True" else ready.reason


def _device(dataset: Dataset) -> str:
    return device_name(dataset.metadata.namespace, dataset.metadata.name)


def _readers(cluster: Cluster) -> dict[str, list[str]]:
    """By device. From the claims alone, since pods keep a copy that is no longer published."""
    found: dict[str, list[str]] = {}
    for _, claim in sorted(cluster.claims.items()):
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            if result.driver == DRIVER:
                pods = (user.name for user in claim.status.reserved_for)
                found.setdefault(result.device, []).extend(pods)
    return found
