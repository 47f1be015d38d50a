"""What `drayard get` lists: things with a total, a use and holders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from cni import DRIVER as NETWORK_DRIVER
from dra.device import device_name
from dra.slices import CORDONED, NUMA_NODE, PCIE_ROOT
from drayard.scheduling import agents, unpublished
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device, Holder, Usage
from drayard.scheduling.formatting import Amount, short_list
from drayard.scheduling.networks import Networks
from drayard.scheduling.placement import format_taint
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset
from lvm.api.io_limits import IOPS, THROUGHPUT
from lvm.api.logicalvolume import LogicalVolume

_IDS = ("vlan", "vxlan")
_FREE, _HELD = Usage(1, 0), Usage(1, 1)


class Share(Struct, frozen=True, rename="camel", omit_defaults=True):
    holder: str
    """The pods, or else the claim."""
    claim: str
    request: str = ""
    device: str = ""
    """Which one, where the summary is of several."""
    amounts: dict[str, Amount] = {}
    addresses: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Such as `encrypted`, or `reserved` for a sticky address whose pod is away."""


class Summary(Struct, frozen=True, rename="camel"):
    """One device, or several of a kind. Whole devices count under the capacity `devices`."""

    name: str
    node: str
    label: str
    type: str
    driver: str
    pool: str
    usage: dict[str, Usage]
    held_by: list[Share]
    troubles: list[str]
    numa_node: str = ""
    pcie_root: str = ""

    def is_called(self, name: str) -> bool:
        """By its label or its device's name, with or without `NODE/` before it.

        A device class means all of its groups, and a definition its network.
        """
        short = [self.label, self.name.rpartition("/")[2]]
        if self.driver == STORAGE_DRIVER:
            short.append(re.sub(r"-group[0-9]+$", "", self.label))
        if self.type == "network" and device_name(name) == self.label:
            return True
        return name in (self.name, *short, *(f"{self.node}/{alias}" for alias in short))


def devices(cluster: Cluster) -> list[Summary]:
    return with_agents(cluster, of([*cluster.devices, *unpublished.devices(cluster)]))


def with_agents(cluster: Cluster, summaries: Iterable[Summary]) -> list[Summary]:
    """Marks those that a node's agent should serve, and does not."""

    def marked(summary: Summary) -> Summary:
        is_ours = summary.node and summary.driver in ("", *DRIVERS)
        if not is_ours or not agents.trouble(cluster, summary.node, summary.driver):
            return summary
        pod = cluster.agents_by_node.get(summary.node)
        word = "AgentNotReady" if pod and not pod.outage() else "AgentDown"
        return replace(summary, troubles=[word, *summary.troubles])

    return list(map(marked, summaries))


def networks(cluster: Cluster) -> list[Summary]:
    """A Network that nobody publishes is listed too, so that its status is seen."""
    ours = (device for device in cluster.devices if device.driver == NETWORK_DRIVER)
    summaries = of(device for device in ours if device.type in ("network", *_IDS))
    known = cluster.known_networks
    published = {summary.label for summary in summaries if summary.type == "network"}
    shares = _shares_by_network(cluster)
    for name in sorted(known.objects.keys() - published):
        troubles = [] if name in known.unready else ["NotPublished"]
        kind = ("network", NETWORK_DRIVER, "")
        summaries.append(Summary(f"cluster/{name}", "", name, *kind, {}, shares[name], troubles))
    return with_agents(cluster, (_with_status(summary, known) for summary in summaries))


def _with_status(summary: Summary, known: Networks) -> Summary:
    failing = known.unready.get(summary.label)
    if not failing or summary.type != "network" or summary.node:
        return summary
    return replace(summary, troubles=[failing.reason, *summary.troubles])


def _shares_by_network(cluster: Cluster) -> dict[str, list[Share]]:
    """From the claims alone: pods stay on a network that is refused or deleted."""
    shares = defaultdict(list)
    for claim in cluster.claims.values():
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            if result.driver == NETWORK_DRIVER and result.pool.endswith("/network"):
                shares[result.device].append(_share(Holder(claim, result)))
    return shares


def volumes(cluster: Cluster) -> list[Summary]:
    """A slice's size leaves out the PersistentVolumes, so they are added to total and use alike."""
    persistent = defaultdict(list)
    for volume in unpublished.stored(cluster):
        persistent[volume.spec.node_name, volume.device_class].append(_persistent(volume))
    summaries = []
    for summary in devices(cluster):
        if summary.driver != STORAGE_DRIVER or summary.type == dataset.DEVICE_TYPE:
            continue
        if (shares := persistent.get((summary.node, summary.label))) and "size" in summary.usage:
            size, more = summary.usage["size"], sum(share.amounts["size"] for share in shares)
            usage = summary.usage | {
                "size": Usage(size.total + more, size.used + more, binary=True)
            }
            summary = replace(summary, usage=usage, held_by=summary.held_by + shares)
        summaries.append(summary)
    return summaries


def _persistent(volume: LogicalVolume) -> Share:
    """A snapshot has the PVC that it was taken of."""
    name, claim, is_snapshot = volume.metadata.name, volume.spec.claim, volume.spec.snapshot
    if copy_of := volume.spec.dataset:
        holder = f"dataset:{copy_of.namespace}/{copy_of.name}"
    elif claim:
        holder = f"{'snapshot-of' if is_snapshot else 'pvc'}:{claim.namespace}/{claim.name}"
    else:
        holder = f"{'snapshot' if is_snapshot else 'pv'}:{name}"
    notes = ("encrypted",) if volume.status.encrypted else ()
    return Share(holder, name, amounts={"size": volume.actual}, notes=notes)


def nodes(cluster: Cluster) -> list[Summary]:
    """One entry for each type of device on each node, and one for a node that has none."""
    summaries, stand_ins = [], defaultdict(list)
    for device in unpublished.devices(cluster):
        stand_ins[device.node].append(device)
    for node in cluster.node_names:
        kinds = defaultdict(list)
        for device in (*cluster.devices_on(node), *stand_ins[node]):
            kinds[device.driver, device.type].append(device)
        summaries += [_sum(node, str(len(alike)), alike) for _, alike in sorted(kinds.items())]
        if not kinds:
            summaries.append(Summary(node, node, "0", "", "", "", {}, [], []))
    return with_agents(cluster, summaries)


def _one(device: Device) -> Summary:
    return Summary(
        f"{device.node or device.pool.name}/{device.name}",
        device.node,
        device.label,
        device.type,
        device.driver,
        device.pool.name,
        _usage(device),
        shares_of(device),
        _troubles(device),
        device.text(NUMA_NODE),
        device.text(PCIE_ROOT),
    )


def of(devices: Iterable[Device]) -> list[Summary]:
    """A pool of private ids, which may have thousands, is one entry."""
    summaries: list[Summary] = []
    listed = (device for device in devices if not device.is_reservation)
    for _, group in groupby(listed, lambda device: (device.driver, device.pool.name)):
        members = list(group)
        pool = members[0].pool
        if pool.driver == NETWORK_DRIVER and members[0].type in _IDS:
            ids = sorted(int(text) for device in members if (text := device.text("id")).isdecimal())
            summaries.append(_sum(pool.name, short_list(_ranges(ids), separator=","), members))
        else:
            summaries += sorted(map(_one, members), key=lambda summary: _naturally(summary.label))
    return sorted(summaries, key=lambda summary: (not summary.node, summary.node))


def _sum(name: str, label: str, devices: Sequence[Device]) -> Summary:
    usage: dict[str, Usage] = {}
    for device, parts in without_overlap(devices):
        for key, part in (parts if device.shared else _usage(device)).items():
            sofar = usage.get(key) or Usage(0, 0, part.binary)
            usage[key] = Usage(sofar.total + part.total, sofar.used + part.used, sofar.binary)
    shares = [
        replace(share, device=device.label) for device in devices for share in shares_of(device)
    ]
    troubles = list(dict.fromkeys(text for device in devices for text in _troubles(device)))
    first = devices[0]
    kind = (first.type, first.driver, first.pool.name)
    return Summary(name, first.node, label, *kind, usage, shares, troubles)


def without_overlap(devices: Iterable[Device]) -> Iterator[tuple[Device, dict[str, Usage]]]:
    """Usages that can be added up. Each class of a volume group offers all of its free I/O."""
    seen = set()
    for device in devices:
        usage = device.whole_usage
        if device.driver == STORAGE_DRIVER:
            group = (device.node, device.text("volumeGroup"))
            if group in seen:
                shared = usage.keys() & {THROUGHPUT, IOPS}
                usage = usage | {key: replace(usage[key], total=usage[key].used) for key in shared}
            seen.add(group)
        if not device.is_reservation:
            yield device, usage


def in_order(usage: Mapping[str, Usage]) -> list[tuple[str, Usage]]:
    """The API sorts capacities by name, and a volume's size matters most."""
    return sorted(usage.items(), key=lambda item: item[0] != "size")


def shares_of(device: Device) -> list[Share]:
    """A sticky address stays its pod's while the pod is away."""
    shares = [_share(holder) for holder in device.all_holders]
    for kept in device.vacant:
        address = (kept.text("address"),)
        shares.append(Share(kept.reserved_for, "", addresses=address, notes=("reserved",)))
    return shares


def _usage(device: Device) -> dict[str, Usage]:
    if device.shared:
        return device.whole_usage
    if not device.is_published and not device.holders:
        return {}
    return {"devices": _HELD if device.holders else _FREE}


def _share(holder: Holder) -> Share:
    network = status.network_data if (status := holder.status) else None
    return Share(
        holder.name,
        holder.claim.metadata.key,
        holder.result.request,
        amounts=holder.consumed,
        addresses=network.ips if network else (),
        notes=("encrypted",) * holder.is_encrypted + ("vfio",) * holder.is_vfio,
    )


def _troubles(device: Device) -> list[str]:
    cordon = device.cordon
    troubles = [format_taint(taint) for taint in device.taints if not cordon or taint != CORDONED]
    if cordon:
        troubles.insert(0, cordon.state[0].upper() + cordon.state[1:])
    elif not device.is_published:
        troubles.append("NotPublished")
    if device.pool.invalid:
        troubles.append("InvalidPool")
    elif not device.pool.complete:
        troubles.append("IncompletePool")
    return troubles


def _ranges(numbers: Sequence[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        yield f"{first}-{rest[-1]}" if rest else str(first)


@lru_cache(maxsize=1024)
def _naturally(label: str) -> str:
    """Sorts eth2 before eth10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(10), label)
