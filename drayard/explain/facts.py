"""Fetching what `why` needs to know about some pods and PVCs, and no more."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dra.kube.client import Kube
from dra.kube.errors import Forbidden
from dra.kube.objects import Metadata
from drayard.explain.lean import Trimmer
from drayard.scheduling import datasets
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.explanation import Explanation
from drayard.scheduling.loading import NETWORK_PARTS, Loader, Narrowing
from drayard.scheduling.pods import EVENTS, Event, Pod
from drayard.scheduling.why import why
from lvm import DRIVER

_MOST_QUERIES = 32
_NO_EVENTS = "partial answer: you may not list events, which hold the kubelet's errors"


class Facts(NamedTuple):
    cluster: Cluster
    events: dict[str, list[Event]] | None
    """By the UID of their object. None where the user may not list them."""

    def events_of(self, *objects: Metadata) -> list[Event]:
        return [event for each in objects for event in (self.events or {}).get(each.uid, ())]

    def current(self, pod: Pod) -> Pod:
        """The scheduler may have placed it since it was read, and its claims would look taken."""
        return self.cluster.pods.get(pod.metadata.key, pod)

    def explain(self, pod: Pod) -> Explanation:
        pod = self.current(pod)
        pvcs = (self.cluster.pvcs[key].metadata for key in pod.pvcs if key in self.cluster.pvcs)
        answer = why(self.cluster, pod, self.events_of(pod.metadata, *pvcs))
        if self.events is None and answer.state == "starting":
            return replace(answer, remarks=(*answer.remarks, _NO_EVENTS))
        return answer


async def gather(
    kube: Kube,
    namespace: str,
    pods: Sequence[Pod],
    *,
    pvcs: Collection[str] = (),
    owners: Iterable[Metadata] = (),
) -> Facts:
    """`pvcs` are the keys of further ones, and `owners` are objects whose events matter too."""
    keys = {*pvcs, *(key for pod in pods for key in pod.pvcs)}
    loader, trimmer = Loader(kube, namespace), Trimmer(pods, keys)
    cluster = await loader.add(
        pvcs=Narrowing(keys), **{"storage_classes": Narrowing()} if keys else {}
    )
    unbound = any(not pvc.spec.volume_name for pvc in cluster.pvcs.values())
    bound = {pvc.spec.volume_name for pvc in cluster.pvcs.values()} - {""}
    if any(not pod.spec.node_name and not pod.finished for pod in pods):
        parts = _for_scheduling(trimmer, namespace)
    elif pvcs:
        parts = _for_pvcs(trimmer, namespace, unbound=unbound)
    else:
        parts = _for_placed(trimmer, pods)
    if keys:
        parts["pvs"] = Narrowing(bound)
        parts["volumes"] = Narrowing(
            None if unbound else bound, trim=trimmer.volume, quiet=not unbound
        )
    cluster = await loader.add("controllers", **parts)
    claims = filter(None, (cluster.claims.get(key) for pod in pods for key in pod.claim_keys))
    if any(datasets.is_wanted(claim.spec) for claim in claims):
        cluster = await loader.add("datasets")
    about = [*owners, *(each.metadata for each in (*pods, *cluster.pvcs.values()))]
    return Facts(cluster, await _events(kube, about))


def _for_scheduling(trimmer: Trimmer, namespace: str) -> dict[str, Narrowing]:
    return dict.fromkeys(("classes", "rules", "namespaces", *NETWORK_PARTS), Narrowing()) | {
        "slices": Narrowing(trim=trimmer.slice),
        "claims": Narrowing(trim=trimmer.claim),
        "nodes": Narrowing(trim=trimmer.node),
        "pods": Narrowing(trim=trimmer.pod),
        "agents": Narrowing(trim=trimmer.agent),
    }


def _for_pvcs(trimmer: Trimmer, namespace: str, *, unbound: bool) -> dict[str, Narrowing]:
    return {
        "slices": Narrowing(fields=f"spec.driver={DRIVER}", trim=trimmer.slice, quiet=True),
        "claims": Narrowing(None if unbound else (), trim=trimmer.claim),
        "nodes": Narrowing(trim=trimmer.node, quiet=not unbound),
        "pods": Narrowing(fields=f"metadata.namespace={namespace}", trim=trimmer.pod, quiet=True),
        "agents": Narrowing(trim=trimmer.agent),
    }


def _for_placed(trimmer: Trimmer, pods: Sequence[Pod]) -> dict[str, Narrowing]:
    nodes = {pod.spec.node_name for pod in pods} - {""}
    on_it = f"spec.nodeName={min(nodes)}" if len(nodes) == 1 else ""
    return {
        "claims": Narrowing({key for pod in pods for key in pod.claim_keys}),
        "nodes": Narrowing(nodes, quiet=True),
        "slices": Narrowing(None if nodes else (), on_it, trimmer.slice, quiet=True),
        "agents": Narrowing(None if nodes else (), on_it, trimmer.agent),
    }


async def _events(kube: Kube, objects: Sequence[Metadata]) -> dict[str, list[Event]] | None:
    """Those of a few objects are asked for one by one, and those of many by namespace."""
    uids = {each.uid for each in objects}
    queries = {(each.namespace, f"involvedObject.uid={each.uid}") for each in objects}
    if len(queries) > _MOST_QUERIES:
        queries = {(namespace, "") for namespace, _ in queries}
    found = defaultdict(list)

    async def read(namespace: str, fields: str) -> None:
        async for page in kube.pages(EVENTS, namespace=namespace, fields=fields):
            for event in page.items:
                if event.involved_object.uid in uids:
                    found[event.involved_object.uid].append(event)

    try:
        await asyncio.gather(*(read(*query) for query in queries))
    except Forbidden:
        return None
    return found
