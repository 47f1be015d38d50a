"""`drayard get usage`: what each namespace holds, beside its quotas."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import Forbidden, NotServed
from dra.kube.objects import Object, Resource
from drayard.api.devicequota import BINARY, DEVICE_QUOTAS, RESOURCES, Amounts, DeviceQuota
from drayard.quota import volumes
from drayard.quota.claims import Catalog
from drayard.scheduling.formatting import format_amount
from drayard.scheduling.tables import Row, Table
from lvm.api.logicalvolume import LOGICAL_VOLUMES, LogicalVolume
from lvm.api.objects import STORAGE_CLASSES, VOLUME_CLAIMS, PersistentVolumeClaim, StorageClass
from lvm.controller.requests import PODS, Pod

T = TypeVar("T", bound=Object)

_ALWAYS_SHOWN = ("gpus", "bandwidth", "addresses", "size")


class NamespaceUsage(NamedTuple):
    namespace: str
    held: Amounts
    """A quota also counts what is asked for and not yet given."""
    quotas: list[DeviceQuota]


class Report(NamedTuple):
    rows: list[NamespaceUsage]
    remarks: list[str]
    """What the user may not see."""


async def load(kube: Kube, namespace: str = "") -> Report:
    """Of one namespace, or of all that hold anything or have a quota."""
    remarks = []

    async def listed(resource: Resource[T], loss: str, *, scope: str = namespace) -> list[T]:
        try:
            return await kube.list(resource, namespace=scope, fields=volumes.fields_of(resource))
        except NotServed:
            return []
        except Forbidden:
            remarks.append(f"partial answer: you may not list {resource.plural}, so {loss}")
            return []

    claims = await kube.list(api.CLAIMS, namespace=namespace)
    classes = await listed(STORAGE_CLASSES, "PVCs' I/O limits are left out", scope="")
    found = rows(
        claims=claims,
        slices=await listed(api.SLICES, "whole NICs are left out", scope=""),
        quotas=await listed(DEVICE_QUOTAS, "quotas are left out"),
        pvcs=await listed(VOLUME_CLAIMS, "PVCs are left out"),
        storage_classes={each.metadata.name: each for each in classes},
        pods=await listed(PODS, "inline volumes are left out"),
        logical_volumes=await listed(
            LOGICAL_VOLUMES, "Datasets and snapshots are left out", scope=""
        ),
    )
    if namespace:
        found = [row for row in found if row.namespace == namespace]
    return Report(found, remarks)


def rows(
    *,
    claims: Iterable[api.ResourceClaim],
    slices: Iterable[api.ResourceSlice],
    quotas: Iterable[DeviceQuota] = (),
    pvcs: Iterable[PersistentVolumeClaim] = (),
    storage_classes: Mapping[str, StorageClass] = {},
    pods: Iterable[Pod] = (),
    logical_volumes: Iterable[LogicalVolume] = (),
) -> list[NamespaceUsage]:
    catalog = Catalog(slices, {})
    held: defaultdict[str, Amounts] = defaultdict(Counter)
    for claim in claims:
        held[claim.metadata.namespace] += catalog.held(claim)
    for pvc in pvcs:
        if pvc.status.phase == "Bound":
            held[pvc.metadata.namespace] += volumes.of_pvc(pvc, storage_classes)
    for pod in pods:
        held[pod.metadata.namespace] += volumes.of_pod(pod)
    for (namespace, _), amounts in volumes.of_volumes(logical_volumes).items():
        held[namespace] += amounts
    quotas_in = defaultdict(list)
    for quota in sorted(quotas, key=lambda quota: quota.metadata.name):
        quotas_in[quota.metadata.namespace].append(quota)
    return [
        NamespaceUsage(namespace, held[namespace], quotas_in[namespace])
        for namespace in sorted(held.keys() | quotas_in.keys())
        if held[namespace] or quotas_in[namespace]
    ]


def table(usages: Sequence[NamespaceUsage], *, wide: bool) -> Table:
    """The columns of I/O appear where a namespace has any."""
    shown = [
        name
        for name in RESOURCES
        if wide or name in _ALWAYS_SHOWN or any(usage.held[name] for usage in usages)
    ]
    return Table(["namespace", *shown, "quota"], [_row(usage, shown) for usage in usages])


def _row(usage: NamespaceUsage, shown: Sequence[str]) -> Row:
    amounts = [format_amount(usage.held[name], name in BINARY) for name in shown]
    quotas = "; ".join(f"{quota.metadata.name}: {quota.summary}" for quota in usage.quotas)

    def record() -> dict[str, Any]:
        return {
            "namespace": usage.namespace,
            "held": {name: usage.held[name] for name in RESOURCES},
            "quotas": [
                {"name": quota.metadata.name, "hard": dict(quota.hard), "used": dict(quota.used)}
                for quota in usage.quotas
            ],
        }

    return Row(usage.namespace, usage.namespace, [usage.namespace, *amounts, quotas], record)
