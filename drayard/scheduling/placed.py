"""Why is a pod that has a node not running, and how long did one that runs take to start?"""

from collections.abc import Iterator, Sequence

from dra.kube import resources as api
from drayard.scheduling import agents, extended, storage, timeline
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.diagnosis import cordoned
from drayard.scheduling.explanation import Explanation, last_warnings
from drayard.scheduling.formatting import short_list
from drayard.scheduling.multus import SERVE_IT, lacks_networks
from drayard.scheduling.placement import NOT_READY_TAINTS
from drayard.scheduling.pods import Event, Pod
from drayard.scheduling.reasons import Reason
from lvm import DRIVER as STORAGE_DRIVER

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


def explain(cluster: Cluster, pod: Pod, events: Sequence[Event]) -> Explanation:
    key, node = pod.metadata.key, pod.spec.node_name
    claims = [cluster.claims[name] for name in pod.claim_keys if name in cluster.claims]
    stages = tuple(timeline.stages(pod, claims, events))
    of_node = list(_node_problems(cluster, pod, claims))
    ending = ", and is being deleted" if pod.metadata.deletion_timestamp else ""
    if pod.finished:
        detail = f": {pod.status.message}" if pod.status.message else ""
        summary = f"{key} has {pod.status.phase.lower()}{detail}{ending}"
        found = [*(of_node if ending else ()), *_failures(pod)]
        return Explanation(key, "finished", summary, tuple(found), stages=stages)
    reasons = [*of_node, *_device_problems(cluster, pod, claims)]
    reasons += extended.remarks_on(pod, cluster.minor)
    stopped = _stopped(pod, events)
    if pod.status.phase == "Running" and not stopped:
        if lacks_networks(pod.metadata):
            text = "it has Multus's annotation, and nothing has given it those networks"
            reasons.append(Reason("unserved", text, SERVE_IT))
        reasons += _unready(pod, events)
        summary = f"{key} is running on {node}{ending}"
        return Explanation(key, "running", summary, tuple(reasons), stages=stages)
    reasons += [_warning(event) for event in last_warnings(events) if not _is_before_binding(event)]
    reasons += filter(None, stopped.values())
    summary = f"{key} is on {node} and has not started{ending}"
    if pod.status.phase == "Running":
        subject = "container {} is" if len(stopped) == 1 else "containers {} are"
        summary = f"{key} is on {node}, and its {subject.format(short_list(stopped))} not running"
    if not reasons:
        summary += "; nothing has reported an error"
    blind = pod.spec.resource_claims and not cluster.sees("claims", pod.metadata.namespace)
    remarks = (
        ("partial answer: you may not list resourceclaims, which hold CNI errors",) if blind else ()
    )
    return Explanation(key, "starting", summary, tuple(dict.fromkeys(reasons)), remarks=remarks)


def _stopped(pod: Pod, events: Sequence[Event]) -> dict[str, Reason | None]:
    """The containers that should run and do not, each with what no event says of it."""
    told = [event.message for event in last_warnings(events)]
    stopped: dict[str, Reason | None] = {}
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if wait := container.state.waiting:
            text = f"container {container.name}: {wait.reason}: {wait.message}".removesuffix(": ")
            is_told = wait.message and any(wait.message in message for message in told)
            is_news = wait.reason not in _ORDINARY_WAITS and not is_told
            stopped[container.name] = Reason("container", text) if is_news else None
    for name, code in _exits(pod).items():
        text = f"container {name} exited with code {code} and has not started again"
        stopped[name] = Reason("container", text)
    return stopped


def _exits(pod: Pod) -> dict[str, int]:
    """The exit codes of the containers that have failed, or that should run for ever.

    The phase stays Running while a restart is held back, and the state may stay `terminated`.
    """
    policies = {container.name: container.restart_policy for container in pod.spec.init_containers}
    for container in pod.spec.containers:
        policies[container.name] = container.restart_policy or pod.spec.restart_policy
    return {
        status.name: ended.exit_code
        for status in (*pod.status.init_container_statuses, *pod.status.container_statuses)
        if (ended := status.state.terminated)
        and (ended.exit_code or policies.get(status.name) == "Always")
    }


def _failures(pod: Pod) -> Iterator[Reason]:
    for name, code in _exits(pod).items() if pod.status.phase == "Failed" else ():
        fix = f"see `kubectl -n {pod.metadata.namespace} logs {pod.metadata.name} -c {name}`"
        yield Reason("container", f"container {name} exited with code {code}", fix)


def _unready(pod: Pod, events: Sequence[Event]) -> Iterator[Reason]:
    ready = pod.condition("Ready")
    if ready.status == "False" and not pod.metadata.deletion_timestamp:
        probes = (event.message for event in last_warnings(events) if event.reason == "Unhealthy")
        yield Reason("container", f"it is not ready: {next(probes, ready.message)}".rstrip(": "))


def _node_problems(
    cluster: Cluster, pod: Pod, claims: Sequence[api.ResourceClaim]
) -> Iterator[Reason]:
    node = pod.spec.node_name
    if any(taint.key in NOT_READY_TAINTS for taint in cluster.node(node).spec.taints):
        yield Reason("node-taint", f"the node {node} is not ready", "see kubectl describe node")
    drivers = {result.driver for result in _results(claims) if result.driver in DRIVERS}
    if storage.is_used_by(cluster, pod):
        drivers.add(STORAGE_DRIVER)
    find = agents.absence if pod.status.phase == "Pending" else agents.trouble
    yield from dict.fromkeys(filter(None, (find(cluster, node, name) for name in sorted(drivers))))


def _device_problems(
    cluster: Cluster, pod: Pod, claims: Sequence[api.ResourceClaim]
) -> Iterator[Reason]:
    for claim in claims:
        if not claim.status.allocation:
            text = f"the claim {claim.metadata.name} has no devices: the pod bypassed the scheduler"
            yield Reason("claim", text, "choose the node with a nodeSelector, not with nodeName")
        for device in claim.status.devices:
            for condition in device.conditions or ():
                if condition.type == "Ready" and condition.status == "False":
                    text = f"{device.device} is not ready: {condition.message or condition.reason}"
                    yield Reason("device", text)
    for container in pod.status.container_statuses:
        for status in container.allocated_resources_status:
            if any(resource.health == "Unhealthy" for resource in status.resources):
                yield Reason("device", f"a device of {status.name} is unhealthy")
    held = {(each.driver, each.pool.rpartition("/")[2], each.device) for each in _results(claims)}
    for reported, cordon in cluster.cordons.get(pod.spec.node_name, ()):
        if reported.key in held:
            yield cordoned(pod.spec.node_name, cordon, [str(reported)])
    for pvc in filter(None, map(cluster.pvcs.get, pod.pvcs)):
        yield from storage.cordon_on(cluster, pvc)


def _results(claims: Sequence[api.ResourceClaim]) -> Iterator[api.Result]:
    for claim in claims:
        yield from claim.status.allocation.devices.results if claim.status.allocation else ()


def _is_before_binding(event: Event) -> bool:
    """A pod that has a node has got past these."""
    return "Scheduling" in event.reason or event.reason == "FailedResourceClaimCreation"


def _warning(event: Event) -> Reason:
    if event.reason != "FailedPrepareDynamicResources":
        return Reason("event", f"{event.reason}: {event.message}")
    text = event.message.removeprefix("Failed to prepare dynamic resources: ")
    if "is not registered" in text:
        return Reason("prepare", text, "check that the driver's pod runs on the node")
    return Reason("prepare", text)
