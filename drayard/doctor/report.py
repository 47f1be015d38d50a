"""Which checks apply where doctor runs, and their findings."""

import os
from contextlib import AsyncExitStack

from agent import audit, config
from dra.driver import Finding, Site
from dra.errors import Problem
from dra.kube.client import Kube, connect
from dra.kube.errors import ApiError
from dra.kube.objects import NODES, Object, Struct
from drayard.doctor import cluster, installation, node


class _NodeInfo(Struct, frozen=True):
    container_runtime_version: str = ""


class _NodeStatus(Struct, frozen=True):
    node_info: _NodeInfo = _NodeInfo()


class _Node(Object, frozen=True):
    status: _NodeStatus = _NodeStatus()


Report = dict[str, list[Finding]]
"""By scope: `cluster` and `node`."""


async def examine(subject: node.Subject, kubeconfig: str | None, context: str | None) -> Report:
    async with AsyncExitStack() as stack:
        try:
            kube = await stack.enter_async_context(connect(kubeconfig, context))
        except Problem as error:
            api = Finding("api", "failed", str(error), "give doctor a working kubeconfig")
        else:
            api = await cluster.api_version(kube)
        if api.status == "failed":
            return {"cluster": [api], "node": await node.examine(subject, runtime="")}

        runtime = await _runtime(kube, subject.name)
        on_node = runtime is not None or os.access(subject.folders.kubelet, os.F_OK)
        drivers = [driver.name for driver in subject.drivers]
        of_cluster = [
            api,
            *await cluster.examine(kube, drivers, subject.name if on_node else ""),
            *await installation.examine(kube, drivers, on_node=on_node),
        ]
        if not on_node:
            detail = f"{subject.name} is not a node of this cluster"
            cure = "kubectl -n NAMESPACE exec daemonset/drayard-agent -- drayard doctor"
            return {"cluster": of_cluster, "node": [Finding("node", "skipped", detail, cure)]}
        return {"cluster": of_cluster, "node": await node.examine(subject, runtime or "")}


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


async def _runtime(kube: Kube, name: str) -> str | None:
    try:
        found = await kube.get(NODES.read_as(_Node), name)
    except ApiError:
        return None
    return found.status.node_info.container_runtime_version
