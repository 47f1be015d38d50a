"""Do the ledger, the claims, the slices and the host agree? It lists all that does not."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from agent.config import Config
from agent.registry import DriverType
from dra.base import quantity
from dra.base.errors import Problem, explain
from dra.cdi import Specs
from dra.claim import Allocation, Claim, part_of
from dra.cordons import DeviceKey, cordoned_devices
from dra.driver import Driver, Finding, Site
from dra.kube import resources as api
from dra.kube.objects import NODES
from dra.ledger import Ledger
from dra.slices import CORDONED, pool_name

_SECONDS_BETWEEN_LOOKS = 3
_CURE = (
    "a running agent frees what an ended claim has left within two minutes, but never a PVC's "
    "data; recreate a pod that lacks something (its scratch volumes go with it), and for the rest "
    "see the agent's log"
)


class Cluster(NamedTuple):
    claims: Sequence[api.ResourceClaim]
    slices: Sequence[api.ResourceSlice]
    """The node's own, and those that belong to no node."""
    cordoned: Collection[DeviceKey] = ()
    """What the node's agent says that it has taken out of service."""


async def audit(site: Site, drivers: Sequence[DriverType], config: Config) -> list[Finding]:
    """A node at work is always halfway through something, so a fault must show in two looks."""

    async def look() -> list[list[str]]:
        kube = site.kube
        slices = await kube.list(api.SLICES, fields=f"spec.nodeName={site.node_name}")
        slices += await kube.list(api.SLICES, fields="spec.nodeName=")
        node = await kube.find(NODES, site.node_name)
        cordoned = {device.key for device, _ in cordoned_devices(node.metadata)} if node else ()
        cluster = Cluster(await kube.list(api.CLAIMS), slices, cordoned)
        return [await _faults(site, driver, config, cluster) for driver in drivers]

    first = second = await look()
    if any(first):
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        second = await look()
    findings = []
    for driver, before, after in zip(drivers, first, second, strict=True):
        check = f"audit {driver.name}"
        faults = [Finding(check, "failed", fault, _CURE) for fault in after if fault in before]
        findings += faults or [Finding(check, "ok", "nothing is leaked or handed out twice")]
    return findings


async def _faults(site: Site, driver: DriverType, config: Config, cluster: Cluster) -> list[str]:
    host, folders = site.host, site.folders
    ledger = Ledger(host, folders.ledger(driver.name), driver.state_type)
    try:
        ledger.load()
        records = list(ledger.records.values())
        on_host = await driver.audit(site, config[driver.name], records)
    except (Problem, OSError) as error:
        return [f"the host cannot be compared with the ledger: {explain(error)}"]
    specs = Specs(host, folders.cdi, driver.name)
    held = [record.claim for record in records]
    in_use = {
        claim.metadata.uid: part_of(claim, driver.name)
        for claim in cluster.claims
        if claim.status.reserved_for
    }
    devices = {
        (resource_slice.spec.pool.name, device.name): device
        for resource_slice in cluster.slices
        if resource_slice.spec.driver == driver.name
        for device in resource_slice.spec.devices
    }
    return [
        *(f"a record cannot be read: {reason}" for reason in ledger.damaged.values()),
        *(
            f"{specs.path(uid)} belongs to no record"
            for uid in sorted(specs.uids() - ledger.records.keys() - ledger.damaged.keys())
        ),
        *abandoned(held, in_use),
        *overbooked(held, in_use.values(), devices, driver.audits_capacity),
        *still_offered(site.node_name, driver.name, cluster.cordoned, devices),
        *on_host,
    ]


def abandoned(held: Iterable[Claim], in_use: Mapping[str, Claim]) -> Iterator[str]:
    for claim in held:
        if claim.uid not in in_use:
            yield f"claim {claim} ({claim.uid}) is in the ledger, but no pod uses it"
        elif in_use[claim.uid].allocations != claim.allocations:
            yield f"claim {claim} is in the ledger with other devices than it is allocated"


def still_offered(
    node: str,
    driver: str,
    cordoned: Collection[DeviceKey],
    devices: Mapping[tuple[str, str], api.SliceDevice],
) -> Iterator[str]:
    for owner, kind, name in sorted(cordoned):
        device = devices.get((pool_name(node, kind), name))
        if owner == driver and device and CORDONED not in device.taints:
            yield f"{pool_name(node, kind)}/{name} is cordoned, but its slice still offers it"


def overbooked(
    held: Sequence[Claim],
    in_use: Iterable[Claim],
    devices: Mapping[tuple[str, str], api.SliceDevice],
    audited_by_driver: Callable[[api.SliceDevice], bool] = Driver.audits_capacity,
) -> Iterator[str]:
    """A claim in both lists counts once. A device that is held may be in no slice."""
    ours = {
        (allocation.pool, allocation.device) for claim in held for allocation in claim.allocations
    } | devices.keys()
    shares: defaultdict[tuple[str, str], dict[tuple[str, str | None], tuple[Claim, Allocation]]]
    shares = defaultdict(dict)
    for claim in itertools.chain(held, in_use):
        for allocation in claim.allocations:
            if not allocation.admin_access and (allocation.pool, allocation.device) in ours:
                shares[allocation.pool, allocation.device][claim.uid, allocation.share_id] = (
                    claim,
                    allocation,
                )
    for (pool, name), holders in sorted(shares.items()):
        names = ", ".join(sorted({str(claim) for claim, _ in holders.values()}))
        if len(holders) > 1 and not all(share_id for _, share_id in holders):
            yield f"{pool}/{name} is handed out whole, and also to others: {names}"
        consumed: Counter[str] = Counter()
        for _, allocation in holders.values():
            consumed.update(allocation.consumed)
        device = devices.get((pool, name))
        if not device or audited_by_driver(device):
            continue
        for key, capacity in device.capacity.items():
            if consumed[key] > quantity.parse(capacity.value):
                used = quantity.canonical(consumed[key], binary=capacity.value.endswith("i"))
                yield f"{pool}/{name} has {key} {capacity.value}, but {used} is held by {names}"
