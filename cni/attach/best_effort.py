"""Holding the pods that have no share of a NIC to the bandwidth that the shares leave.

A network's parent serves pods with a share and pods without. Queues can only be inside the pods,
so what is left is divided among the latter. While no claim has a share, they have no limit.
"""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator

from cni.attach import shaping
from cni.config import MIN_BANDWIDTH
from cni.discovery import namespaces
from cni.journal import Entry, Journal
from cni.plan import Attachment, Plan
from cni.selection import Bandwidth
from dra.base import logs
from dra.base.errors import Problem
from dra.base.tasks import Changes, Signal
from dra.host.machine import Host
from dra.ledger import Ledger

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30


def rates(plans: Iterable[Plan]) -> dict[str, int]:
    """By a NIC's id, the limit of each link that has no share. A NIC with no shares is left out."""
    left: dict[str, int] = {}
    without = Counter[str]()
    for plan in plans:
        for use in plan.uses:
            if not use.rate:
                without[use.nic] += 1
            elif use.out_of is not None:
                left[use.nic] = left.get(use.nic, use.out_of) - use.rate
    return {nic: max(rest // max(without[nic], 1), MIN_BANDWIDTH) for nic, rest in left.items()}


async def faults(host: Host, plans: Iterable[Plan], journal: Journal) -> AsyncIterator[str]:
    """For the audit: the links that could take what was promised to others."""
    by_nic = rates(plans)
    for entry in journal.entries.values():
        names = [name for _, name, nic in _links_with_no_share(entry) if nic in by_nic]
        with namespaces.held(host, entry.sandbox.netns) as netns:
            inside = await namespaces.indexes_in(host, netns) if names and netns else {}
        for name in names if entry.done else ():
            if name in inside and shaping.ifb_of(name) not in inside:
                yield f"{name} of the pod {entry.sandbox} has no limit, beside others' shares"


class BestEffort:
    def __init__(self, host: Host, ledger: Ledger[Plan], journal: Journal) -> None:
        self._host = host
        self._ledger = ledger
        self._journal = journal
        self._applied: dict[str, tuple[Entry, dict[str, int]]] = {}
        """By a claim's UID: its entry when its links were last limited, and their rates."""

    async def run(self, attached: Signal) -> None:
        # An earlier process may have set limits for a share that has ended since.
        inherited = set(self._journal.entries)
        async for _ in Changes(self._ledger, attached, every=_RETRY_SECONDS):
            by_nic = rates(record.state for record in self._ledger.records.values())
            for uid in self._applied.keys() - self._journal.entries.keys():
                del self._applied[uid]
            inherited &= self._journal.entries.keys()
            for uid in list(self._journal.entries) if by_nic else [*self._applied, *inherited]:
                try:
                    await self._limit(uid, by_nic, is_inherited=uid in inherited)
                    inherited.discard(uid)
                except (Problem, OSError) as error:
                    logs.failure(log, "cannot limit a pod that has no share of its NIC", error)

    async def _limit(self, uid: str, by_nic: dict[str, int], *, is_inherited: bool) -> None:
        if not (entry := self._journal.entries.get(uid)) or not entry.done:
            return
        links = list(_links_with_no_share(entry))
        wanted = {name: by_nic[nic] for _, name, nic in links if nic in by_nic}
        before, applied = self._applied.get(uid, (entry, {}))
        if not links or (before is entry and applied == wanted and not is_inherited):
            return
        async with self._ledger.lock(uid):
            with namespaces.held(self._host, entry.sandbox.netns) as netns:
                if not netns or self._journal.entries.get(uid) is not entry:
                    return
                inside = await namespaces.indexes_in(self._host, netns)
                for attachment, name, _ in links:
                    if name in inside and (name in wanted or shaping.ifb_of(name) in inside):
                        limits = attachment.limits.get(name, Bandwidth()).capped(wanted.get(name))
                        await shaping.set_limits(self._host, netns, name, limits)
        self._applied[uid] = entry, wanted
        if not wanted:
            del self._applied[uid]


def _links_with_no_share(entry: Entry) -> Iterator[tuple[Attachment, str, str]]:
    """Each with its name in the pod and its NIC's id."""
    for interface in entry.interfaces:
        attachment = interface.attachment
        for name, port in zip(attachment.port_names, attachment.ports, strict=True):
            if name and port.beside_best_effort and not port.rate and not port.whole:
                yield attachment, name, port.link.id
