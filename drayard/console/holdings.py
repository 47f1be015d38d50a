"""Who holds a device, and how much of it."""

from collections.abc import Iterator

from msgspec import Struct

from drayard.console.survey import Survey
from drayard.scheduling.devices import Device, Holder, Usage
from drayard.scheduling.formatting import format_amount
from lvm.api.io_limits import IOPS, THROUGHPUT
from lvm.api.logicalvolume import LogicalVolume

_ONE = {"addresses": "1 address", "attachments": "1 attachment", "vfs": "1 VF"}


class Holding(Struct, frozen=True):
    name: str
    claim: str
    amount: str
    note: str


def of_device(survey: Survey, device: Device) -> list[Holding]:
    found = [of_holder(holder, _share(device, holder)) for holder in device.holders]
    for kept in device.reservations:
        found += [of_holder(holder, "sticky") for holder in kept.holders]
    found += [
        Holding(kept.reserved_for, "", "reserved", kept.text("address")) for kept in device.vacant
    ]
    found += map(of_volume, survey.volumes(device))
    return sorted(found, key=lambda holding: holding.name)


def of_holder(holder: Holder, amount: str) -> Holding:
    network = holder.status and holder.status.network_data
    note = " ".join((network.interface_name, *network.ips)) if network else ""
    note = "encrypted" if holder.is_encrypted else note
    return Holding(holder.name, holder.claim.metadata.key, amount, note.strip())


def of_volume(volume: LogicalVolume) -> Holding:
    """A snapshot has the name of the PVC that it was taken of."""
    spec = volume.spec
    owner = spec.dataset or spec.claim
    kind = "dataset" if spec.dataset else "snapshot" if spec.snapshot else "PVC" if owner else "PV"
    name = f"{owner.namespace}/{owner.name}" if owner else volume.metadata.name
    note = f"{kind}, encrypted" if volume.status.encrypted else kind
    return Holding(name, "", format_amount(volume.actual, True), note)


def faults(device: Device) -> Iterator[str]:
    """What the driver has written into its holders' claims."""
    for holder in device.holders:
        for condition in (holder.status and holder.status.conditions) or ():
            if condition.type == "Ready" and condition.status == "False":
                yield f"not ready for {holder.name}: {condition.message or condition.reason}"


def _share(device: Device, holder: Holder) -> str:
    consumed = {name: value for name, value in holder.consumed.items() if value}

    def formatted(name: str) -> str:
        if consumed[name] == 1 and name in _ONE:
            return _ONE[name]
        usage = device.usage.get(name) or Usage(0, 0, name in ("size", THROUGHPUT))
        amount = usage.format_amount(consumed[name])
        return f"{amount} {name}" if amount.isdigit() or name in (THROUGHPUT, IOPS) else amount

    names = sorted(consumed, key=lambda name: name != "size")
    return ", ".join(map(formatted, names)) or ("a share" if holder.result.share_id else "whole")
