"""The EndpointSlices that divert a Service. They are also all that the proxy is told."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from dra.base.errors import Problem
from dra.kube.objects import Metadata, OwnerReference, Struct
from dra.kube.services import (
    MANAGED_BY,
    SERVICE_NAME,
    Endpoint,
    EndpointSlice,
    Port,
    Service,
    ServicePort,
)

PROXY = "drayard-hold"
"""The name of the proxy's Deployment and Service, and of the ClusterRole that owns the slices."""
MANAGER = "hold.drayard.io"
WAKES = "drayard.io/wakes"
SELECTS = "drayard.io/selects"
"""The Service's selector, for the admission policies: none sees both a Service and a workload."""
PORTS = range(20000, 30000)
SERVICE_HEADER = "Drayard-Service"
"""In each answer that the proxy gives itself: the Service to which the port belongs."""
PROBE_AGENT = "drayard-controller"
"""The User-Agent with which the controller asks for that header."""

_KUBERNETES = "endpointslice-controller.k8s.io"


class Variant(Struct, frozen=True, order=True):
    kind: str
    name: str


class Wakes(Struct, frozen=True):
    """The value of the annotation WAKES: what a request wakes, in the slice's namespace."""

    version: Literal[1]
    model: str
    variants: tuple[Variant, ...]


def is_ours(endpoint_slice: EndpointSlice) -> bool:
    return endpoint_slice.metadata.labels.get(MANAGED_BY) == MANAGER


def wakes_of(endpoint_slice: EndpointSlice) -> Wakes | None:
    try:
        return msgspec.json.decode(endpoint_slice.metadata.annotations.get(WAKES, ""), type=Wakes)
    except (msgspec.DecodeError, RecursionError):
        return None


def ready_pods(found: Iterable[EndpointSlice]) -> list[tuple[EndpointSlice, Endpoint]]:
    """Those that Kubernetes itself has found by a Service's selector."""
    return [
        (endpoint_slice, endpoint)
        for endpoint_slice in found
        if endpoint_slice.metadata.labels.get(MANAGED_BY) == _KUBERNETES
        for endpoint in endpoint_slice.endpoints or ()
        if endpoint.is_ready_pod
    ]


def ports_of(found: Iterable[EndpointSlice]) -> dict[str, int]:
    """By the name of the Service's port."""
    return {
        port.name: port.port
        for endpoint_slice in found
        for port in endpoint_slice.ports or ()
        if port.port
    }


def selector_of(service: Service) -> str:
    return ",".join(f"{key}={value}" for key, value in service.spec.selector.items())


def candidate_ports(service: Service, port: ServicePort) -> Iterator[int]:
    """The same at each sleep, so that a port seldom changes hands."""
    first = zlib.crc32(f"{service.metadata.key}:{port.name}".encode())
    for step in range(len(PORTS)):
        yield PORTS[(first + step) % len(PORTS)]
    raise Problem(f"all {len(PORTS)} ports of the proxy are in use")


def diverting(
    service: Service,
    family: str,
    *,
    wakes: Wakes,
    ports: Mapping[str, int],
    proxies: Sequence[Endpoint],
    owner: OwnerReference,
) -> EndpointSlice:
    name = service.metadata.name
    metadata = Metadata(
        name=f"{name}.{family.lower()}.{MANAGER}",
        namespace=service.metadata.namespace,
        labels={SERVICE_NAME: name, MANAGED_BY: MANAGER},
        annotations={
            WAKES: msgspec.json.encode(wakes).decode(),
            SELECTS: selector_of(service),
        },
        owner_references=(owner,),
    )
    return EndpointSlice(
        metadata,
        address_type=family,
        endpoints=tuple(proxies) or None,
        ports=tuple(Port(name, port=number) for name, number in sorted(ports.items())),
    )
