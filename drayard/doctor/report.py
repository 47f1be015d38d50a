"""Which checks apply where doctor runs, and their findings."""

import os
from collections.abc import Sequence
from contextlib import AsyncExitStack

from agent import audit, config
from cni import DRIVER as NETWORK_DRIVER
from dra.base.errors import Problem
from dra.driver import Finding, Site
from dra.kube.client import Kube, connect
from dra.kube.errors import Forbidden
from drayard.doctor import (
    checks,
    cluster,
    fleet,
    installation,
    networks,
    node,
    place,
    storage_classes,
    topolvm,
    topolvm_disks,
)
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api.names import Domain
from lvm.api.objects import STORAGE_CLASSES, PersistentVolume
from lvm.config import StorageConfig

_KUBECONFIG = "give doctor a working kubeconfig with --kubeconfig, since sudo drops KUBECONFIG"

Report = dict[str, list[Finding]]
"""By scope: `cluster` and `node`."""


async def examine(subject: node.Subject, kubeconfig: str | None, context: str | None) -> Report:
    async with AsyncExitStack() as stack:
        try:
            kube = await stack.enter_async_context(connect(kubeconfig, context))
        except Problem as error:
            api = Finding("api", "failed", str(error), _KUBECONFIG)
        else:
            api = await cluster.api_version(kube)
        where = await place.find(None if api.status == "failed" else kube, subject)
        on_node = not where.elsewhere
        if api.status == "failed":
            return {"cluster": [api], "node": await _of_node(subject, where)}
        drivers = [driver.name for driver in subject.drivers]
        of_cluster = [
            api,
            *await cluster.examine(kube, drivers, subject.name if on_node else ""),
            *await installation.examine(kube, drivers, on_node=on_node),
        ]
        if NETWORK_DRIVER in drivers:
            of_cluster += await networks.examine(kube)
        of_cluster += await checks.together({"fleet": fleet.examine(kube)})
        of_node = await _of_node(subject, where)
        report = {"cluster": of_cluster, "node": of_node}
        if storage_classes.has_volume_groups(of_node):
            needs = _storage_classes(kube, subject)
            report["node"] += await checks.together({storage_classes.CHECK: needs})
        if STORAGE_DRIVER in drivers:
            move = topolvm_move(kube, subject if on_node else None, report)
            report["cluster"] += await checks.together({"topolvm": move})
        return report


async def _of_node(subject: node.Subject, where: place.Place) -> list[Finding]:
    if not where.elsewhere:
        return await node.examine(subject, where.runtime)
    cure = "to check a node, run doctor in its agent's pod; or on it, with its --node-name"
    return [Finding("node", "skipped", where.elsewhere, cure)]


async def _storage_classes(kube: Kube, here: node.Subject) -> list[Finding]:
    storage = config.load(here.config_file)[STORAGE_DRIVER]
    assert isinstance(storage, StorageConfig)
    return storage_classes.check(here.host, storage, await kube.list(STORAGE_CLASSES))


async def topolvm_move(kube: Kube, here: node.Subject | None, report: Report) -> list[Finding]:
    """It ends with a verdict on the move, in which all that `report` has found so far counts."""
    if not (domains := await cluster.topolvm_domains(kube)):
        return [Finding("topolvm", "ok", "not installed")]
    detail = f"TopoLVM is installed, as {' and '.join(domain.name for domain in domains)}"
    cure = "follow docs/guides/topolvm.md; uninstalling it in the wrong order destroys its volumes"
    findings, unseen = [Finding("topolvm", "warning", detail, cure)], set[str]()
    for domain in domains:
        try:
            objects = await topolvm.read(kube, domain)
        except Forbidden as error:
            detail = f"cannot tell whether it is safe to stop TopoLVM: {error}"
            cure = "run doctor in an agent's pod, or as an administrator"
            return [*findings, Finding(topolvm.VERDICT, "skipped", detail, cure)]
        findings += topolvm.check_objects(objects)
        by_node = objects.pvs_by_node()
        if here:
            disks = _topolvm_disks(here, domain, by_node.pop(here.name, []))
            report["node"] += await checks.together({topolvm_disks.CHECK: disks})
        unseen |= by_node.keys() & objects.accounts.keys()
    everything = [*report["cluster"], *report["node"], *findings]
    return [*findings, topolvm.verdict(everything, sorted(unseen))]


async def _topolvm_disks(
    here: node.Subject, domain: Domain, pvs: Sequence[PersistentVolume]
) -> list[Finding]:
    storage = config.load(here.config_file)[STORAGE_DRIVER]
    assert isinstance(storage, StorageConfig)
    return await topolvm_disks.examine(here.host, storage, domain, pvs)


async def audit_node(subject: node.Subject, kubeconfig: str | None, context: str | None) -> Report:
    sections = config.load(subject.config_file)
    if not os.access(subject.folders.state, os.R_OK | os.X_OK):
        raise Problem(
            f"cannot read the ledger in {subject.folders.state}; "
            "run the audit in an agent's pod, or as root on its node"
        )
    async with connect(kubeconfig, context) as kube:
        site = Site(subject.name, subject.host, subject.folders, kube)
        return {"node": await audit.audit(site, subject.drivers, sections)}
