"""A Network's status, from what the agents report. No I/O happens here."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping

from cni.api.merge import Refusal
from cni.api.network import ACCEPTED, READY, Addresses, NetworkObject, NotReady, Status
from dra.kube.objects import Condition

UNREPORTED = "no agent has reported on it"
_MOST_LISTED = 10


def status_of(
    network: NetworkObject,
    *,
    refusal: Refusal | None,
    obstacles: Mapping[str, str],
    addresses: Addresses | None,
    holders: int,
    now: str,
) -> Status:
    """`obstacles` has, for each node, why the network is not ready there, or nothing."""

    def condition(type: str, met: bool, reason: str, message: str) -> Condition:
        status, before = str(met), network.status.condition(type)
        since = before.last_transition_time if before and before.status == status else now
        return Condition(type, status, reason, message, since or now, network.metadata.generation)

    if refusal:
        return Status((condition(ACCEPTED, False, *refusal), condition(READY, False, *refusal)), 0)
    by_reason = defaultdict(list)
    for node, obstacle in obstacles.items():
        by_reason[obstacle].append(node)
    ready = by_reason.pop("", [])
    common = sorted(by_reason, key=lambda why: (why == UNREPORTED, -len(by_reason[why]), why))
    not_ready = tuple(
        NotReady(why, len(by_reason[why]), _first(by_reason[why])) for why in common[:_MOST_LISTED]
    )
    offered = f"it is ready on {len(ready)} of {_count(len(obstacles), 'node')}"
    if network.metadata.deletion_timestamp:
        message = (
            f"it is held by {_count(holders, 'claim')}, takes no more, and goes when none is left"
        )
        readiness = condition(READY, False, "Terminating", message)
    elif not ready:
        cause = f"; on {not_ready[0].nodes[0]}, {not_ready[0].reason}" if not_ready else ""
        readiness = condition(READY, False, "NoNodeIsReady", offered + cause)
    elif addresses and addresses.used >= addresses.total:
        message = f"{offered}, but its pool is full; add a range, or new pods will wait"
        readiness = condition(READY, True, "PoolIsFull", message)
    else:
        readiness = condition(READY, True, "Available", offered)
    accepted = condition(ACCEPTED, True, "InForce", "the spec is valid, and clashes with no other")
    return Status((accepted, readiness), len(ready), _first(ready), not_ready, addresses)


def _first(nodes: Iterable[str]) -> tuple[str, ...]:
    return tuple(heapq.nsmallest(_MOST_LISTED, nodes))


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"
