"""What is out of service or waits across the cluster: cordons, Datasets and quotas."""

import contextlib
from collections.abc import Iterable

from dra import cordons
from dra.driver import Finding
from dra.kube.client import Kube
from dra.kube.errors import Forbidden, NotServed
from dra.kube.objects import NODES, Node
from drayard.api.devicequota import DEVICE_QUOTAS, DeviceQuota
from drayard.doctor.checks import capped
from drayard.scheduling.formatting import counted, short_list
from lvm.api.dataset import DATASETS, Dataset


async def examine(kube: Kube) -> list[Finding]:
    """It says nothing of a kind that is not in use, or that an agent's pod may not list."""
    findings = []
    with contextlib.suppress(Forbidden):
        findings += check_cordons(await kube.list(NODES))
    with contextlib.suppress(Forbidden, NotServed):
        findings += check_datasets(await kube.list(DATASETS))
    with contextlib.suppress(Forbidden, NotServed):
        findings += check_quotas(await kube.list(DEVICE_QUOTAS))
    return findings


def check_cordons(nodes: Iterable[Node]) -> list[Finding]:
    findings = {}
    for node in nodes:
        for cordon in cordons.read(node.metadata).cordons:
            name, since = (
                f"{node.metadata.name}/{cordon}",
                cordon.since and f" since {cordon.since}",
            )
            detail, cure = f"{name} is {cordon.state}{since}", cordon.cure(node.metadata.name)
            findings[name] = Finding("cordons", "warning", detail, cure)
    return capped(findings, "devices")


def check_datasets(datasets: list[Dataset]) -> list[Finding]:
    findings = {}
    for dataset in datasets:
        key, ready = dataset.metadata.key, dataset.status.ready
        if not ready:
            cure = "check that the controller runs"
            findings[key] = Finding("datasets", "warning", f"the Dataset {key} has no status", cure)
        elif ready.status != "True":
            detail = f"the Dataset {key} is not ready: {ready.message}"
            findings[key] = Finding(
                "datasets", "warning", detail, f"drayard describe dataset {key}"
            )
    fine = Finding("datasets", "ok", f"{counted(len(datasets), 'Dataset')}, all ready")
    return capped(findings, "Datasets") or [fine] * bool(datasets)


def check_quotas(quotas: list[DeviceQuota]) -> list[Finding]:
    findings = {}
    for quota in quotas:
        key, used = quota.metadata.key, quota.used
        if not quota.is_counted:
            detail = f"the DeviceQuota {key} is not counted yet, so its namespace gets nothing"
            findings[key] = Finding("quotas", "warning", detail, "check that the controller runs")
        elif over := short_list(name for name, most in quota.hard.items() if used[name] > most):
            detail = f"the DeviceQuota {key} is exceeded in {over}: {quota.summary}"
            cure = f"free some, or raise it; see `drayard get usage -n {quota.metadata.namespace}`"
            findings[key] = Finding("quotas", "warning", detail, cure)
    fine = Finding("quotas", "ok", f"{counted(len(quotas), 'DeviceQuota')}, none exceeded")
    return capped(findings, "DeviceQuotas") or [fine] * bool(quotas)
