"""What each namespace holds, beside its DeviceQuotas: the figures of `drayard get usage`."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from dra.kube.client import Kube
from dra.kube.errors import Forbidden, NotServed
from drayard.api.devicequota import BINARY, DEVICE_QUOTAS, RESOURCES, DeviceQuota
from drayard.console import gauges
from drayard.console.filters import Filter
from drayard.console.gauges import Gauge
from drayard.quota import report
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Usage
from drayard.scheduling.formatting import format_amount
from lvm.controller.requests import Pod

_MOST_NAMESPACES = 100
_KINDS = {
    "gpus": ("GPUs", "gpu"),
    "bandwidth": ("Bandwidth", "network"),
    "addresses": ("Addresses", "network"),
    "size": ("Storage", "storage"),
    "throughput": ("Throughput", "storage"),
    "iops": ("IOPS", "storage"),
}


class Quota(Struct, frozen=True):
    name: str
    gauges: list[Gauge]
    troubles: list[str]


class Namespace(Struct, frozen=True):
    name: str
    held: list[tuple[str, str, str]]
    """The title, family and amount of each thing that it has."""
    quotas: list[Quota]


class Listing(Struct, frozen=True):
    namespaces: list[Namespace]
    matching: int
    remark: str


async def read(kube: Kube) -> tuple[list[DeviceQuota], str]:
    """Those that the user may see, and a remark where that is not all."""
    for namespace in ("", kube.namespace):
        try:
            found = await kube.list(DEVICE_QUOTAS, namespace=namespace)
            return found, namespace and f"you may not list quotas outside the namespace {namespace}"
        except NotServed:
            return [], ""
        except Forbidden:
            continue
    return [], "you may not list quotas"


def listing(cluster: Cluster, quotas: Sequence[DeviceQuota], remark: str, text: str) -> Listing:
    with_inline = (pod for pod in cluster.pods.values() if any(v.csi for v in pod.spec.volumes))
    usages = report.rows(
        claims=cluster.claims.values(),
        slices=cluster.slices.values(),
        quotas=quotas,
        pvcs=cluster.pvcs.values(),
        storage_classes=cluster.storage_classes,
        pods=[msgspec.convert(msgspec.to_builtins(pod), Pod) for pod in with_inline],
        logical_volumes=cluster.volumes.values(),
    )
    wanted = Filter(text)
    found = [
        _namespace(usage)
        for usage in usages
        if wanted.finds([usage.namespace, *(quota.metadata.name for quota in usage.quotas)])
    ]
    found.sort(key=lambda row: (not any(quota.troubles for quota in row.quotas), not row.quotas))
    return Listing(found[:_MOST_NAMESPACES], len(found), remark)


def _namespace(usage: report.NamespaceUsage) -> Namespace:
    held = [
        (*_KINDS[name], format_amount(usage.held[name], name in BINARY))
        for name in RESOURCES
        if usage.held[name]
    ]
    return Namespace(usage.namespace, held, [_quota(quota) for quota in usage.quotas])


def _quota(quota: DeviceQuota) -> Quota:
    name, hard, used = quota.metadata.name, quota.hard, quota.used
    if not quota.is_counted:
        return Quota(name, [], ["the controller has yet to count it, so nothing new is admitted"])
    capped = [resource for resource in RESOURCES if resource in hard]
    bars = [gauges.gauge(*_KINDS[r], Usage(hard[r], used[r], r in BINARY)) for r in capped]
    troubles = [
        f"{bar.title}: {'over the quota' if used[key] > hard[key] else 'used up'}"
        for key, bar in zip(capped, bars, strict=True)
        if used[key] and used[key] >= hard[key]
    ]
    return Quota(name, bars, troubles)
