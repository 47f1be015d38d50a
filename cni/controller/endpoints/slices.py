"""Which EndpointSlices should a Service have? No I/O.

An address is believed only from its IPAddress. A pod's author can write its network-status, and
any agent the status of a cluster-wide claim, but an agent holds addresses only for its own node.
It must also be in the network's pool when it is first listed. From then on it stays for as long as
its pod holds it, since no edit of a network takes an address from a running pod.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from cni.api.merge import Merged
from cni.controller.endpoints.objects import MANAGER, NETWORK, SELECTOR, Service
from cni.controller.workloads import Pod
from cni.ipam.objects import IpAddress, Parent
from dra.base.errors import Invalid
from dra.device import device_name, digest
from dra.kube.label_selectors import label_selector
from dra.kube.objects import Metadata, OwnerReference
from dra.kube.services import (
    MANAGED_BY,
    SERVICE_NAME,
    Conditions,
    Endpoint,
    EndpointSlice,
    Port,
    Target,
)

MAX_SELECTOR_BYTES = 4096
_ENDPOINTS_PER_SLICE = 100
"""On average at most. The API server takes ten times as many."""


class Subject(NamedTuple):
    """What a Service's annotations ask for."""

    network: str
    selects: Callable[[Mapping[str, str]], bool]
    subnets: tuple[IPv4Network | IPv6Network, ...] = ()
    fault: str = ""
    """Why there are no subnets, so that no further address can be listed."""


def subject_of(service: Service, networks: Merged) -> Subject:
    annotations = service.metadata.annotations
    if service.spec.selector or service.spec.cluster_ip != "None":
        raise Invalid(
            f"{NETWORK} is for a headless Service with no selector; "
            f"set `clusterIP: None`, and move the selector to the annotation {SELECTOR}"
        )
    for key in (NETWORK, SELECTOR):
        if not annotations.get(key, "").strip():
            raise Invalid(f"the annotation {key} is missing or empty; give it a value")
    asked, selects = annotations[NETWORK].strip(), _selector(annotations[SELECTOR])
    # Failing a network of that name, it is a NetworkAttachmentDefinition's.
    definition = asked if "/" in asked else f"{service.metadata.namespace}/{asked}"
    for name in (asked, device_name(definition)):
        network = networks.config.network(name)
        if network and network.pool:
            subnets = (ip_network(ip_range.subnet) for ip_range in network.pool.ranges)
            return Subject(name, selects, tuple(subnets))
        if network:
            fault = "has no pool, and only a pool's addresses can be verified; give it one"
            return Subject(name, selects, fault=f"the network {asked} {fault}")
        if name in networks.refused:
            fault = f"is refused, so no new pod is listed; see `drayard describe network {name}`"
            return Subject(name, selects, fault=f"the network {asked} {fault}")
    fault = f"there is no network {asked[:128]!r}; see `kubectl get networks`"
    return Subject(asked, selects, fault=fault)


def wanted(
    service: Service,
    subject: Subject,
    pods: Iterable[Pod],
    held_for: Callable[[Parent], Iterable[IpAddress]],
    present: Iterable[EndpointSlice] = (),
) -> list[EndpointSlice]:
    listed = {
        address for old in present for entry in old.endpoints or () for address in entry.addresses
    }
    groups: dict[tuple[str, tuple[Port, ...]], dict[str, Endpoint]] = defaultdict(dict)
    # Where two pods name one claim, only one has its interface, and the other is not ready.
    for pod in sorted(pods, key=lambda pod: (pod.is_ready, pod.metadata.name)):
        if pod.has_ended or not subject.selects(pod.metadata.labels):
            continue
        ports = tuple(_ports(service, pod))
        for address in _addresses(pod, subject, held_for, listed):
            family = f"IPv{ip_address(address).version}"
            if family in (service.spec.ip_families or (family,)):
                groups[family, ports][address] = _endpoint(service, pod, address)
    return [
        _slice(service, family, ports, number, endpoints)
        for (family, ports), by_address in groups.items()
        for number, endpoints in _buckets(by_address).items()
    ]


@lru_cache(maxsize=1024)
def _selector(text: str) -> Callable[[Mapping[str, str]], bool]:
    if len(text) > MAX_SELECTOR_BYTES:
        raise Invalid(f"{SELECTOR}: is longer than the limit of {MAX_SELECTOR_BYTES} bytes")
    try:
        return label_selector(text.strip())
    except Invalid as error:
        raise Invalid(f"{SELECTOR}: {error}") from error


def _addresses(
    pod: Pod,
    subject: Subject,
    held_for: Callable[[Parent], Iterable[IpAddress]],
    listed: Collection[str],
) -> Iterator[str]:
    namespace = pod.metadata.namespace
    claims = (Parent.of_claim(namespace, name) for name in pod.claim_names)
    for parent in (Parent.of_pod(namespace, pod.metadata.name), *claims):
        for found in held_for(parent):
            is_on_its_node = found.node_name and found.node_name == pod.spec.node_name
            name, address = found.metadata.name, ip_address(found.metadata.name)
            is_believed = name in listed or any(address in subnet for subnet in subject.subnets)
            if is_on_its_node and found.network == subject.network and is_believed:
                yield name


def _ports(service: Service, pod: Pod) -> Iterator[Port]:
    for port in service.spec.ports:
        target = port.target_port or port.port
        if number := target if isinstance(target, int) else pod.port_named(target, port.protocol):
            yield Port(port.name, port.protocol, number, port.app_protocol)


def _endpoint(service: Service, pod: Pod, address: str) -> Endpoint:
    metadata, is_terminating = pod.metadata, bool(pod.metadata.deletion_timestamp)
    is_ready = service.spec.publish_not_ready_addresses or (pod.is_ready and not is_terminating)
    return Endpoint(
        addresses=(address,),
        conditions=Conditions(is_ready, serving=pod.is_ready, terminating=is_terminating),
        hostname=pod.spec.hostname if pod.spec.subdomain == service.metadata.name else "",
        node_name=pod.spec.node_name,
        target_ref=Target("Pod", metadata.namespace, metadata.name, metadata.uid),
    )


def _buckets(endpoints: Mapping[str, Endpoint]) -> dict[int, list[Endpoint]]:
    """By a hash of the address, so that one pod's change rewrites one slice."""
    count = 1 << ((len(endpoints) - 1) // _ENDPOINTS_PER_SLICE).bit_length()
    buckets = defaultdict(list)
    for address in sorted(endpoints):
        buckets[int(digest(address), 16) % count].append(endpoints[address])
    return buckets


def _slice(
    service: Service, family: str, ports: tuple[Port, ...], number: int, endpoints: list[Endpoint]
) -> EndpointSlice:
    name, uid = service.metadata.name, service.metadata.uid
    shape = [(port.name, port.protocol, port.port) for port in ports]
    labels = {SERVICE_NAME: name, MANAGED_BY: MANAGER}
    metadata = Metadata(
        name=f"{name}-{family.lower()}-{digest(f'{uid} {shape}')}-{number}",
        namespace=service.metadata.namespace,
        labels=service.metadata.labels | labels | {"service.kubernetes.io/headless": ""},
        owner_references=(OwnerReference("v1", "Service", name, uid, controller=True),),
    )
    return EndpointSlice(metadata, family, tuple(endpoints), ports or None)
