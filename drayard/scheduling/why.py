"""Why is this pod not running?"""

from collections.abc import Iterator, Sequence

from cni.multus.controller.record import TEMPLATE
from dra.kube import resources as api
from drayard.scheduling import (
    datasets,
    extended,
    network_access,
    placed,
    scheduler_quirks,
    vfio_access,
)
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.explanation import Explanation, State, last_warnings, refusal
from drayard.scheduling.fit import fit, impossible, unchecked
from drayard.scheduling.formatting import counted, short_list
from drayard.scheduling.pods import Event, Pod
from drayard.scheduling.reasons import Fit, Reason
from drayard.scheduling.storage import VolumeCheck

_MOST_USERS = 256


def why(cluster: Cluster, pod: Pod, events: Sequence[Event] = ()) -> Explanation:
    """`events` are the pod's and its PVCs'. They alone hold the errors of prepare."""
    key, namespace = pod.metadata.key, pod.metadata.namespace
    own = [event for event in events if event.involved_object.uid in ("", pod.metadata.uid)]
    if pod.finished or pod.spec.node_name:
        return placed.explain(cluster, pod, own)
    claims, reasons = _claims(cluster, pod, own)
    wanted = {name: claim.spec for name, claim in claims.items() if not claim.status.allocation}
    volumes = VolumeCheck(cluster, events)
    volumes.add_pod(pod, wanted)
    reasons += impossible(cluster, wanted)
    reasons += (
        each for spec in wanted.values() for each in datasets.obstacles(cluster, namespace, spec)
    )
    reasons += _held_back(pod)
    allocated = [claim for claim in claims.values() if claim.status.allocation]
    nodes = []
    if not reasons and all(reason.doubt for reason in volumes.reasons):
        nodes = fit(cluster, pod.spec, wanted, allocated=allocated, volumes=volumes.on)
    further = [*volumes.reasons, *extended.remarks_on(pod, cluster.minor)]
    for claim in claims.values():
        further += network_access.obstacles(cluster, namespace, claim.spec)
        further += vfio_access.obstacles(cluster, claim.spec)
    reasons += [reason for reason in further if not reason.doubt]
    remarks = cluster.remarks
    if beyond := [*unchecked(pod.spec), *["persistent volumes"] * volumes.unchecked]:
        remarks.append(f"not checked: {', '.join(beyond)}")
    state, summary = _verdict(reasons, nodes, partial=bool(remarks))
    reasons += [reason for reason in further if reason.doubt]
    if claims and "rules" in cluster.unseen and state != "blocked":
        remarks.append("not checked: DeviceTaintRules, which you may not list")
    summary, said = f"{key} is Pending: {summary}", pod.condition("PodScheduled").message
    if state == "fits":
        remarks += scheduler_quirks.overlooked(wanted.values(), said)
    return Explanation(key, state, summary, tuple(reasons), tuple(nodes), tuple(remarks), said)


def _held_back(pod: Pod) -> Iterator[Reason]:
    if gates := short_list(gate.name for gate in pod.spec.scheduling_gates):
        fix = "the controller that set a gate removes it"
        yield Reason("gate", f"the scheduling gate {gates} holds it back", fix)
    # The scheduler found devices, and the API server would not let it write them down.
    said = pod.condition("PodScheduled").message
    if "denied the request" in said or "failed calling webhook" in said:
        yield refusal(f"its allocation is refused: {said}", "admission", "lift what refuses it")


def _verdict(reasons: list[Reason], nodes: list[Fit], *, partial: bool) -> tuple[State, str]:
    if any(not reason.doubt for reason in reasons):
        return "blocked", "no node can take it until this is fixed"
    total = counted(len(nodes), "node")
    fitting = sum(node.fits is True for node in nodes)
    if not fitting:
        if reasons or any(node.fits is None for node in nodes) or (partial and not nodes):
            return "unsure", "no node is known to have room for it"
        return "blocked", f"it fits on 0 of {total}"
    aborting = [
        node.node
        for node in nodes
        if any(reason.kind in scheduler_quirks.ABORTING for reason in node.reasons)
    ]
    summary = f"it fits on {fitting} of {total}"
    if aborting:
        return (
            "unsure",
            f"{summary}, but an error on {short_list(aborting, 3)} can stop the scheduler",
        )
    if partial:
        return "unsure", f"{summary}, as far as could be checked"
    return "fits", f"{summary} now, so the scheduler should place it at its next try"


def _claims(
    cluster: Cluster, pod: Pod, events: Sequence[Event]
) -> tuple[dict[str, api.ResourceClaim], list[Reason]]:
    claims: dict[str, api.ResourceClaim] = {}
    reasons = []
    for entry in pod.spec.resource_claims:
        name = pod.claim_name(entry)
        claim = cluster.claims.get(f"{pod.metadata.namespace}/{name}")
        if name is None:
            reasons.append(_unmade(pod, entry.resource_claim_template_name, events))
        elif claim:
            if claim not in claims.values():
                claims[entry.name] = claim
                reasons += _unusable(claim, pod)
        elif f"{pod.metadata.namespace}/{name}" in cluster.unreadable.get("claims", ()):
            reasons.append(Reason("unchecked", f"the claim {name} cannot be read", doubt=True))
        elif name and not cluster.sees("claims", pod.metadata.namespace):
            reasons.append(Reason("unchecked", f"you may not read the claim {name}", doubt=True))
        elif name:
            text = f"the ResourceClaim {pod.metadata.namespace}/{name} does not exist"
            reasons.append(Reason("claim", text, "create it, in the pod's namespace"))
    return claims, reasons


def _unmade(pod: Pod, template: str | None, events: Sequence[Event]) -> Reason:
    warnings = {event.reason: event.message for event in last_warnings(events)}
    errors = [message for reason, message in warnings.items() if "ResourceClaim" in reason]
    text = ": ".join(
        [f"no claim has been made from the ResourceClaimTemplate {template}", *errors[:1]]
    )
    fix = f"check that the template exists in the namespace {pod.metadata.namespace}"
    is_missing = all("not found" in error for error in errors)
    if template == pod.metadata.labels.get(TEMPLATE) and is_missing:
        text = f"the controller has not made the template {template} for the pod's Multus networks"
        fix = "it does so within seconds; if this lasts, `drayard doctor` says whether it runs"
        if failure := warnings.get("TemplateFailed"):
            text, fix = failure, "remove that obstacle, and the controller tries again"
    return refusal(text, "claim", fix)


def _unusable(claim: api.ResourceClaim, pod: Pod) -> Iterator[Reason]:
    name, users = claim.metadata.name, claim.status.reserved_for
    group = pod.spec.scheduling_group.pod_group_name
    if claim.metadata.deletion_timestamp:
        yield Reason("claim", f"the claim {name} is being deleted", "create it again afterwards")
    if len(users) >= _MOST_USERS and not any(
        user.covers(pod.metadata.uid, group) for user in users
    ):
        text = f"the claim {name} already serves {len(users)} pods, which is the limit"
        yield Reason("claim", text, "use a second claim")
