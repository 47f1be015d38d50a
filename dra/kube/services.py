"""Services and EndpointSlices."""

from msgspec import field

from dra.kube.objects import Object, Resource, Struct

MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
SERVICE_NAME = "kubernetes.io/service-name"


class ServicePort(Struct, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    app_protocol: str | None = None
    target_port: int | str = 0


class ServiceSpec(Struct, frozen=True):
    cluster_ip: str = field(default="", name="clusterIP")
    selector: dict[str, str] = {}
    ports: tuple[ServicePort, ...] = ()
    ip_families: tuple[str, ...] = ()
    publish_not_ready_addresses: bool = False
    internal_traffic_policy: str = "Cluster"


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()


class Port(Struct, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    port: int | None = None
    app_protocol: str | None = None


class Conditions(Struct, frozen=True):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Target(Struct, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Endpoint(Struct, frozen=True):
    addresses: tuple[str, ...]
    conditions: Conditions = Conditions()
    hostname: str = ""
    node_name: str = ""
    target_ref: Target | None = None

    @property
    def is_ready_pod(self) -> bool:
        return bool(self.conditions.ready and self.target_ref and self.target_ref.kind == "Pod")


class EndpointSlice(Object, frozen=True):
    address_type: str
    endpoints: tuple[Endpoint, ...] | None = None
    ports: tuple[Port, ...] | None = None

    @property
    def service_key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.labels.get(SERVICE_NAME)}"


SERVICES = Resource("v1", "Service", "services", Service)
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", EndpointSlice)
