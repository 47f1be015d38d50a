"""Which addresses this node's claims hold, from pools and from IPAM plugins."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cni.addresses.pool import Pool
from cni.chain import ipam_of
from cni.config import Config
from cni.ipam import ip_addresses
from cni.ipam.objects import Holder
from cni.journal import Journal
from cni.plan import Attachment, Plan
from dra.base.tasks import Latest, Locks
from dra.claim import Claim
from dra.ledger import Ledger, Record


class Assignment(NamedTuple):
    address: str
    claim: Claim
    attachment: Attachment

    @property
    def holder(self) -> Holder:
        return Holder(self.claim, self.attachment.if_name, self.attachment.network)


def with_addresses(
    attachment: Attachment, pool: Pool, node: str, addresses: Iterable[str]
) -> Attachment:
    given = tuple(addresses)
    chain = attachment.chain.with_main(ipam=pool.ipam(node, given))
    return replace(attachment, chain=chain, addresses=given)


def takes_a_mac(attachment: Attachment) -> bool:
    """An ipvlan link has its parent's, a whole NIC keeps its own, and one that is stated wins."""
    if any(port.link.is_infiniband for port in attachment.ports):
        return False
    stated = (keys.get("mac") for keys in (attachment.runtime_config, *attachment.chain.plugins))
    return attachment.chain.kind not in ("ipvlan", "host-device") and not any(stated)


def of_pools(records: Iterable[Record[Plan]]) -> Iterator[Assignment]:
    for record in records:
        for attachment in record.state.attachments:
            for address in attachment.addresses:
                yield Assignment(address, record.claim, attachment)


def of_plugins(journal: Journal) -> Iterator[Assignment]:
    """The addresses that IPAM plugins gave."""
    for entry in journal.entries.values():
        for interface in entry.interfaces:
            if not interface.attachment.pool:
                yield from (
                    Assignment(address, entry.record.claim, interface.attachment)
                    for address in interface.addresses
                )


class Assignments:
    def __init__(self, config: Latest[Config], ledger: Ledger[Plan], journal: Journal) -> None:
        self._config = config
        self._ledger = ledger
        self._journal = journal
        self._inherited: tuple[Config | None, list[Assignment]] = None, []
        self.released: set[str] = set()
        """The UIDs of claims that have given up their addresses, and may still have a record."""
        self.trying: set[str] = set()
        """The addresses that prepares are trying to take, and have not recorded yet."""
        self.lock = Locks()
        """Hold `lock(uid)` to delete a claim's IPAddresses, or to write them again."""

    def held(self) -> list[Assignment]:
        assignments = (*of_pools(self._ledger.records.values()), *self.from_plugins())
        return [
            assignment for assignment in assignments if assignment.claim.uid not in self.released
        ]

    def left_with_whereabouts(self) -> dict[tuple[str, str], Pool]:
        """By claim UID and interface, those whose network has a pool in Whereabouts' place now."""
        pools = {each.name: each.pool for each in self._config.value.networks if each.pool}
        found = {}
        for uid, record in self._ledger.records.items() if pools else ():
            entry = self._journal.entries.get(uid)
            added = [interface.attachment for interface in entry.interfaces] if entry else ()
            for attachment in (*record.state.attachments, *added):
                pool = None if uid in self.released else pools.get(attachment.network)
                if pool and ipam_of(attachment.chain.main) == "whereabouts":
                    found[uid, attachment.if_name] = pool
        return found

    def from_plugins(self) -> list[Assignment]:
        """Those that a pool has come to cover. Only an edit of the config adds one."""
        config = self._config.value
        if self._inherited[0] is not config:
            pooled = [span for span, _ in config.pooled()]
            covered = [
                assignment
                for assignment in of_plugins(self._journal)
                if ip_addresses.is_in(assignment.address, pooled)
            ]
            self._inherited = config, covered
        return [
            assignment
            for assignment in self._inherited[1]
            if assignment.claim.uid in self._journal.entries
        ]
