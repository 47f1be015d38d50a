"""Giving a claim's interfaces their addresses. A node's own pools are accounted in its ledger."""

from collections.abc import Sequence

from msgspec.structs import replace

from cni.addresses import spans
from cni.addresses.locks import Locks
from cni.addresses.spans import Span
from cni.claims.plan import Attachment, Plan
from cni.config import Config
from dra.claim import Claim
from dra.device import digest
from dra.driver import Context
from dra.errors import Problem
from dra.ledger import Ledger, Record


class Leases:
    def __init__(self, context: Context, ledger: Ledger[Plan]) -> None:
        self._context = context
        self._ledger = ledger

    async def assign(self, record: Record[Plan], config: Config) -> None:
        claim, node = record.claim, self._context.node_name
        attachments = list(record.state.attachments)
        for number, attachment in enumerate(attachments):
            if not attachment.pool or attachment.addresses:
                continue
            network = config.network(attachment.network)
            if not network or not (pool := network.pool):
                raise Problem(f"network {attachment.network}: the config no longer has its pool")
            addresses = [
                await self._take(claim, attachment, usable)
                for usable in pool.families(node).values()
            ]
            chain = attachment.chain.with_main(ipam=pool.ipam(node, addresses))
            attachments[number] = replace(attachment, chain=chain, addresses=tuple(addresses))
            # For a node's pool nothing has awaited since the choice, so no other claim made it too.
            await self._ledger.put(Record(claim, Plan(tuple(attachments))))

    async def release(self, uid: str, record: Record[Plan] | None) -> None:
        if not record or any(one.pool == "cluster" for one in record.state.attachments):
            await (await self._locks()).release(uid)

    async def claims(self) -> set[str]:
        return await (await self._locks()).claims()

    async def _take(self, claim: Claim, attachment: Attachment, usable: Sequence[Span]) -> str:
        # Claims start their search far apart, so they seldom race, and a freed address rests.
        start = int(digest(f"{claim.uid} {attachment.if_name}"), 16)
        address: str | None
        if attachment.pool == "cluster":
            locks = await self._locks()
            address = await locks.take(claim, attachment.if_name, attachment.network, usable, start)
        else:
            plans = (record.state for record in self._ledger.records.values())
            held = {one for plan in plans for each in plan.attachments for one in each.addresses}
            address = next(
                (one for one in map(str, spans.walk(usable, start)) if one not in held), None
            )
        if not address:
            raise Problem(
                f"network {attachment.network}: every IPv{usable[0].version if usable else ''} "
                f"address of its pool is held; claim {claim} gets one when a pod that is ending "
                "has let go of its own, or when the pool grows"
            )
        return address

    async def _locks(self) -> Locks:
        return Locks(self._context.kube, await self._context.node.get())
