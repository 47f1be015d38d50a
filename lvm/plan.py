"""What a claim is to get on this node: scratch volumes, and copies of Datasets. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dra.base.errors import Problem
from dra.claim import Allocation, Claim
from dra.device import Inventory
from dra.ledger import Record
from lvm.api import io_limits, parameters
from lvm.api.names import DATASET_TYPE, DEVICE_TYPE
from lvm.api.tags import Encryption, VolumeTags
from lvm.backend.report import Report, Volume
from lvm.backend.volumes import CreateRequest


class PlannedVolume(Struct, frozen=True):
    name: str
    request: str
    device_class: str
    size: int
    settings: parameters.Settings

    def create_request(self, uid: str) -> CreateRequest:
        encryption: Encryption = "ephemeral" if self.settings.encrypted else ""
        own_tags = VolumeTags("scratch", uid, self.settings.content, encryption=encryption)
        return CreateRequest(self.name, own_tags, self.device_class, self.size)


class PlannedDataset(NamedTuple):
    """Stored as a list, which the first release cannot read.

    So after a rollback it refuses the claim, and does not start a pod without its dataset.
    """

    name: str
    """That of its mount point, which any release clears as it does a scratch volume's."""
    request: str
    copy: str
    """The logical volume. The claim keeps it, whatever becomes of the Dataset."""
    settings: parameters.Settings


class Plan(Struct, frozen=True):
    """This driver's part of a claim's record."""

    volumes: tuple[PlannedVolume | PlannedDataset, ...]
    """One for each allocation."""

    @property
    def scratch(self) -> list[PlannedVolume]:
        return [planned for planned in self.volumes if isinstance(planned, PlannedVolume)]

    @property
    def datasets(self) -> list[PlannedDataset]:
        return [planned for planned in self.volumes if isinstance(planned, PlannedDataset)]


def claims_on(records: Iterable[Record[Plan]], copy: str) -> list[str]:
    return sorted(
        str(record.claim)
        for record in records
        if any(planned.copy == copy for planned in record.state.datasets)
    )


def plan(
    claim: Claim, inventory: Inventory, report: Report, *, given: Mapping[str, Volume] | None = None
) -> Plan:
    """`given` has what the claim had before its record was lost, by the name in its plan."""
    volumes: list[PlannedVolume | PlannedDataset] = []
    earlier: Counter[str] = Counter()
    for index, allocation in enumerate(claim.allocations):
        name, request = f"scratch-{claim.uid}-{index}", allocation.main_request
        before = (given or {}).get(name)
        suffix = f"-{earlier[request]}" if earlier[request] else ""
        earlier[request] += 1
        if allocation.type == DATASET_TYPE:
            from lvm.datasets.offer import copy_for  # most nodes never need it

            copy = before or copy_for(claim, allocation, report)
            path = parameters.dataset_path(claim.configs_for(allocation), request=request)
            settings = parameters.Settings("ext4", path + suffix)
            volumes.append(PlannedDataset(name, request, copy.name, settings))
        else:
            device_class, size = _class_and_size(allocation, inventory, before)
            settings = parameters.resolve(claim.configs_for(allocation), request=request, size=size)
            io_limits.check(io_limits.consumed(allocation.consumed), request=request)
            settings = replace(settings, path=settings.path + suffix)
            volumes.append(PlannedVolume(name, request, device_class, size, settings))
    parameters.check_apart(volume.settings for volume in volumes)
    return Plan(tuple(volumes))


def _class_and_size(
    allocation: Allocation, inventory: Inventory, made: Volume | None
) -> tuple[str, int]:
    """A volume that is `made` needs no device class any more."""
    device = inventory.find(DEVICE_TYPE, allocation.device)
    if made:
        whole = made.size
    elif device:  # where the cluster cannot share a device, the claim has all of it
        whole = device.capacity["size"].value
    else:
        raise Problem(
            f"this node no longer offers the device class {allocation.device}; put it back "
            "under device-classes, or delete the pod so that it is scheduled again, which "
            "destroys any scratch data that it has"
        )
    return device.label if device else allocation.device, allocation.consumed.get("size", whole)
