"""An address of a pool is held by creating the IPAddress object of its name.

The API server lets only one creation succeed, which is all the consensus that agents need.
`cni.ipam.objects` says what such an object looks like.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from cni.addresses import spans
from cni.addresses.spans import Span
from cni.ipam import objects
from cni.ipam.objects import (
    CLAIM,
    IP_ADDRESSES,
    NETWORK,
    NODE,
    Holder,
    IpAddress,
    Parent,
    Replica,
    selector,
)
from dra.base.errors import Problem
from dra.kube.client import Kube
from dra.kube.errors import Conflict
from dra.kube.objects import Metadata, Node

_BLIND_TRIES = 3
"""Then it pays to list the network's addresses."""


class StillHeld(Problem):
    """The address is to be had once its holder has let go, which may be any moment."""


class IpAddresses:
    """What one node may do with them."""

    def __init__(self, kube: Kube, node: Node) -> None:
        self._kube = kube
        self._node = node.metadata
        self._listing = asyncio.Lock()
        self._earlier: dict[str, list[IpAddress]] = {}

    async def take(
        self,
        holder: Holder,
        usable: Sequence[Span],
        start: int,
        reserve: Callable[[str], bool] = lambda address: True,
    ) -> str | None:
        """One address of one group; the same again if an earlier prepare has taken it.

        `reserve` is told of each address before it is tried, and may rule it out.
        """
        for ip_address in await self._taken_earlier(holder.claim.uid):
            if self._is_for(ip_address, holder) and is_in(ip_address.metadata.name, usable):
                return ip_address.metadata.name
        candidates = filter(reserve, map(str, spans.walk(usable, start)))
        for address in itertools.islice(candidates, _BLIND_TRIES):
            if await self.take_exactly(holder, address):
                return address
        taken = {found.metadata.name for found in await self._of({NETWORK: holder.network})}
        for address in candidates:
            if address not in taken and await self.take_exactly(holder, address):
                return address
        return None

    async def take_exactly(self, holder: Holder, address: str) -> bool:
        try:
            await self._kube.create(IP_ADDRESSES, objects.held(address, holder, self._node))
        except Conflict:
            found = await self._kube.find(IP_ADDRESSES, address)
            return found is not None and self._is_for(found, holder)
        return True

    async def retake(self, holder: Holder, address: str) -> bool:
        """Hold an address again whose IPAddress was deleted or edited, or is an earlier Node's."""
        if not (found := await self._kube.find(IP_ADDRESSES, address)):
            return await self.take_exactly(holder, address)
        if found.is_reservation:
            return await self.occupy(holder, found)
        metadata, claim = found.metadata, holder.claim
        if self._is_mine(found) and all(
            owner.uid != self._node.uid for owner in metadata.owner_references
        ):
            await self._kube.delete(IP_ADDRESSES, address, uid=metadata.uid)
            return await self.take_exactly(holder, address)
        # Of all that says whose it is, only the parent cannot be edited.
        is_ownerless = not metadata.owner_references
        is_ours = self._is_mine(found) or (is_ownerless and found.claim_uid in ("", claim.uid))
        if not is_ours or found.parent != Parent.of_claim(claim.namespace, claim.name):
            return False
        if not self.is_intact(found, holder):
            wanted = replace(self._metadata_for(found, holder), uid=metadata.uid)
            await self._kube.patch(IP_ADDRESSES, address, {"metadata": wanted})
        return True

    async def occupy(self, holder: Holder, reservation: IpAddress) -> bool:
        """Hold what is reserved for the claim's pod, unless another claim or node still does."""
        if not (
            reservation.parent in Parent.pods_of(holder.claim)
            and reservation.claim_uid in ("", holder.claim.uid)
            and reservation.node_name in ("", self._node.name)
        ):
            return False
        if not self.is_intact(reservation, holder):
            wanted = self._metadata_for(reservation, holder)
            patch = objects.patch_of(
                reservation,
                labels=wanted.labels,
                annotations={objects.LEASED_TO: None, **wanted.annotations},
            )
            await self._kube.patch(IP_ADDRESSES, reservation.metadata.name, patch)
        return True

    def is_intact(self, ip_address: IpAddress, holder: Holder) -> bool:
        """One of a newer format counts as intact, and so is left alone."""
        found, wanted = ip_address.metadata, self._metadata_for(ip_address, holder)
        return ip_address.is_newer or (
            wanted.labels.items() <= found.labels.items()
            and wanted.annotations.items() <= found.annotations.items()
            and (ip_address.is_reservation or wanted.owner_references == found.owner_references)
        )

    async def reserved_for(self, pod: Parent) -> list[IpAddress]:
        found = await self._of({objects.RESERVED_FOR: pod.digest})
        return [ip_address for ip_address in found if ip_address.parent == pod]

    async def holder(self, address: str) -> str | None:
        """The UID of the claim that has it, on any node. It is empty for a vacant reservation."""
        found = await self._kube.list(
            IP_ADDRESSES, labels=selector({}), fields=f"metadata.name={address}"
        )
        return next((ip_address.claim_uid for ip_address in found), None)

    async def of_other_nodes(self) -> set[str]:
        found = await self._kube.list(
            IP_ADDRESSES, labels=f"{selector({})},{NODE}!={self._node.uid}"
        )
        return {ip_address.metadata.name for ip_address in found}

    async def is_of_others(self, address: str) -> bool:
        """Of another node, or of a Service."""
        ip_address = await self._kube.find(IP_ADDRESSES, address)
        return ip_address is not None and not self._is_mine(ip_address)

    async def release(self, uid: str) -> None:
        """A reservation is only vacated. Whether it is still needed, the controller decides."""
        for ip_address in filter(self._is_mine, await self._of({CLAIM: uid})):
            name = ip_address.metadata.name
            if ip_address.is_reservation:
                await self._kube.patch(IP_ADDRESSES, name, objects.vacating(ip_address))
            else:
                await self._kube.delete(IP_ADDRESSES, name, uid=ip_address.metadata.uid)

    def _metadata_for(self, found: IpAddress, holder: Holder) -> Metadata:
        """An IPAddress cannot change its parent, and so stays the kind that it is."""
        replica = None
        if found.is_reservation:
            replica = holder.replica or Replica(found.parent.name, stateful_set="")
        return objects.held(
            found.metadata.name, holder._replace(replica=replica), self._node
        ).metadata

    async def _taken_earlier(self, uid: str) -> list[IpAddress]:
        """Listed once for all of a claim's interfaces. Each prepare makes its own instance."""
        async with self._listing:
            if uid not in self._earlier:
                self._earlier[uid] = await self._of({CLAIM: uid})
            return self._earlier[uid]

    async def _of(self, labels: dict[str, str]) -> list[IpAddress]:
        return await self._kube.list(IP_ADDRESSES, labels=selector(labels))

    def _is_for(self, ip_address: IpAddress, holder: Holder) -> bool:
        if ip_address.claim_uid != holder.claim.uid:
            return False
        if not self._is_mine(ip_address):
            raise Problem(
                f"claim {holder.claim} has its address on the node {ip_address.node_name}, and a "
                "network claim serves one pod at a time; give each pod its own through a "
                "ResourceClaimTemplate"
            )
        return ip_address.interface == holder.interface

    def _is_mine(self, ip_address: IpAddress) -> bool:
        return ip_address.node_name == self._node.name


def is_in(address: str, usable: Iterable[Span]) -> bool:
    return any(map(spans.parse(address).overlaps, usable))
