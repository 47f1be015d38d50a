"""Which Services may be diverted, and when. Nothing here does I/O."""

from collections.abc import Iterable, Sequence

from dra.kube.services import Service, ServicePort
from drayard.addons.idle.hold.slices import Variant, Wakes
from drayard.addons.idle.workloads import HOLD, MODEL_ID, Workload

_NOT_HTTP1 = {"https", "tls", "grpc", "grpcs", "http2", "h2c", "wss"}


def http_ports(service: Service) -> list[ServicePort]:
    """The TCP ports, but for those whose `appProtocol`, or else name, says TLS or HTTP/2."""

    def protocol(port: ServicePort) -> str:
        return (port.app_protocol or port.name).lower().rpartition("/")[2].partition("-")[0]

    return [
        port
        for port in service.spec.ports
        if port.protocol == "TCP" and protocol(port) not in _NOT_HTTP1
    ]


def selects(service: Service, workload: Workload) -> bool:
    selector = service.spec.selector
    return bool(selector) and selector.items() <= workload.spec.template.metadata.labels.items()


def why_not_held(workload: Workload, service: Service, neighbours: Iterable[Workload]) -> str:
    """`neighbours` are all the workloads of the namespace."""
    name, spec = service.metadata.name, service.spec
    if not workload.model:
        return f"{workload} has no annotation {MODEL_ID}; add one"
    if not selects(service, workload):
        return f"service/{name} does not select the pods of {workload}; check its selector"
    if spec.cluster_ip in ("", "None"):
        return f"service/{name} has no cluster IP; name a Service that is not headless"
    if spec.publish_not_ready_addresses:
        return f"service/{name} leads to pods that are not ready; drop publishNotReadyAddresses"
    if spec.internal_traffic_policy == "Local":
        return f"service/{name} cannot lead to another node; set internalTrafficPolicy to Cluster"
    if not http_ports(service):
        return f"service/{name} has no port for plain HTTP/1, and no other protocol can be held"
    for other in neighbours:
        if other.spec.replicas and selects(service, other) and name not in other.held_services:
            return f"service/{name} also selects {other}; give that the annotation {HOLD} too"
    return ""


def is_serving(workload: Workload) -> bool:
    """Whether it has a ready pod, and is not about to lose it."""
    return bool(workload.spec.replicas and workload.status.ready_replicas and not workload.record)


def is_back(workload: Workload) -> bool:
    """The same after a wake, when its status may still count the pods from before the sleep."""
    is_current = workload.status.observed_generation >= workload.metadata.generation
    return is_current and is_serving(workload)


def is_expected_back(workload: Workload) -> bool:
    """A workload that somebody else scaled to zero is not woken, so nothing should wait for it."""
    return bool(workload.spec.replicas or workload.asleep)


def must_withdraw(holders: Sequence[Workload]) -> bool:
    """Whether all of a Service's pods are about to stop, and some would not wait for kube-proxy."""
    return all(workload.record for workload in holders) and not all(
        workload.has_pre_stop for workload in holders
    )


def wakes(holders: Sequence[Workload], neighbours: Iterable[Workload]) -> Wakes:
    """A request wakes every variant of the models behind its Service."""
    models = {workload.model for workload in holders if workload.model}
    variants = (
        Variant(workload.kind, workload.metadata.name)
        for workload in neighbours
        if workload.model in models
    )
    return Wakes(1, min(models).id, tuple(sorted(variants)))
