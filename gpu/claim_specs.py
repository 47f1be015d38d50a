"""Each claim's CDI spec, and for a user namespace the copies of its device nodes."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from dra import userns
from dra.base.errors import Problem
from dra.base.tasks import Changes, Latest, Signal
from dra.cdi import Edits, Specs
from dra.claim import Claim
from dra.driver import Context
from dra.host import mounts, threads
from dra.ledger import Ledger, Record
from gpu.access import NO_OTHER_NVIDIA_GPU, Access, Grant
from gpu.offer import Decision, Offer
from gpu.plan import Plan, follow

log = logging.getLogger(__name__)


class ClaimSpecs:
    def __init__(
        self, context: Context, ledger: Ledger[Plan], cdi: Specs, decision: Latest[Decision]
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._cdi = cdi
        self._decision = decision
        self._boot = context.host.boot_id()
        self._copies = context.folders.state / "gpu-nodes"
        self._written: dict[str, dict[str, Edits]] = {}

    async def prepare(self, record: Record[Plan]) -> Mapping[str, Sequence[str]]:
        claim = record.claim
        grants = await self._grants(claim, record.state.offers, self._access())
        if not (mapped := await userns.is_used_by(self._context, claim)):
            await self._release_copies(claim.uid)
        await self._write(claim.uid, await self._entries(claim.uid, grants, mapped=mapped))
        return {
            request: [self._cdi.device_id(claim.uid, request), *grant.vendor_ids.values()]
            for request, grant in grants.items()
        }

    async def unprepare(self, uid: str) -> None:
        """The kit has removed the spec."""
        self._written.pop(uid, None)
        await self._release_copies(uid)

    def traces(self) -> set[str]:
        return set(self._context.host.list(self._copies))

    async def keep_current(self, looked: Signal) -> None:
        """A GPU that comes back may have other nodes, and its old ones may be another GPU's.

        A container that restarts reads the spec again, with no prepare. So a claim has a spec
        only while all that it names is right, the vendor's spec included.
        """
        async for _ in Changes(self._decision, looked):
            access = self._access()
            for uid in list(self._ledger.records):
                async with self._ledger.lock(uid):
                    if record := self._ledger.records.get(uid):
                        await self._refresh(record, access)

    async def _release_copies(self, uid: str) -> None:
        if self._context.host.exists(self._copies / uid):
            await mounts.release(self._context.host, self._copies / uid)

    async def _refresh(self, record: Record[Plan], access: Access) -> None:
        claim, has_spec = record.claim, self._cdi.path(record.claim.uid).exists()
        try:
            current = self._current(record)
            grants = await self._grants(claim, current, access)
            mapped = self._context.host.exists(self._copies / claim.uid)
            entries = await self._entries(claim.uid, grants, mapped=mapped)
        except (Problem, OSError) as problem:
            if has_spec:
                log.warning("no container of claim %s can start for now: %s", claim, problem)
                await self._cdi.remove(claim.uid)
            return
        if _nodes(current) != _nodes(record.state.offers):
            await self._ledger.put(Record(claim, follow(record.state, current, self._boot)))
        if not has_spec or self._written.get(claim.uid) != entries:
            await self._write(claim.uid, entries)

    def _current(self, record: Record[Plan]) -> list[Offer]:
        current = []
        for allocation, planned in zip(record.claim.allocations, record.state.offers, strict=True):
            if planned.vfio:
                current.append(planned)
                continue
            found = self._decision.value.find(allocation.type, allocation.device)
            if not found:
                raise Problem(f"{planned.gpu} is no longer offered as a {allocation.type}")
            # The kubelet keeps the ids that prepare gave it, so the way in must stay the same.
            # A record that was rebuilt while its GPU was away does not know it, and copies.
            copied = planned.gpu.copied if planned.gpu.toolkit else found.gpu.toolkit
            current.append(replace(found, gpu=replace(found.gpu, copied=copied)))
        return current

    def _access(self) -> Access:
        return Access(self._context.host, self._cdi.folder)

    async def _grants(
        self, claim: Claim, offers: Sequence[Offer], access: Access
    ) -> dict[str, Grant]:
        requests = defaultdict(list)
        for allocation, given in zip(claim.allocations, offers, strict=True):
            requests[allocation.main_request].append(given)
        return {
            name: await threads.call(partial(self._grant, access, name, own))
            for name, own in requests.items()
        }

    def _grant(self, access: Access, request: str, offers: Sequence[Offer]) -> Grant:
        """A config entry covers a whole request, so all of its GPUs come in the same way."""
        gpus = [offer.gpu for offer in offers]
        if not offers[0].vfio:
            return access.grant(gpus)
        from gpu import vfio

        edits = vfio.edits(self._context.host, self._cdi.folder, request, gpus)
        return Grant(replace(edits, env=(*edits.env, NO_OTHER_NVIDIA_GPU)), {})

    async def _entries(
        self, uid: str, grants: Mapping[str, Grant], *, mapped: bool
    ) -> dict[str, Edits]:
        """`mapped` is for pods with a user namespace, which may not open the host's own nodes."""
        entries = {request: grant.edits for request, grant in grants.items()}
        for request, edits in entries.items() if mapped else ():
            nodes = edits.device_nodes
            copies = await userns.device_edits(self._context.host, self._copies / uid, nodes)
            # The entry for a by-path name would hide the copy of the node that it stands for.
            taken = {mount.container_path for mount in copies.mounts}
            permits = tuple(node for node in copies.device_nodes if node.path not in taken)
            entries[request] = replace(
                edits, device_nodes=permits, mounts=(*edits.mounts, *copies.mounts)
            )
        return entries

    async def _write(self, uid: str, entries: dict[str, Edits]) -> None:
        await self._cdi.write(uid, entries)
        self._written[uid] = entries


def _nodes(offers: Sequence[Offer]) -> list[tuple[str, ...]]:
    return [given.gpu.nodes for given in offers]
