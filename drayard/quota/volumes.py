"""What the storage that is not in claims counts for: PVCs, inline volumes, Datasets, snapshots."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from dra.base.errors import Invalid
from dra.kube.objects import Object, Resource
from drayard.api.devicequota import Amounts
from lvm.api import accounting, io_limits, sizes
from lvm.api.dataset import Dataset
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import DOMAINS
from lvm.api.objects import PersistentVolumeClaim, StorageClass
from lvm.controller.accounting import held_by
from lvm.controller.requests import PODS, Pod, request_if_ours


def fields_of(resource: Resource[Any]) -> str:
    """The field selector to list it with. A pod that has ended has no inline volumes."""
    return "status.phase!=Succeeded,status.phase!=Failed" if resource is PODS else ""


def of_pvc(pvc: PersistentVolumeClaim, classes: Mapping[str, StorageClass]) -> Amounts:
    """Its request, and its class's I/O limits. A class that is missing may yet be Drayard's."""
    storage_class = classes.get(pvc.class_name or "")
    # Its author can edit the annotation that names its provisioner, so that only ever adds.
    domain = DOMAINS.get(storage_class.provisioner if storage_class else "")
    if not (domain := domain or DOMAINS.get(pvc.provisioner)):
        may_be_ours = pvc.class_name and not storage_class and pvc.status.phase != "Bound"
        return Counter(size=pvc.spec.request) if may_be_ours else Counter()
    amounts = Counter(size=pvc.spec.request)
    if request := request_if_ours(pvc.spec, storage_class, domain):
        amounts["size"] = request.size - sizes.LUKS_HEADER * request.encrypted
    with suppress(Invalid):  # the provisioner refuses it
        amounts.update(io_limits.parse(storage_class.parameters if storage_class else {}).amounts)
    return amounts


def of_pod(pod: Pod) -> Amounts:
    """Its inline volumes."""
    requests = (request for domain in DOMAINS.values() for request in pod.inline_requests(domain))
    return +Counter(size=sum(request.size for request in requests))


def of_dataset(dataset: Dataset, nodes: Iterable[Object]) -> Amounts:
    """One copy for each node that it selects, and that has its device class."""
    spec = dataset.spec
    accounts = (
        accounting.read(node.metadata) for node in nodes if spec.selects(node.metadata.labels)
    )
    copies = sum(1 for account in accounts if account and account.class_named(spec.device_class))
    return Counter(size=spec.bytes * copies)


def owner_of(volume: LogicalVolume) -> tuple[str, str] | None:
    """The namespace and the `Kind/name` under which a volume that has no PVC counts."""
    if copy := volume.spec.dataset:
        return copy.namespace, f"Dataset/{copy.name}"
    if volume.spec.snapshot and (claim := volume.spec.claim):
        return claim.namespace, f"LogicalVolume/{volume.metadata.name}"
    return None


def of_volumes(volumes: Iterable[LogicalVolume]) -> dict[tuple[str, str], Amounts]:
    """The snapshots and the Datasets' copies that exist, by `owner_of`."""
    owned: dict[tuple[str, str], Amounts] = {}
    for volume in volumes:
        if owner := owner_of(volume):
            owned.setdefault(owner, Counter())["size"] += held_by(volume)
    return owned
