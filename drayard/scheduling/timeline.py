"""How long each stage of a pod's start took, from the times in its status, claims and events."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from dra.kube import resources as api
from drayard.scheduling.explanation import Stage, last_warnings
from drayard.scheduling.formatting import brief
from drayard.scheduling.pods import ContainerStatus, Event, Pod

_SLOW_SECONDS = 2
_WARNINGS = {
    "scheduling": ("FailedScheduling", "FailedResourceClaimCreation"),
    "prepare": ("FailedPrepareDynamicResources", "FailedMount", "FailedCreatePodSandBox"),
    "attach": ("NetworkAttachFailed",),
    "containers": ("Failed",),
}


def stages(pod: Pod, claims: Sequence[api.ResourceClaim], events: Sequence[Event]) -> list[Stage]:
    """Up to its containers' first start. After a restart, only the scheduling is still known."""
    found, before = [], pod.metadata.creation_timestamp
    for name, end in _ends(pod, claims, events):
        if not before or not end:
            break
        # The times are those of several machines.
        seconds = max(int((_parse(end) - _parse(before)).total_seconds()), 0)
        found.append(Stage(name, seconds, _delay(name, events) if seconds >= _SLOW_SECONDS else ""))
        before = max(before, end)
    return found


def spell(seconds: int) -> str:
    minutes, hours = seconds // 60, seconds // 3600
    if hours:
        return f"{hours} h {minutes % 60} min"
    return f"{minutes} min {seconds % 60} s" if minutes else f"{seconds} s"


def _ends(
    pod: Pod, claims: Sequence[api.ResourceClaim], events: Sequence[Event]
) -> Iterator[tuple[str, str | None]]:
    yield "scheduling", pod.condition("PodScheduled").last_transition_time
    inits, mains = pod.status.init_container_statuses, pod.status.container_statuses
    if any(status.restart_count for status in (*inits, *mains)) or not _starts(mains):
        return
    first = min(_starts((*inits, *mains)))
    # An agent that restarts reports its interfaces anew, and that time says nothing.
    attached = max((time for time in _attach_times(claims) if time <= first), default="")
    # The kubelet turns to the images once there is a sandbox, and sets the condition later.
    pulls = (event.first_timestamp for event in events if event.reason in ("Pulling", "Pulled"))
    sandbox = pod.condition("PodReadyToStartContainers").last_transition_time
    yield "prepare", min(filter(None, (*pulls, sandbox, attached, first)))
    if attached:
        yield "attach", attached
    yield "containers", max(_starts(mains))


def _starts(statuses: Iterable[ContainerStatus]) -> list[str]:
    states = (status.state.running or status.state.terminated for status in statuses)
    return [state.started_at for state in states if state and state.started_at]


def _attach_times(claims: Sequence[api.ResourceClaim]) -> Iterator[str]:
    for device in (device for claim in claims for device in claim.status.devices):
        for condition in device.conditions or ():
            if device.network_data and (condition.type, condition.status) == ("Ready", "True"):
                yield condition.last_transition_time or ""


def _delay(stage: str, events: Sequence[Event]) -> str:
    warnings = [event for event in last_warnings(events) if event.reason in _WARNINGS[stage]]
    if not warnings:
        pulled = (event.message for event in events if event.message.startswith("Successfully pul"))
        return brief(next(pulled, "")) if stage == "containers" else ""
    if "unresolvable CDI devices" in warnings[-1].message:
        return (
            "its interfaces were not attached at the kubelet's first try, so it waited for another"
        )
    return brief(warnings[-1].message, 400)


def _parse(time: str) -> datetime:
    return datetime.fromisoformat(time)
