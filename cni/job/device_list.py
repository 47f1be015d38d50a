"""`devices.json`: a pod's GPUs, interfaces and volumes, and which of them belong together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from cni.chain import Json
from cni.invoke import result as results
from cni.journal import Entry, Interface
from dra.claim import Allocation, Claim
from dra.device import Topology, common_topology
from dra.handouts import Handout

VERSION = 1


class _Item(NamedTuple):
    topology: Topology
    fields: Json


def render(entries: Sequence[Entry], handouts: Sequence[Handout]) -> str:
    gpus, volumes = (
        [
            _item(handout.claim, handout.allocation, handout.topology, dict(handout.details))
            for handout in sorted(handouts, key=lambda handout: handout.claim.name)
            if handout.kind == kind
        ]
        for kind in ("gpu", "volume")
    )
    interfaces = [
        _of_interface(entry.record.claim, interface)
        for entry in entries
        for interface in entry.interfaces
    ]
    document = {
        "version": VERSION,
        "gpus": list(_with_neighbours(gpus, interfaces, volumes)),
        "interfaces": [interface.fields for interface in interfaces],
        "volumes": [volume.fields for volume in volumes],
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def deal(gpus: Sequence[Topology], things: Sequence[Topology]) -> list[list[int]]:
    """For each GPU, the positions of its things: those on its rail, else root, else NUMA node.

    GPUs that have the same ones nearest divide them in order, and share only if there are too few.
    """
    rivals = defaultdict(list)
    for number, gpu in enumerate(gpus):
        nearness = [_nearness(gpu, thing) for thing in things]
        best = max([1, *nearness])
        rivals[tuple(at for at, near in enumerate(nearness) if near == best)].append(number)
    dealt: list[list[int]] = [[] for _ in gpus]
    for nearest, numbers in rivals.items():
        for turn, number in enumerate(numbers):
            start, end = (len(nearest) * at // len(numbers) for at in (turn, turn + 1))
            dealt[number] = list(nearest[start : max(end, start + 1)])
    return dealt


def _nearness(gpu: Topology, thing: Topology) -> int:
    for nearness, field in ((3, "rail"), (2, "pcie_root"), (1, "numa_node")):
        if getattr(gpu, field) is not None and getattr(gpu, field) == getattr(thing, field):
            return nearness
    return 0


def _with_neighbours(
    gpus: list[_Item], interfaces: list[_Item], volumes: list[_Item]
) -> Iterator[Json]:
    def dealt(things: list[_Item]) -> list[list[Json]]:
        hands = deal([gpu.topology for gpu in gpus], [thing.topology for thing in things])
        return [[things[position].fields for position in hand] for hand in hands]

    collective = [interface for interface in interfaces if interface.fields["nccl"]]
    for gpu, links, disks in zip(gpus, dealt(collective), dealt(volumes), strict=True):
        yield gpu.fields | {
            "interfaces": [link["name"] for link in links if "name" in link],
            "rdmaDevices": [device for link in links for device in link["rdmaDevices"]],
            "volumes": [disk["path"] for disk in disks],
        }


def _of_interface(claim: Claim, interface: Interface) -> _Item:
    attachment = interface.attachment
    on_nic = (part for part in attachment.allocations if part.type in ("nic", "sriov"))
    details = {
        "name": attachment.if_name or None,
        "addresses": results.parse(interface.result).addresses(attachment.if_name),
        "rdmaDevices": [port.rdma.device for port in attachment.ports if port.rdma],
        "nccl": attachment.nccl,
    }
    topology = common_topology([port.taken.topology for port in attachment.ports])
    return _item(claim, next(on_nic, attachment.allocations[0]), topology, details)


def _item(claim: Claim, allocation: Allocation, topology: Topology, details: Json) -> _Item:
    fields = {
        "claim": claim.name,
        "request": allocation.main_request,
        "device": allocation.device,
        **details,
        "pciBusID": topology.pci_address,
        "pcieRoot": topology.pcie_root,
        "numaNode": topology.numa_node,
        "rail": topology.rail,
    }
    return _Item(topology, {key: value for key, value in fields.items() if value is not None})
