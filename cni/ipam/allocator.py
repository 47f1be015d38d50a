"""IPAM: choosing the addresses of a claim's interfaces, and keeping them theirs.

Every address of every pool is held by an IPAddress object, whatever the pool's name and scope. So
no edit of the config can give it out again, on this node or on another.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext

from msgspec.structs import replace

from cni.addresses import spans
from cni.addresses.pool import Pool
from cni.addresses.spans import Span
from cni.config import Config
from cni.ipam import ip_addresses
from cni.ipam.assignments import Assignments, of_pools
from cni.ipam.ip_addresses import IpAddresses
from cni.ipam.objects import Holder
from cni.ipam.picker import Picker
from cni.ipam.reconciler import Reconciler
from cni.journal import Journal
from cni.plan import Attachment, Plan
from dra.base import logs
from dra.base.errors import RECREATE, Problem
from dra.base.tasks import Changes, Job, Latest, side_by_side
from dra.claim import Claim
from dra.driver import Context
from dra.kube import resources as api
from dra.ledger import Ledger, Record

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_RECOUNT_SECONDS = 15


class Allocator:
    def __init__(
        self, context: Context, config: Latest[Config], ledger: Ledger[Plan], journal: Journal
    ) -> None:
        self._context = context
        self._config = config
        self._ledger = ledger
        self._journal = journal
        self._assignments = Assignments(config, ledger, journal)
        self.reconciler = Reconciler(context, config, ledger, self._assignments)
        self.blocks = self.reconciler.blocks
        self.awaiting_blocks = self.reconciler.awaiting_blocks
        self.foreign: Latest[frozenset[str]] = Latest(frozenset())
        """The addresses in this node's own ranges that no record of this node accounts for."""

    def jobs(self) -> dict[str, Job]:
        return {
            "IPAddress reconciler": self.reconciler.run,
            "address count": self.count_foreign,
            "adoption of Whereabouts' leases": self._follow_take_overs,
        }

    async def assign(self, record: Record[Plan]) -> None:
        """The interfaces take their addresses side by side, and one write records them all."""
        claim = record.claim
        self._assignments.released.discard(claim.uid)
        attachments = list(record.state.attachments)
        lacking = [at for at, each in enumerate(attachments) if each.pool and not each.addresses]
        if not lacking:
            return
        names = [attachment.if_name for attachment in attachments]
        store, pickers, turn = await self._ip_addresses(), ExitStack(), asyncio.Lock()

        async def pick(number: int) -> None:
            attachment = attachments[number]
            pool, holder = self._pool_of(attachment), await self._holder(claim, attachment)
            picker = Picker(store, self._assignments, holder, pool)
            pickers.callback(picker.close)
            try:
                # Two interfaces of a StatefulSet's pod would both go for a spare reservation.
                async with turn if holder.replica else nullcontext():
                    attachments[number] = await picker.pick(
                        attachment, self._context.node_name, self.blocks.value, names
                    )
            finally:
                if not pool.cluster_wide:
                    self.foreign.set(self.foreign.value | picker.passed_over)

        with pickers:
            try:
                await side_by_side(map(pick, lacking))
            finally:
                plan = replace(record.state, attachments=tuple(attachments))
                await self._ledger.put(Record(claim, plan))

    async def check_given(self, claim: Claim, attachment: Attachment, given: Iterable[str]) -> None:
        """An IPAM plugin knows nothing of the pools, nor of what pods still hold of an old one."""
        for address in set(given) - set(attachment.addresses):
            what = f"{attachment.if_name}: its IPAM plugin gave it {address}"
            for pooled, network in self._config.value.pooled():
                if pooled.overlaps(spans.parse(address)):
                    raise Problem(
                        f"{what}, which belongs to the pool of the network {network}; "
                        "exclude that range from one of them"
                    )
            holder = any(
                assignment.address == address
                for assignment in of_pools(self._ledger.records.values())
            )
            # Only a network can have had a pool. Any other interface is spared the request.
            if attachment.network and not holder:
                holder = await (await self._ip_addresses()).holder(address) not in (None, claim.uid)
            if holder:
                raise Problem(
                    f"{what}, which a pod still holds from a pool that the config no longer has; "
                    "wait for that pod to end, or choose another address"
                )

    async def release(self, uid: str, record: Record[Plan] | None) -> None:
        async with self._assignments.lock(uid):
            self._assignments.released = (
                self._assignments.released & self._ledger.records.keys()
            ) | {uid}
            pooled = not record or any(attachment.pool for attachment in record.state.attachments)
            if pooled or uid in self.reconciler.claims():
                await (await self._ip_addresses()).release(uid)

    async def count_foreign(self) -> None:
        """After an edit, pods anywhere may hold addresses that are now in this node's ranges."""
        counted: list[Span] = []
        async for _ in Changes(self._config, self.blocks, every=_RECOUNT_SECONDS):
            ranges, before = self._own_ranges(), self.foreign.value
            held = set[str]()
            if ranges and ranges != counted:
                held = await (await self._ip_addresses()).of_other_nodes()
            elif before:
                store = await self._ip_addresses()
                held = {address for address in before if await store.is_of_others(address)}
            held |= {assignment.address for assignment in self._assignments.from_plugins()}
            held |= self.foreign.value - before
            self.foreign.set(
                frozenset(address for address in held if ip_addresses.is_in(address, ranges))
            )
            counted = ranges

    async def adopt_leases(self) -> None:
        """Move each interface that Whereabouts served to the pool that its network has now."""
        from cni.ipam.adoption import Adoption

        adoption = Adoption(
            self._context.node_name,
            self._ledger,
            self._journal,
            retake=self._retake,
            assign=self.assign,
        )
        for (uid, if_name), pool in self._assignments.left_with_whereabouts().items():
            async with self._ledger.lock(uid):
                if uid not in self._ledger.records or uid in self._assignments.released:
                    continue
                claim = self._ledger.records[uid].claim
                try:
                    await adoption.adopt(uid, if_name, pool)
                except Problem as error:
                    logs.failure(log, f"cannot move claim {claim} to its pool yet", error)
                    await self._context.events.send(
                        api.CLAIMS, claim.metadata, "LeaseNotTakenOver", str(error)
                    )

    async def _follow_take_overs(self) -> None:
        changes = Changes(self._config, self._ledger)
        async for _ in changes:
            while self._assignments.left_with_whereabouts():
                await self.adopt_leases()
                await changes.within(_RETRY_SECONDS)

    async def _retake(self, claim: Claim, attachment: Attachment, address: str) -> bool:
        store = await self._ip_addresses()
        async with self._assignments.lock(claim.uid):
            return await store.retake(await self._holder(claim, attachment), address)

    def _pool_of(self, attachment: Attachment) -> Pool:
        network = self._config.value.network(attachment.network)
        if not network or not network.pool:
            raise Problem(
                f"network {attachment.network}: the config no longer has its pool; "
                f"put the pool back, or {RECREATE}"
            )
        return network.pool

    async def _holder(self, claim: Claim, attachment: Attachment) -> Holder:
        holder = Holder(claim, attachment.if_name, attachment.network)
        return await self.reconciler.holder_of(holder)

    def _own_ranges(self) -> list[Span]:
        pools = (
            network.pool for network in self._config.value.networks if not network.cluster_wide
        )
        groups = (pool.groups(self._context.node_name, self.blocks.value) for pool in pools if pool)
        return [span for by_group in groups for usable in by_group.values() for span in usable]

    async def _ip_addresses(self) -> IpAddresses:
        return IpAddresses(self._context.kube, await self._context.node.get())
