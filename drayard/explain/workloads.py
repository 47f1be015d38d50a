"""Why has this workload fewer pods at work than it wants?"""

from collections.abc import Iterator, Sequence
from typing import Any

from dra.kube.objects import Condition, Object, Resource, Struct
from drayard.addons.idle.workloads import ASLEEP, HOLD, LabelSelector
from drayard.scheduling.explanation import Explanation, State, last_warnings, refusal
from drayard.scheduling.formatting import counted
from drayard.scheduling.pods import Event, Pod
from drayard.scheduling.reasons import Reason

_WORST_FIRST: tuple[State, ...] = ("blocked", "unsure", "fits", "starting")


class _Spec(Struct, frozen=True):
    selector: LabelSelector = LabelSelector()
    replicas: int = 1
    paused: bool = False
    pod_management_policy: str = ""
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False


class _Status(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: int = 0
    desired_number_scheduled: int = 0


class Workload(Object, frozen=True):
    """The fields of every kind, each of which has its own few."""

    spec: _Spec = _Spec()
    status: _Status = _Status()

    def condition(self, type: str) -> Condition | None:
        """If it is true."""
        true = (each for each in self.status.conditions if each.status == "True")
        return next((condition for condition in true if condition.type == type), None)


KINDS: dict[str, Resource[Any]] = {
    kind.lower(): Resource(version, kind, f"{kind.lower()}s", Workload)
    for version, kind in (
        *(("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
        ("batch/v1", "Job"),
    )
}


def why_workload(
    kind: str,
    workload: Workload,
    pods: Sequence[Pod],
    groups: Sequence[Explanation],
    events: Sequence[Event],
) -> Explanation:
    """`groups` explain its `pods`. `events` are its own, and those of its ReplicaSets."""
    key, wanted = workload.metadata.key, _wanted(kind, workload)
    live = [pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp]
    ready = sum(pod.condition("Ready").status == "True" for pod in live)
    state: State
    reasons: Sequence[Reason] = ()
    if rest := _at_rest(kind, workload):
        state, summary, reasons = rest
    else:
        summary = f"has {ready} of {counted(wanted, 'pod')} ready"
        if len(live) < wanted:
            summary += f"; {wanted - len(live)} cannot be created yet"
        reasons = list(_obstacles(kind, workload, pods, events, lacking=len(live) < wanted))
        states = {group.state for group in groups}
        states |= {"unsure" if reason.doubt else "blocked" for reason in reasons}
        at_best: State = "running" if ready >= wanted else "starting"
        state = next((each for each in _WORST_FIRST if each in states), at_best)
    return Explanation("", state, f"{kind} {key} {summary}", tuple(reasons), object=f"{kind}/{key}")


def _wanted(kind: str, workload: Workload) -> int:
    spec, status = workload.spec, workload.status
    if kind == "job":
        # With no count of completions, it starts no more pods once one has succeeded.
        left = (spec.completions or spec.parallelism) - status.succeeded
        return (
            0 if status.succeeded and not spec.completions else max(min(spec.parallelism, left), 0)
        )
    return status.desired_number_scheduled if kind == "daemonset" else spec.replicas


def _at_rest(kind: str, workload: Workload) -> tuple[State, str, list[Reason]] | None:
    """Where it wants no pod."""
    annotations = workload.metadata.annotations
    if workload.condition("Complete"):
        return "finished", "has completed", []
    if failed := workload.condition("Failed"):
        fix = "correct what made its pods fail, and create the Job again"
        return "finished", "has failed", [Reason("workload", failed.message or failed.reason, fix)]
    if workload.spec.suspend:
        fix = "set spec.suspend to false; if a queue such as Kueue manages it, that does so"
        return "stopped", "is suspended", [Reason("workload", "it makes no pods meanwhile", fix)]
    if kind == "daemonset" and not workload.status.desired_number_scheduled:
        fix = "check its nodeSelector, affinity and tolerations"
        return "stopped", "wants no pod", [Reason("workload", "it selects no node", fix)]
    if kind == "job" or workload.spec.replicas:
        return None
    if ASLEEP not in annotations:
        return "stopped", "is scaled to zero", []
    text = "Drayard scaled it to zero, since its model was idle"
    if service := annotations.get(HOLD):
        text += f"; a request to the Service {service} is held, and wakes it"
    fix = "`drayard idle wake` wakes it now, and `drayard idle status` says more"
    return "stopped", "is asleep", [Reason("asleep", text, fix)]


def _obstacles(
    kind: str, workload: Workload, pods: Sequence[Pod], events: Sequence[Event], *, lacking: bool
) -> Iterator[Reason]:
    """A Deployment may have all of its old pods, and still be unable to make a new one."""
    failure = workload.condition("ReplicaFailure")
    refused = [each for each in last_warnings(events) if each.reason == "FailedCreate"]
    newest = max((pod.metadata.creation_timestamp or "" for pod in pods), default="")
    unready = (pod for pod in pods if pod.condition("Ready").status != "True")
    awaited = next(unready, None) if workload.spec.pod_management_policy == "OrderedReady" else None
    if failure or (lacking and not awaited and refused and refused[-1].time >= newest):
        message = failure.message if failure else refused[-1].message
        text = f"its pods cannot be created: {message.removeprefix('Error creating: ')}"
        yield refusal(text, "admission", "correct its pod template, or lift what refuses it")
    elif not lacking:
        return
    elif workload.spec.paused:
        yield Reason("workload", "its rollout is paused", "kubectl rollout resume it")
    elif awaited:
        text = f"it makes its pods in order, and waits until {awaited.metadata.name} is ready"
        yield Reason("workload", text, "mend that pod")
    elif kind == "job" and any(pod.status.phase == "Failed" for pod in pods):
        yield Reason("workload", "a pod has failed, and it waits a while before it makes the next")
    else:
        fix = "if this lasts, check that kube-controller-manager runs"
        yield Reason("workload", "no event says why it has not made its pods", fix, doubt=True)
