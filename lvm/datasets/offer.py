"""Which copies a node publishes, and which one a claim gets. The tags alone decide. No I/O."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from dra.base.errors import RECREATE, Invalid, Problem
from dra.claim import Allocation, Claim
from dra.device import Device, Topology
from lvm.api import dataset
from lvm.api.logicalvolume import DatasetReference
from lvm.backend.report import Report, Volume
from lvm.config import StorageConfig


def published(report: Report) -> dict[str, tuple[Volume, DatasetReference]]:
    """Each Dataset's latest sealed copy, by the name of its device."""
    sealed = [
        (volume, volume.dataset)
        for volume in report.volumes()
        if volume.dataset and volume.seal == "sealed"
    ]
    return {
        dataset.device_name(reference.namespace, reference.name): (volume, reference)
        for volume, reference in sorted(sealed, key=lambda pair: pair[1].generation)
    }


def added_to(
    groups: Sequence[Device],
    config: StorageConfig,
    report: Report,
    topologies: Mapping[str, Topology],
) -> list[Device]:
    """The volume groups' devices and the Datasets'. A group's cordon covers the copies on it."""
    dependents = defaultdict(set)
    for volume in report.volumes():
        if volume.dataset and volume.seal and (group := config.class_at(volume.place)):
            name = dataset.device_name(volume.dataset.namespace, volume.dataset.name)
            dependents[group.name].add((dataset.DEVICE_TYPE, name))
    return [
        *(replace(group, dependents=tuple(sorted(dependents[group.label]))) for group in groups),
        *_devices(config, report, topologies),
    ]


def _devices(
    config: StorageConfig, report: Report, topologies: Mapping[str, Topology]
) -> list[Device]:
    found = []
    for name, (volume, reference) in sorted(published(report).items()):
        device_class = config.class_at(volume.place)
        attributes = {
            "name": reference.name,
            "namespace": reference.namespace,
            "revision": reference.revision,
            "class": device_class.first_group.name if device_class else None,
        }
        device = Device(
            name=name,
            type=dataset.DEVICE_TYPE,
            label=reference.key,
            attributes=attributes,
            shared=True,
            topology=topologies.get(volume.group, Topology()),
            unhealthy=report.health_problem(volume),
        )
        found.append(device)
    return found


def copy_for(claim: Claim, allocation: Allocation, report: Report) -> Volume:
    """A selector cannot see a claim's namespace, so the scheduler may allocate another's."""
    request = allocation.main_request
    if not (found := published(report).get(allocation.device)):
        raise Problem(
            f"request {request}: this node no longer has the dataset {allocation.device}; "
            f"see `kubectl get datasets -n {claim.namespace}`, and {RECREATE}"
        )
    volume, reference = found
    if reference.namespace != claim.namespace:
        raise Invalid(
            f"request {request}: Dataset {reference.key} serves only its own namespace, and claim "
            f"{claim} is in another; create a Dataset in {claim.namespace}, and select it by the "
            "attributes name and namespace"
        )
    return volume
