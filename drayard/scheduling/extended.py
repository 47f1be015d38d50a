"""Extended resources that stand for a DeviceClass, and the claim that they become."""

from collections.abc import Collection, Iterator, Mapping

from dra.base.schema import suggest
from dra.kube import resources as api
from dra.kube.objects import Node
from drayard.scheduling import pods
from drayard.scheduling.formatting import amount
from drayard.scheduling.pods import Pod, PodSpec
from drayard.scheduling.reasons import Reason

IMPLICIT = "deviceclass.resource.kubernetes.io/"
"""With a class's name after it, this names the class whether or not it has a name of its own."""


class ExtendedResources:
    """Those of one pod."""

    def __init__(self, spec: PodSpec, classes: Mapping[str, api.DeviceClass], minor: int) -> None:
        self._spec, self._minor, self._wanted = spec, minor, pods.requests(spec)
        self._classes = _by_resource(classes.values(), minor)

    def is_left_to_dra(self, resource: str, node: Node) -> bool:
        """Otherwise the node must have enough of it, as from a device plugin."""
        has = node.status.allocatable.get(resource)
        if self._minor > 34:
            return resource in self._classes and not amount(has or 0)
        # 1.34 looks at the classes only for a pod with a resource outside kubernetes.io.
        unexamined = resource.startswith(IMPLICIT) and not any(map(_is_extended, self._wanted))
        return has is None and (resource in self._classes or unexamined)

    def claim(self, resources: Collection[str]) -> api.ClaimSpec:
        """For `resources`, which are left to DRA."""
        requests = []
        for resource in resources:
            if self._minor > 34 or not resource.startswith(IMPLICIT):
                name = self._classes[resource]
                demands = (api.Demand(name, count=count) for count in self._counts(resource))
                requests += [api.Request(name, demand) for demand in demands]
        return api.ClaimSpec(api.ClaimDevices(tuple(requests)))

    def _counts(self, resource: str) -> list[int]:
        """Only from 1.35 does a container get the devices of an init container that has ended."""
        if self._minor > 34:
            return [int(self._wanted[resource])]
        containers = (*self._spec.init_containers, *self._spec.containers)
        asked = (container.resources.asked.get(resource) for container in containers)
        return [int(count) for count in asked if count]


def misspelling(resource: str, classes: Mapping[str, api.DeviceClass]) -> Reason | None:
    name = resource.removeprefix(IMPLICIT)
    if name == resource or name in classes:
        return None
    text = f"the DeviceClass {name}, which {resource} names, does not exist"
    return Reason("class", text, suggest(name, classes))


def remarks_on(pod: Pod, minor: int) -> Iterator[Reason]:
    """What keeps an implicit name from working, however many devices are free."""
    for resource in pods.requests(pod.spec):
        if not resource.startswith(IMPLICIT):
            continue
        fix = "use a claim, or the class's extendedResourceName"
        if minor <= 34:
            text = f"the scheduler of Kubernetes 1.34 allocates no device for {resource}"
            yield Reason("scheduler-fault", text, f"{fix}, or upgrade to 1.35", doubt=True)
        if f"Insufficient {resource}" in pod.condition("PodScheduled").message:
            text = f"the scheduler does not take {resource} for a DeviceClass"
            fix = "check the class's name, and that the feature gate DRAExtendedResource is on"
            yield Reason("class", text, fix, doubt=True)


def _by_resource(classes: Collection[api.DeviceClass], minor: int) -> dict[str, str]:
    """Of classes with one extendedResourceName the newest wins, and then the first by name."""
    by_name = sorted(classes, key=lambda each: each.metadata.name, reverse=True)
    found = {}
    for device_class in sorted(by_name, key=lambda each: each.metadata.creation_timestamp or ""):
        name, explicit = device_class.metadata.name, device_class.spec.extended_resource_name
        if explicit:
            found[explicit] = name
        if minor > 34 or not explicit:
            found[IMPLICIT + name] = name
    return found


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource
