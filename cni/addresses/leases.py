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
from dra.kube import resources as api
from dra.ledger import Ledger, Record
from dra.tasks import Changes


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

    async def release(self, uid: str, record: Record[Plan] | None, config: Config) -> None:
        if _of_cluster(record) if record else config.has_cluster_pools:
            await (await self._locks()).release(uid)

    async def claims(self) -> set[str]:
        return set((await (await self._locks()).held()).values())

    async def keep_locks(self) -> None:
        """Pods can outlive their Node, if it is registered again at once. Its locks cannot."""
        owner = None
        async for _ in Changes(self._context.node):
            if (uid := (await self._context.node.get()).metadata.uid) != owner:
                if any(map(_of_cluster, self._ledger.records.values())):
                    await self._retake(await self._locks())
                owner = uid

    async def _retake(self, locks: Locks) -> None:
        held = await locks.held()
        for uid in list(self._ledger.records):
            async with self._ledger.lock(uid):
                if not (record := self._ledger.records.get(uid)):
                    continue
                for one in _of_cluster(record):
                    for address in set(one.addresses) - held.keys():
                        if not await locks.retake(record.claim, one.if_name, one.network, address):
                            await self._warn(record.claim, address)

    async def _warn(self, claim: Claim, address: str) -> None:
        message = f"{address} went to another claim while this Node was deleted; delete the pod"
        await self._context.events.send(api.CLAIMS, claim.metadata, "AddressLost", message)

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


def _of_cluster(record: Record[Plan]) -> list[Attachment]:
    return [one for one in record.state.attachments if one.pool == "cluster"]
