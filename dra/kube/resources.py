"""The objects of `resource.k8s.io/v1`."""

from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import field
from msgspec.structs import force_setattr

from dra.kube.objects import Condition as Condition
from dra.kube.objects import NodeSelector, Object, Pod, Resource, Struct, Taint, Toleration

_Bool = bool
_Int = int
T = TypeVar("T")

# The API server writes two lists as null when they are empty. Their structs turn that into ().
if TYPE_CHECKING:
    _Nullable = tuple[T, ...]
else:
    _Nullable = tuple[T, ...] | None


class Attribute(Struct, frozen=True):
    string: str | None = None
    int: _Int | None = None
    bool: _Bool | None = None
    version: str | None = None
    strings: tuple[str, ...] = ()
    ints: tuple[_Int, ...] = ()
    bools: tuple[_Bool, ...] = ()
    versions: tuple[str, ...] = ()
    """These four are lists, which Kubernetes has from 1.36. Drayard publishes none."""

    @property
    def value(self) -> str | _Int | _Bool | None:
        values = (self.string, self.int, self.bool, self.version)
        return next((value for value in values if value is not None), None)


class ValidRange(Struct, frozen=True):
    min: str
    max: str | None = None
    step: str | None = None


class RequestPolicy(Struct, frozen=True):
    default: str | None = None
    valid_values: tuple[str, ...] = ()
    valid_range: ValidRange | None = None


class DeviceCapacity(Struct, frozen=True):
    value: str
    request_policy: RequestPolicy | None = None


class Counter(Struct, frozen=True):
    value: str


class CounterSet(Struct, frozen=True):
    name: str
    counters: dict[str, Counter] = {}


class CounterConsumption(Struct, frozen=True):
    counter_set: str
    counters: dict[str, Counter] = {}


class SliceDevice(Struct, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    allow_multiple_allocations: bool = False
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()


class SlicePool(Struct, frozen=True):
    name: str
    generation: int
    resource_slice_count: int


class SliceSpec(Struct, frozen=True):
    driver: str
    pool: SlicePool
    devices: _Nullable[SliceDevice] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    shared_counters: tuple[CounterSet, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "devices", self.devices or ())


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec


class Cel(Struct, frozen=True):
    expression: str


class Selector(Struct, frozen=True):
    cel: Cel | None = None


class CapacityRequirements(Struct, frozen=True):
    requests: dict[str, str | int] = {}


class Demand(Struct, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`, which alone has a name."""

    device_class_name: str
    name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements | None = None


class Request(Struct, frozen=True):
    name: str
    exactly: Demand | None = None
    first_available: tuple[Demand, ...] = ()


class Constraint(Struct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class Opaque(Struct, frozen=True):
    driver: str
    parameters: Any = None


class DeviceConfig(Struct, frozen=True):
    opaque: Opaque | None = None
    requests: tuple[str, ...] = ()
    source: str = ""
    """In an allocation: `FromClass` or `FromClaim`."""


class ClaimDevices(Struct, frozen=True):
    requests: _Nullable[Request] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "requests", self.requests or ())


class ClaimSpec(Struct, frozen=True):
    devices: ClaimDevices = ClaimDevices()


class Result(Struct, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    share_id: str | None = field(default=None, name="shareID")
    consumed_capacity: dict[str, str] = {}
    admin_access: bool = False


class AllocatedDevices(Struct, frozen=True):
    results: tuple[Result, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class ClaimAllocation(Struct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Struct, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""

    @property
    def is_pod(self) -> bool:
        return (self.api_group, self.resource) == ("", "pods")

    @property
    def is_pod_group(self) -> bool:
        return (self.api_group, self.resource) == ("scheduling.k8s.io", "podgroups")

    def covers(self, pod_uid: str, pod_group: str) -> bool:
        """From Kubernetes 1.36, one entry for a PodGroup stands for all of its pods."""
        return self.uid == pod_uid or (self.is_pod_group and self.name == pod_group)


class NetworkData(Struct, frozen=True):
    interface_name: str = ""
    ips: tuple[str, ...] = ()
    hardware_address: str = ""


class DeviceStatus(Struct, frozen=True):
    driver: str
    pool: str
    device: str
    share_id: str | None = field(default=None, name="shareID")
    conditions: tuple[Condition, ...] | None = None
    network_data: NetworkData | None = None
    data: Any = None


class ClaimStatus(Struct, frozen=True):
    allocation: ClaimAllocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    def is_reserved_for(self, pod: Pod) -> bool:
        """Whether the kubelet prepares it for this pod. A group's pod need not use its claims."""
        group = pod.spec.scheduling_group.pod_group_name
        return (
            pod.metadata.namespace == self.metadata.namespace
            and self.metadata.name in pod.claim_names
            and any(user.covers(pod.metadata.uid, group) for user in self.status.reserved_for)
        )


class TemplateSpec(Struct, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: TemplateSpec


class ClassSpec(Struct, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()
    extended_resource_name: str | None = None


class DeviceClass(Object, frozen=True):
    spec: ClassSpec = ClassSpec()


API_VERSION = "resource.k8s.io/v1"
SLICES = Resource(API_VERSION, "ResourceSlice", "resourceslices", ResourceSlice)
CLAIMS = Resource(API_VERSION, "ResourceClaim", "resourceclaims", ResourceClaim)
CLAIM_TEMPLATES = Resource(
    API_VERSION, "ResourceClaimTemplate", "resourceclaimtemplates", ResourceClaimTemplate
)
DEVICE_CLASSES = Resource(API_VERSION, "DeviceClass", "deviceclasses", DeviceClass)


def other_spelling(name: str, driver: str) -> str:
    """An attribute or a capacity in the driver's own domain may be named with it or without."""
    domain, slash, short = name.partition("/")
    if not slash:
        return f"{driver}/{name}"
    return short if domain == driver else name
