"""The parts of a pod that decide where it goes, and of its events."""

from collections import defaultdict

from dra.kube.node_selection import Affinity
from dra.kube.objects import (
    Condition,
    Object,
    PodClaim,
    Resource,
    SchedulingGroup,
    Struct,
    Toleration,
)
from drayard.scheduling.formatting import Amount, amount


class Resources(Struct, frozen=True):
    requests: dict[str, str | int | float] = {}
    limits: dict[str, str | int | float] = {}

    @property
    def asked(self) -> dict[str, Amount]:
        """A limit stands in for a missing request, as it does once the pod is created."""
        return {name: amount(text) for name, text in (self.limits | self.requests).items()}


class Port(Struct, frozen=True):
    host_port: int = 0


class Container(Struct, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class Spread(Struct, frozen=True):
    when_unsatisfiable: str = ""


class PvcSource(Struct, frozen=True):
    claim_name: str = ""


class InlineSource(Struct, frozen=True):
    driver: str = ""
    volume_attributes: dict[str, str] = {}


class Volume(Struct, frozen=True):
    name: str
    persistent_volume_claim: PvcSource | None = None
    ephemeral: Struct | None = None
    csi: InlineSource | None = None


class Gate(Struct, frozen=True):
    name: str


class PodSpec(Struct, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, str | int | float] = {}
    restart_policy: str = "Always"
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()
    scheduler_name: str = "default-scheduler"


class Running(Struct, frozen=True):
    started_at: str = ""


class Waiting(Struct, frozen=True):
    reason: str = ""
    message: str = ""


class Terminated(Struct, frozen=True):
    exit_code: int = 0
    reason: str = ""
    started_at: str | None = None


class ContainerState(Struct, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ResourceHealth(Struct, frozen=True):
    health: str = ""


class ResourceStatus(Struct, frozen=True):
    name: str
    resources: tuple[ResourceHealth, ...] = ()


class ContainerStatus(Struct, frozen=True):
    name: str
    state: ContainerState = ContainerState()
    restart_count: int = 0
    allocated_resources_status: tuple[ResourceStatus, ...] = ()


class PodStatus(Struct, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim = PodClaim()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def claim_name(self, entry: PodClaim) -> str | None:
        """None until a template's claim is made, and empty where the pod needs none."""
        made = {
            status.name: status.resource_claim_name
            for status in self.status.resource_claim_statuses
        }
        return entry.resource_claim_name or made.get(entry.name)

    @property
    def claim_keys(self) -> list[str]:
        """Of its claims that have a name, with the one that its extended resources became."""
        names = [self.claim_name(entry) for entry in self.spec.resource_claims]
        names.append(self.status.extended_resource_claim_status.resource_claim_name)
        return [f"{self.metadata.namespace}/{name}" for name in dict.fromkeys(names) if name]

    @property
    def pvcs(self) -> dict[str, Volume]:
        """Its volumes that are PVCs, by the PVC's key."""
        found = {}
        for volume in self.spec.volumes:
            if (source := volume.persistent_volume_claim) or volume.ephemeral:
                name = source.claim_name if source else f"{self.metadata.name}-{volume.name}"
                found[f"{self.metadata.namespace}/{name}"] = volume
        return found

    def condition(self, type: str) -> Condition:
        found = (condition for condition in self.status.conditions if condition.type == type)
        return next(found, Condition(type, "Unknown"))


class Subject(Struct, frozen=True):
    uid: str = ""


class Event(Object, frozen=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None
    first_timestamp: str | None = None
    involved_object: Subject = Subject()

    @property
    def time(self) -> str:
        return self.last_timestamp or self.event_time or ""


PODS = Resource("v1", "Pod", "pods", Pod)
EVENTS = Resource("v1", "Event", "events", Event)


def requests(spec: PodSpec) -> dict[str, Amount]:
    """What the scheduler sets aside: the most that the pod needs at any stage of its life."""
    running: dict[str, Amount] = defaultdict(int)
    peak: dict[str, Amount] = defaultdict(int)
    for container in spec.init_containers:
        for name, value in container.resources.asked.items():
            peak[name] = max(peak[name], running[name] + value)
            if container.restart_policy == "Always":
                running[name] += value
    for container in spec.containers:
        for name, value in container.resources.asked.items():
            running[name] += value
    total = {name: max(value, peak[name]) for name, value in running.items()}
    total |= {name: amount(text) for name, text in spec.resources.requests.items()}
    for name, text in spec.overhead.items():
        total[name] = total.get(name, 0) + amount(text)
    return {name: value for name, value in total.items() if value} | {"pods": 1}
