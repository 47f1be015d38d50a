"""Pods that have not started, each with what `drayard why` says of it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from dra.kube.errors import ApiError
from drayard.console import filters
from drayard.console.filters import Filter
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.explanation import Explanation
from drayard.scheduling.pods import Event, Pod
from drayard.scheduling.reasons import Line, Reason
from drayard.scheduling.requests import demands
from drayard.scheduling.why import why

MOST_PODS = 25
"""Each costs a search of every node."""
_USUAL_START = timedelta(minutes=2)

Events = Sequence[Event] | ApiError


class Choice(Struct, frozen=True):
    pods: list[Pod]
    matching: int


class Verdict(Struct, frozen=True):
    subject: str
    reasons: tuple[Reason, ...]


class Waiting(Struct, frozen=True):
    pod: str
    since: str | None
    state: str
    summary: str
    verdicts: list[Verdict]
    remarks: list[str]
    scheduler: str


class Queue(Struct, frozen=True):
    pods: list[Waiting]
    matching: int


def choose(cluster: Cluster, text: str) -> Choice:
    """Those that have waited longest, of the pods that the filter `text` finds."""
    wanted = Filter(text)
    pods = [pod for pod in cluster.pending if wanted.finds(_texts(cluster, pod))]
    pods.sort(key=lambda pod: pod.metadata.creation_timestamp or "")
    return Choice(pods[:MOST_PODS], len(pods))


def subjects(cluster: Cluster, pod: Pod) -> list[str]:
    """The UIDs of those whose events may say what holds it up."""
    unmade = any(pod.claim_name(entry) is None for entry in pod.spec.resource_claims)
    own = [pod.metadata.uid] if pod.spec.node_name or unmade or pod.pvcs else []
    pvcs = filter(None, map(cluster.pvcs.get, pod.pvcs))
    return own + [pvc.metadata.uid for pvc in pvcs if pvc.status.phase != "Bound"]


def explained(cluster: Cluster, choice: Choice, events: Sequence[Events]) -> Queue:
    pods = [
        _waiting(cluster, pod, pod_events)
        for pod, pod_events in zip(choice.pods, events, strict=True)
    ]
    return Queue(pods, choice.matching)


def verdicts(lines: Sequence[Line]) -> list[Verdict]:
    return [Verdict(line.subject, line.reasons) for line in lines]


def _texts(cluster: Cluster, pod: Pod) -> Iterator[str]:
    """Its name and its node, and what it asks for or has been given."""
    yield from (pod.metadata.key, pod.spec.node_name, *pod.claim_keys, *pod.pvcs)
    yield from (name for container in pod.spec.containers for name in container.resources.asked)
    for claim in filter(None, map(cluster.claims.get, pod.claim_keys)):
        for request in claim.spec.devices.requests:
            for demand in demands(request).values():
                yield demand.device_class_name
                yield from (entry.cel.expression for entry in demand.selectors if entry.cel)
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        held = {(result.driver, result.pool, result.device) for result in results}
        for device in cluster.devices_on(pod.spec.node_name) if held else ():
            if (device.driver, device.pool.name, device.name) in held:
                yield from filters.of_device(device)


def _state(found: Explanation, pod: Pod) -> str:
    """To `why`, a pod is starting from when it has a node, whatever happens to it there."""
    if found.state != "starting":
        return found.state
    if any(not reason.doubt for reason in found.reasons):
        return "stuck"
    since = pod.condition("PodScheduled").last_transition_time or pod.metadata.creation_timestamp
    is_late = since and datetime.now(UTC) - datetime.fromisoformat(since) > _USUAL_START
    return "late" if is_late else "starting"


def _waiting(cluster: Cluster, pod: Pod, events: Events) -> Waiting:
    unread = [f"cannot read the pod's events: {events}"] if isinstance(events, ApiError) else []
    found, key = why(cluster, pod, () if isinstance(events, ApiError) else events), pod.metadata.key
    own = [Verdict(pod.spec.node_name or "the pod", found.reasons)] if found.reasons else []
    return Waiting(
        pod=key,
        since=pod.metadata.creation_timestamp,
        state=_state(found, pod),
        summary=found.summary.replace(f"{key} is Pending: ", "").replace(key, "it"),
        verdicts=own + verdicts(found.lines),
        remarks=[remark for remark in found.remarks if remark not in cluster.remarks] + unread,
        scheduler=found.scheduler,
    )
