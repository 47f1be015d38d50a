"""The GPU driver. It changes nothing on the host: all that a claim leaves is its CDI spec."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from dra.cdi import Edits
from dra.claim import Claim
from dra.device import Inventory
from dra.driver import Context, Driver, Finding, Folders, Site
from dra.errors import Invalid, Problem
from dra.features import Features
from dra.host import threads
from dra.host.machine import Host
from dra.kube.objects import NODES
from dra.ledger import Record
from dra.tasks import Changes, Latest
from gpu import DRIVER, access, annotations, checks, offer, parameters, survey
from gpu.config import GpuConfig
from gpu.offer import Decision, Offer
from gpu.unit import Gpu
from gpu.watch import Watch


class Plan(Struct, frozen=True):
    offers: tuple[Offer, ...]
    """One for each allocation, as it was then: a GPU that is lost can still be published."""


class GpuDriver(Driver[GpuConfig, Plan]):
    name = DRIVER
    config_type = GpuConfig
    state_type = Plan
    allows_admin_access = True

    def __init__(self, context: Context, config: GpuConfig) -> None:
        super().__init__(context, config)
        self._decision = Latest(Decision())

    @classmethod
    async def discover(
        cls, host: Host, config: GpuConfig, held: Sequence[Record[Plan]]
    ) -> Inventory:
        gpus = await survey.once(host, config.gpus)
        inventory = offer.decide(gpus, config.gpus, Features(), held=_held(held)).inventory
        if host.recorded and any(gpu.kernel_driver == "nvidia" for gpu in gpus):
            note = "a recording has no NVML, so it shows only the PCI facts of NVIDIA's GPUs"
            return replace(inventory, notes=(note,))
        return inventory

    @classmethod
    async def check(cls, host: Host, config: GpuConfig, folders: Folders) -> Sequence[Finding]:
        return checks.findings(host, config.gpus, folders, await survey.once(host, config.gpus))

    @classmethod
    async def audit(
        cls, site: Site, config: GpuConfig, held: Sequence[Record[Plan]]
    ) -> Sequence[str]:
        holdings = [(str(record.claim), one) for record in held for one in _held([record])]
        return checks.given_twice(holdings)

    async def run(self) -> None:
        watch = Watch(self.context.host, self.context.folders, self.config)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            tasks.create_task(self._offer(watch.gpus))
            tasks.create_task(self._follow_renumbering())
            tasks.create_task(self._report_refusal())

    def plan(self, claim: Claim, previous: Plan | None) -> Plan:
        for config in claim.configs:
            try:
                parameters.validate(config.parameters)
            except Invalid as error:
                source = "a DeviceClass of claim" if config.trusted else "claim"
                raise Invalid(f"{source} {claim}: {error}") from error
        offers = []
        for one in claim.allocations:
            found = self._decision.value.find(one.type, one.device)
            if not found:
                raise Problem(
                    f"{one.device}: this node no longer offers it as a {one.type}, and "
                    "`drayard inspect` there says why; recreate the pod to place it anew"
                )
            gpu = found.gpu
            # A claim with admin access may be the one that looks into the fault.
            if gpu.unreachable or (gpu.unhealthy and not one.admin_access):
                raise Problem(
                    f"{gpu} is unhealthy: {gpu.unhealthy}; "
                    "wait for it to recover, or recreate the pod to place it anew"
                )
            offers.append(found)
        return Plan(tuple(offers))

    async def prepare(self, record: Record[Plan]) -> Mapping[str, Sequence[str]]:
        uid, gpus = record.claim.uid, [one.gpu for one in record.state.offers]
        verify = partial(access.verify, self.context.host, self.cdi.folder, gpus)
        vendors = await threads.call(verify)
        requests = _by_request(record.claim, gpus)
        await self.cdi.write(uid, _edits(requests))
        return {
            request: [
                self.cdi.device_id(uid, request),
                *dict.fromkeys(vendors[gpu.name] for gpu in own if gpu.name in vendors),
            ]
            for request, own in requests.items()
        }

    async def unprepare(self, uid: str, record: Record[Plan] | None) -> None:
        """The kit has removed the spec, and there is nothing else."""

    async def _offer(self, gpus: Latest[list[Gpu]]) -> None:
        features, machine = self.context.features, annotations.virtualization(self.context.host)
        await gpus.get()
        await features.get()
        async for _ in Changes(gpus, features, self.config, self.ledger):
            decision = offer.decide(
                gpus.value,
                self.config.value.gpus,
                features.value,
                held=_held(self.ledger.records.values()),
                before=self._decision.value.offers,
            )
            self._decision.set(decision)
            marks = machine | ({annotations.HAS_GPUS: "true"} if decision.offers else {})
            self.inventory.set(replace(decision.inventory, annotations=marks))

    async def _follow_renumbering(self) -> None:
        """A GPU that comes back may have other nodes, and its old ones may be another GPU's.

        A container that restarts reads the spec again, with no prepare.
        """
        await self.inventory.get()
        async for _ in Changes(self._decision):
            for uid in list(self.ledger.records):
                async with self.ledger.lock(uid):
                    if record := self.ledger.records.get(uid):
                        await self._renumber(record)

    async def _renumber(self, record: Record[Plan]) -> None:
        claim, planned = record.claim, record.state.offers
        found = (self._decision.value.find(one.type, one.device) for one in claim.allocations)
        current = tuple(one for one in found if one)
        if len(current) < len(planned) or any(_may_be_anothers(one.gpu) for one in current):
            await self.cdi.remove(claim.uid)
        elif _nodes(current) != _nodes(planned) or not self.cdi.path(claim.uid).exists():
            await self.cdi.write(claim.uid, _edits(_by_request(claim, (o.gpu for o in current))))
            await self.ledger.put(Record(claim, Plan(current)))

    async def _report_refusal(self) -> None:
        context = self.context
        await context.features.get()
        async for _ in Changes(self._decision):
            refusal = offer.sharing_refusal(context.features.value)
            if refusal and any(one.reason == refusal for one in self._decision.value.withheld):
                node = await context.node.get()
                await context.events.send(NODES, node.metadata, "GpuSharingRefused", refusal)


def _held(records: Iterable[Record[Plan]]) -> list[Offer]:
    return [
        one
        for record in records
        for allocation, one in zip(record.claim.allocations, record.state.offers, strict=True)
        if not allocation.admin_access
    ]


def _may_be_anothers(gpu: Gpu) -> bool:
    return bool(gpu.unreachable) and not gpu.toolkit


def _nodes(offers: Iterable[Offer]) -> list[tuple[str, ...]]:
    return [one.gpu.nodes for one in offers]


def _by_request(claim: Claim, gpus: Iterable[Gpu]) -> dict[str, list[Gpu]]:
    requests = defaultdict(list)
    for allocation, gpu in zip(claim.allocations, gpus, strict=True):
        requests[allocation.main_request].append(gpu)
    return requests


def _edits(requests: Mapping[str, Sequence[Gpu]]) -> dict[str, Edits]:
    return {request: access.edits(gpus) for request, gpus in requests.items()}
