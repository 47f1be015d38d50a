"""The parts of pods and StatefulSets that say who has an address, and for how long."""

from dra.kube import objects
from dra.kube.objects import Object, Resource, Struct


class ContainerPort(Struct, frozen=True):
    container_port: int
    name: str = ""
    protocol: str = "TCP"


class Container(Struct, frozen=True):
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""


class PodSpec(objects.PodSpec, frozen=True):
    hostname: str = ""
    subdomain: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()


class PodStatus(objects.PodStatus, frozen=True):
    phase: str = ""
    conditions: tuple[objects.BareCondition, ...] = ()


class Pod(objects.Pod, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_ready(self) -> bool:
        return bool(objects.readiness(self.status.conditions))

    def port_named(self, name: str, protocol: str) -> int | None:
        sidecars = (init for init in self.spec.init_containers if init.restart_policy == "Always")
        for container in (*self.spec.containers, *sidecars):
            for port in container.ports:
                if (port.name, port.protocol) == (name, protocol):
                    return port.container_port
        return None


class _Ordinals(Struct, frozen=True):
    start: int = 0


class _StatefulSetSpec(Struct, frozen=True):
    replicas: int = 1
    ordinals: _Ordinals = _Ordinals()


class StatefulSet(Object, frozen=True):
    spec: _StatefulSetSpec = _StatefulSetSpec()

    def wants(self, pod: str) -> bool:
        name, _, ordinal = pod.rpartition("-")
        if name != self.metadata.name or not ordinal.isdecimal():
            return False
        is_wanted = 0 <= int(ordinal) - self.spec.ordinals.start < self.spec.replicas
        return is_wanted and not self.metadata.deletion_timestamp


PODS = objects.PODS.read_as(Pod)
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets", StatefulSet)
