"""Do the ledger, the claims, the slices and the host agree? It lists all that does not."""

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from agent.config import Config
from agent.wiring import DriverType
from dra import quantity
from dra.cdi import Specs
from dra.claim import Allocation, Claim, part_of
from dra.driver import Finding, Folders
from dra.errors import Problem, explain
from dra.host.machine import Host
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.ledger import Ledger

_SECONDS_BETWEEN_LOOKS = 3


class Cluster(NamedTuple):
    claims: Sequence[api.ResourceClaim]
    slices: Sequence[api.ResourceSlice]
    """The node's own, and those that belong to no node."""


async def audit(
    *,
    host: Host,
    drivers: Sequence[DriverType],
    config: Config,
    folders: Folders,
    kube: Kube,
    node_name: str,
) -> list[Finding]:
    """A node at work is always halfway through something, so a fault must show in two looks."""

    async def look() -> list[list[str]]:
        slices = await kube.list(api.SLICES, fields=f"spec.nodeName={node_name}")
        slices += await kube.list(api.SLICES, fields="spec.nodeName=")
        cluster = Cluster(await kube.list(api.CLAIMS), slices)
        return [await _faults(driver, host, config, folders, cluster) for driver in drivers]

    first = second = await look()
    if any(first):
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        second = await look()
    findings = []
    for driver, before, after in zip(drivers, first, second, strict=True):
        check = f"audit {driver.name}"
        cure = "a running agent frees what is abandoned within two minutes; else see its log"
        faults = [Finding(check, "failed", fault, cure) for fault in after if fault in before]
        findings += faults or [Finding(check, "ok", "nothing is leaked or handed out twice")]
    return findings


async def _faults(
    driver: DriverType, host: Host, config: Config, folders: Folders, cluster: Cluster
) -> list[str]:
    ledger = Ledger(host, folders.ledger(driver.name), driver.state_type)
    try:
        ledger.load()
        records = list(ledger.records.values())
        on_host = await driver.audit(host, config[driver.name], folders, records)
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
        (one.spec.pool.name, device.name): device
        for one in cluster.slices
        if one.spec.driver == driver.name
        for device in one.spec.devices
    }
    return [
        *(f"a record cannot be read: {reason}" for reason in ledger.damaged.values()),
        *(
            f"{specs.path(uid)} belongs to no record"
            for uid in sorted(specs.uids() - ledger.records.keys() - ledger.damaged.keys())
        ),
        *abandoned(held, in_use),
        *overbooked(itertools.chain(held, in_use.values()), devices),
        *on_host,
    ]


def abandoned(held: Iterable[Claim], in_use: Mapping[str, Claim]) -> Iterator[str]:
    for claim in held:
        if claim.uid not in in_use:
            yield f"claim {claim} ({claim.uid}) is in the ledger, but no pod uses it"
        elif in_use[claim.uid].allocations != claim.allocations:
            yield f"claim {claim} is in the ledger with other devices than it is allocated"


def overbooked(
    claims: Iterable[Claim], devices: Mapping[tuple[str, str], api.SliceDevice]
) -> Iterator[str]:
    """`claims` may name a claim twice, from the ledger and from the API; it counts once."""
    shares: defaultdict[tuple[str, str], dict[tuple[str, str | None], tuple[Claim, Allocation]]]
    shares = defaultdict(dict)
    for claim in claims:
        for one in claim.allocations:
            if not one.admin_access and (one.pool, one.device) in devices:
                shares[one.pool, one.device][claim.uid, one.share_id] = (claim, one)
    for (pool, name), holders in sorted(shares.items()):
        names = ", ".join(sorted({str(claim) for claim, _ in holders.values()}))
        if len(holders) > 1 and not all(share_id for _, share_id in holders):
            yield f"{pool}/{name} is handed out whole, and also to others: {names}"
        consumed: Counter[str] = Counter()
        for _, one in holders.values():
            consumed.update(one.consumed)
        for key, capacity in devices[pool, name].capacity.items():
            if consumed[key] > quantity.parse(capacity.value):
                used = quantity.canonical(consumed[key], binary=capacity.value.endswith("i"))
                yield f"{pool}/{name} has {key} {capacity.value}, but {used} is held by {names}"
