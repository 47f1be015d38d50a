"""What `why` is asked about: pods, a workload or a PVC."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from dra.base.errors import Invalid, Problem
from dra.base.schema import suggest
from dra.kube.client import Kube
from dra.kube.errors import Forbidden
from dra.kube.objects import NAMESPACES, Metadata, Resource
from drayard.explain import workloads
from drayard.explain.facts import gather
from drayard.explain.grouping import grouped
from drayard.explain.pvcs import why_pvc
from drayard.explain.workloads import Workload, why_workload
from drayard.scheduling import storage
from drayard.scheduling.explanation import Explanation
from drayard.scheduling.pods import PODS, Pod
from lvm.api.objects import VOLUME_CLAIMS, PersistentVolumeClaim

_KINDS: dict[str, Resource[Any]] = {"pod": PODS, "pvc": VOLUME_CLAIMS, **workloads.KINDS}
_SHORT_NAMES = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "ds": "daemonset",
    "rs": "replicaset",
    **dict.fromkeys(("cj", "cronjob", "cronjobs"), "cronjob"),
}
_SPELLINGS = _SHORT_NAMES | {
    spelling: kind
    for kind, resource in _KINDS.items()
    for spelling in (kind, f"{kind}s", resource.kind.lower(), resource.plural)
}


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str


def parse(text: str, namespace: str) -> list[Subject]:
    """`[KIND/][NAMESPACE/]NAME`, in each way that it can be read: a namespace may be `jobs`."""
    *head, name = text.replace("pvc:", "pvc/").split("/")
    kind = _SPELLINGS.get(head[0].lower().partition(".")[0]) if head else "pod"
    match head, kind:
        case [] | [""], _:
            return [Subject("pod", namespace, name)]
        case [_], "pod":
            return [Subject("pod", namespace, name)]
        case [first], None:
            return [Subject("pod", first, name)]
        case [first], str():
            return [Subject("pod", first, name), Subject(kind, namespace, name)]
        case [_, home], str():
            return [Subject(kind, home, name)]
    kinds = ", ".join(_KINDS)
    raise Invalid(f"{text[:300]!r} is not [KIND/][NAMESPACE/]NAME, with a kind from {kinds}")


async def explain_pending(kube: Kube, home: str, *, all_namespaces: bool) -> list[Explanation]:
    scope = "" if all_namespaces else home
    if not (pods := await kube.list(PODS, namespace=scope, fields="status.phase=Pending")):
        return []
    facts = await gather(kube, home, pods)
    return [facts.explain(pod) for pod in pods]


async def explain(kube: Kube, text: str, namespace: str) -> list[Explanation]:
    """The object first and then, for a workload or a PVC, its pods."""
    subject, found = await _find(kube, parse(text, namespace), namespace)
    if isinstance(found, Pod):
        return [(await gather(kube, subject.namespace, [found])).explain(found)]
    if isinstance(found, PersistentVolumeClaim):
        return await _of_pvc(kube, found)
    return await _of_workload(kube, subject.kind, found)


async def _find(kube: Kube, readings: Sequence[Subject], home: str) -> tuple[Subject, Any]:
    *unlikely, likely = readings
    for subject in unlikely:
        with contextlib.suppress(Forbidden):
            if found := await kube.find(PODS, subject.name, namespace=subject.namespace):
                return subject, found
    kind, namespace, name = likely
    if kind == "cronjob":
        raise Invalid(
            "a CronJob has no pods of its own; ask about one of its Jobs, as job/NAME, which "
            f"`kubectl -n {namespace} get jobs` lists"
        )
    if found := await kube.find(_KINDS[kind], name, namespace=namespace):
        return likely, found
    if kind == "pod" and namespace != home and not await _may_exist(kube, namespace):
        raise Invalid(
            f"{namespace!r} is neither a namespace nor a kind that `why` explains; "
            + suggest(namespace, _KINDS)
        )
    raise Problem(f"there is no {kind} {name!r} in the namespace {namespace}; give its own with -n")


async def _may_exist(kube: Kube, namespace: str) -> bool:
    with contextlib.suppress(Forbidden):
        return await kube.find(NAMESPACES, namespace) is not None
    return True


async def _of_pvc(kube: Kube, pvc: PersistentVolumeClaim) -> list[Explanation]:
    key, namespace = pvc.metadata.key, pvc.metadata.namespace
    facts = await gather(kube, namespace, [], pvcs=[key])
    pvc = facts.cluster.pvcs.get(key, pvc)
    answer = why_pvc(facts.cluster, pvc, facts.events_of(pvc.metadata))
    waiting = [pod for pod in storage.users(facts.cluster, pvc) if not pod.spec.node_name]
    if answer.state not in ("fits", "unsure") or not waiting:
        return [answer]
    del facts  # the pods' question needs more of the cluster, and not this beside it
    return [answer, *grouped(await gather(kube, namespace, waiting), waiting)]


async def _of_workload(kube: Kube, kind: str, workload: Workload) -> list[Explanation]:
    namespace, labels = workload.metadata.namespace, str(workload.spec.selector)
    owners = [workload.metadata]
    if kind == "deployment":
        replica_sets = await kube.list(_KINDS["replicaset"], namespace=namespace, labels=labels)
        owners = [each.metadata for each in replica_sets if _is_owned(each.metadata, owners)]
    selected = await kube.list(PODS, namespace=namespace, labels=labels)
    pods = [pod for pod in selected if _is_owned(pod.metadata, owners)]
    facts = await gather(kube, namespace, pods, owners=owners)
    groups = grouped(facts, pods)
    return [why_workload(kind, workload, pods, groups, facts.events_of(*owners)), *groups]


def _is_owned(metadata: Metadata, owners: Sequence[Metadata]) -> bool:
    return (owner := metadata.controller) is not None and any(owner.uid == o.uid for o in owners)
