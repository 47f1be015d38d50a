"""Whether what the chart installs is there, allowed to work, and ready."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from dra.driver import Finding
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import Forbidden
from dra.kube.objects import Object, Resource, Struct
from drayard.doctor import rollout
from drayard.doctor.checks import together
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.components import genuine
from drayard.scheduling.formatting import short_list
from drayard.scheduling.loading import load

_INSTALL = "install or upgrade the chart (docs/guides/install.md)"


class _Spec(Struct, frozen=True):
    replicas: int = 0


class _Status(Struct, frozen=True):
    desired_number_scheduled: int = 0
    number_ready: int = 0
    ready_replicas: int = 0


class Workload(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _Verdict(Struct, frozen=True):
    allowed: bool = False


class _Review(Struct, frozen=True):
    status: _Verdict


DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", Workload)
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", Workload)
_AUTHORIZATION = "authorization.k8s.io/v1"
_OWN_REVIEWS = Resource(
    _AUTHORIZATION, "SelfSubjectAccessReview", "selfsubjectaccessreviews", _Review
)
_REVIEWS = Resource(_AUTHORIZATION, "SubjectAccessReview", "subjectaccessreviews", _Review)


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource} {self.name}".strip()


def needed_rights(drivers: Sequence[str]) -> list[Right]:
    """What the kit needs for any driver."""
    dra = "resource.k8s.io"
    return [
        *(Right(v, dra, "resourceslices") for v in ("list", "watch", "create", "update", "delete")),
        Right("get", dra, "resourceclaims"),
        Right("patch", dra, "resourceclaims/status"),
        *(Right("associated-node:patch", dra, "resourceclaims/driver", name) for name in drivers),
        *(Right(verb, "", "nodes") for verb in ("list", "watch", "patch")),
        Right("create", "", "events"),
    ]


async def examine(kube: Kube, drivers: Sequence[str], *, on_node: bool) -> list[Finding]:
    checks = {"device classes": _classes(kube, drivers)}
    try:
        agents = list(await kube.list(DAEMON_SETS, fields="metadata.name=drayard-agent"))
    except Forbidden:
        # So it is in an agent's pod, where the rights of the caller are the ones that matter.
        detail = "these credentials may not list DaemonSets"
        first = [
            Finding("rollout", "skipped", detail, "run doctor as an administrator to see this")
        ]
        agents = []
    else:
        first = (
            []
            if agents
            else [Finding("agents", "warning", "there is no DaemonSet drayard-agent", _INSTALL)]
        )
    if agents:
        namespace = agents[0].metadata.namespace
        cluster = await load(kube, parts=("nodes", "slices", "agents", "controllers"), required=())
        first = [check_agents(daemon_set, cluster) for daemon_set in agents]
        first += rollout.check_nodes(cluster)
        checks["configs"] = rollout.configs(kube, cluster, namespace)
        checks["controller"] = _controller(kube, cluster, namespace)
        checks["hold"] = _hold(kube, namespace)
        checks["permissions"] = _permissions(kube, drivers, namespace)
    elif on_node:
        checks["permissions"] = _permissions(kube, drivers, None)
    return first + await together(checks)


def check_agents(agents: Workload, cluster: Cluster) -> Finding:
    ready, wanted = agents.status.number_ready, agents.status.desired_number_scheduled
    if not wanted:
        cure = "label a node so that it matches the chart's agent.nodeSelector"
        return Finding("agents", "warning", "the DaemonSet selects no node", cure)
    if ready < wanted:
        namespace = agents.metadata.namespace
        cure = f"kubectl -n {namespace} describe daemonset drayard-agent"
        nodes = short_list(
            node for node, pod in sorted(cluster.agents_by_node.items()) if not pod.is_ready
        )
        detail = f"{ready} of {wanted} agents are ready" + (f"; not on {nodes}" if nodes else "")
        return Finding("agents", "failed", detail, "see each node's line below" if nodes else cure)
    return Finding("agents", "ok", f"{ready} of {wanted} agents are ready")


async def _controller(kube: Kube, cluster: Cluster, namespace: str) -> list[Finding]:
    found = await kube.find(DEPLOYMENTS, "drayard-controller", namespace=namespace)
    if not found:
        return [Finding("controller", "ok", "not installed; claims need only the agent")]
    ready, wanted = found.status.ready_replicas, found.spec.replicas
    detail = f"{ready} of {wanted} replicas are ready"
    if ready and ready >= wanted:
        return [Finding("controller", "ok", detail)]
    cure = f"kubectl -n {namespace} logs deployment/drayard-controller"
    if outage := next(
        filter(None, (pod.outage() for pod in genuine(cluster.controllers.values()))), None
    ):
        detail, cure = f"{detail}; one {outage[0]}", outage[1]
    if not wanted:
        cure = "raise controller.replicas, or set controller.enabled=false"
    return [Finding("controller", "warning" if ready else "failed", detail, cure)]


async def _hold(kube: Kube, namespace: str) -> list[Finding]:
    if not (found := await kube.find(DEPLOYMENTS, "drayard-hold", namespace=namespace)):
        return []
    detail = f"{found.status.ready_replicas} of {found.spec.replicas} proxies are ready"
    if found.status.ready_replicas:
        return [Finding("hold", "ok", detail)]
    cure = f"drayard why deployment/drayard-hold -n {namespace}"
    return [Finding("hold", "failed", f"{detail}, so no request wakes a sleeping model", cure)]


async def _classes(kube: Kube, drivers: Sequence[str]) -> list[Finding]:
    expressions = " ".join(
        selector.cel.expression
        for device_class in await kube.list(api.DEVICE_CLASSES)
        for selector in device_class.spec.selectors
        if selector.cel
    )
    if missing := [name for name in drivers if name not in expressions]:
        detail = (
            f"no DeviceClass selects {short_list(missing)}, so no claim can ask for its devices"
        )
        return [Finding("device classes", "warning", detail, _INSTALL)]
    return [Finding("device classes", "ok", "each driver has a DeviceClass")]


async def _permissions(kube: Kube, drivers: Sequence[str], namespace: str | None) -> list[Finding]:
    """Those of the agents' service account in `namespace` or, with None, of the caller."""
    user = f"system:serviceaccount:{namespace}:drayard-agent"

    async def allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = right._asdict() | {"resource": resource, "subresource": subresource}
        spec: dict[str, Any] = {"resourceAttributes": asked} | ({"user": user} if namespace else {})
        review = await kube.create(_REVIEWS if namespace else _OWN_REVIEWS, {"spec": spec})
        return review.status.allowed

    rights = needed_rights(drivers)
    verdicts = await asyncio.gather(*map(allowed, rights))
    who = user if namespace else "the caller"
    if lacking := [str(right) for right, ok in zip(rights, verdicts, strict=True) if not ok]:
        cure = f"{_INSTALL}, which grants them to the service account drayard-agent"
        return [Finding("permissions", "failed", f"{who} may not {short_list(lacking)}", cure)]
    return [Finding("permissions", "ok", f"{who} has the rights that an agent needs")]
