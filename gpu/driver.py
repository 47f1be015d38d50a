"""The GPU driver: what it offers, and whether a claim may have the GPUs that it was allocated."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace
from prometheus_client.core import Metric

from dra.base.errors import RECREATE, Invalid, Problem
from dra.base.tasks import Changes, Latest, Signal
from dra.claim import Claim
from dra.device import Inventory
from dra.driver import Context, Driver, Finding, Folders, Site
from dra.features import Features
from dra.handouts import Handout
from dra.host.machine import Host
from dra.kube.objects import NODES
from dra.ledger import Record
from gpu import DRIVER, annotations, checks, discovery, offer, parameters, xids
from gpu.access import Access
from gpu.claim_specs import ClaimSpecs
from gpu.config import GpuConfig
from gpu.nvml.sampler import Sampler
from gpu.offer import Decision, Offer
from gpu.plan import Plan, follow, held_by, in_containers, rebuilt
from gpu.unit import Gpu
from gpu.watch import Watch

if TYPE_CHECKING:
    from gpu.metrics import GpuMetrics
    from gpu.vfio import Loans


class GpuDriver(Driver[GpuConfig, Plan]):
    name = DRIVER
    config_type = GpuConfig
    state_type = Plan
    allows_admin_access = True

    def __init__(self, context: Context, config: GpuConfig) -> None:
        super().__init__(context, config)
        self._decision = Latest(Decision())
        self._sampler = Sampler()
        self._watch = Watch(context.host, context.folders, self.config, self._sampler)
        self._boot = context.host.boot_id()
        self._specs = ClaimSpecs(context, self.ledger, self.cdi, self._decision)

    @classmethod
    async def discover(
        cls, host: Host, config: GpuConfig, held: Sequence[Record[Plan]]
    ) -> Inventory:
        return _inventory(host, config, held, await discovery.once(host, config.gpus))

    @classmethod
    async def inspect(
        cls, host: Host, config: GpuConfig, held: Sequence[Record[Plan]], folders: Folders
    ) -> Inventory:
        gpus = await discovery.once(host, config.gpus)
        if not host.recorded:
            faults = xids.load(host, folders)
            gpus = Access(host, folders.cdi).checked(xids.with_faults(gpu, faults) for gpu in gpus)
        return _inventory(host, config, held, gpus)

    @classmethod
    async def check(cls, host: Host, config: GpuConfig, folders: Folders) -> Sequence[Finding]:
        return checks.findings(host, config.gpus, folders, await discovery.once(host, config.gpus))

    @classmethod
    async def audit(
        cls, site: Site, config: GpuConfig, held: Sequence[Record[Plan]]
    ) -> Sequence[str]:
        holdings = [(str(record.claim), given) for record in held for given in held_by([record])]
        faults = checks.given_twice(holdings)
        if site.folders.vfio_claims(DRIVER):
            from dra.passthrough import Passthrough

            lent = {record.claim.uid for record in held if record.state.through_vfio}
            faults += Passthrough(site.host, site.folders, DRIVER).faults(lent)
        return faults

    async def run(self) -> None:
        watch = self._watch
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            tasks.create_task(self._offer(watch.gpus))
            tasks.create_task(self._keep_specs(watch.looked))
            tasks.create_task(self._report_refusal())

    def plan(self, claim: Claim, previous: Plan | None) -> Plan:
        for config in claim.configs:
            try:
                parameters.validate(config.parameters)
            except Invalid as error:
                source = "a DeviceClass of claim" if config.trusted else "claim"
                raise Invalid(f"{source} {claim}: {error}") from error
        offers = []
        for allocation in claim.allocations:
            found = self._decision.value.find(allocation.type, allocation.device)
            if not found:
                raise Problem(
                    f"{allocation.device}: this node no longer offers it as a {allocation.type}, "
                    f"and `drayard inspect` there says why; to schedule it again, {RECREATE}"
                )
            gpu = found.gpu
            # A claim with admin access may be the one that looks into the fault.
            if gpu.unreachable or (gpu.unhealthy and not allocation.admin_access):
                raise Problem(
                    f"{gpu} is unhealthy: {gpu.unhealthy}; wait for it to recover, or {RECREATE}"
                )
            if not allocation.admin_access:
                self._refuse_other_forms(claim, found)
            offers.append(found)
        return follow(previous, self._in_their_forms(claim, offers, previous), self._boot)

    async def recover(self, claim: Claim) -> Plan:
        offers = [rebuilt(allocation, self._decision.value) for allocation in claim.allocations]
        offers = [
            given.through_vfio() if parameters.wants_vfio(claim, allocation) else given
            for allocation, given in zip(claim.allocations, offers, strict=True)
        ]
        return follow(None, offers, self._boot)

    async def prepare(self, record: Record[Plan]) -> Mapping[str, Sequence[str]]:
        if record.state.through_vfio:
            await self._loans.lend(record)
        return await self._specs.prepare(record)

    async def unprepare(self, uid: str, record: Record[Plan] | None) -> None:
        await self._specs.unprepare(uid)
        if (record and record.state.through_vfio) or uid in self._lent():
            await self._loans.take_back(uid, record)

    async def rewrite_state(self) -> None:
        for uid in [
            uid for uid, record in self.ledger.records.items() if record.state.through_vfio
        ]:
            async with self.ledger.lock(uid):
                await self._loans.passthrough.rewrite(uid)

    async def traces(self) -> set[str]:
        return self._specs.traces() | self._lent()

    def handouts(self, record: Record[Plan]) -> list[Handout]:
        pairs = zip(record.claim.allocations, record.state.offers, strict=True)
        return [
            Handout(record.claim, allocation, given.gpu.topology, "gpu", given.gpu.identity)
            for allocation, given in pairs
        ]

    async def metrics(self) -> Iterable[Metric]:
        gpus = [offered.gpu for offered in self._decision.value.offers]
        return await self._metrics.collect(gpus) if gpus else ()

    @cached_property
    def _metrics(self) -> "GpuMetrics":
        from gpu.metrics import GpuMetrics

        return GpuMetrics(self.context.host, self._sampler)

    @cached_property
    def _loans(self) -> "Loans":
        from gpu.vfio import Loans

        return Loans(self.context, self._watch.gpus, self._watch.closed)

    def _lent(self) -> set[str]:
        return self.context.folders.vfio_claims(DRIVER)

    def _in_their_forms(
        self, claim: Claim, offers: Sequence[Offer], previous: Plan | None
    ) -> list[Offer]:
        """Each with its own driver, or with vfio-pci."""
        away = {given.gpu.name for given in held_by(self.ledger.records.values()) if given.vfio}
        forms, lent = [], []
        for allocation, found in zip(claim.allocations, offers, strict=True):
            if parameters.wants_vfio(claim, allocation):
                lent.append((allocation, found))
                found = found.through_vfio()
            elif found.gpu.on_vfio or found.gpu.name in away:
                raise Problem(
                    f"{found.gpu}: is bound to vfio-pci, which the request {allocation.request} of "
                    f"claim {claim} does not ask for; select another GPU, or set vfio: true"
                )
            forms.append(found)
        # A pod that runs keeps its GPUs, even if the operator has withdrawn the right since.
        if lent and not (previous and self._loans.passthrough.is_bound(claim.uid)):
            from gpu import vfio

            vfio.check(self.context.host, self.config.value.gpus, claim, lent)
        return forms

    async def _keep_specs(self, looked: Signal) -> None:
        await self.inventory.get()
        await self._specs.keep_current(looked)

    def _refuse_other_forms(self, claim: Claim, wanted: Offer) -> None:
        """The offer follows the ledger only a moment later."""
        for record in self.ledger.records.values():
            for theirs in held_by([record]) if record.claim.uid != claim.uid else ():
                for clash in checks.given_twice(
                    [(str(record.claim), theirs), (str(claim), wanted)]
                ):
                    raise Problem(
                        f"{clash}, and a GPU cannot be used in both ways at once; {RECREATE}"
                    )

    async def _offer(self, gpus: Latest[list[Gpu]]) -> None:
        features, machine = self.context.features, annotations.virtualization(self.context.host)
        await gpus.get()
        await features.get()
        async for _ in Changes(gpus, features, self.config, self.ledger):
            held = held_by(self.ledger.records.values())
            found = _with_lent(self.context.host, gpus.value, held)
            decision = offer.decide(
                self._loans.with_faults(found) if any(given.vfio for given in held) else found,
                self.config.value.gpus,
                features.value,
                held=held,
                before=self._decision.value.offers,
                in_containers=in_containers(self.ledger.records.values(), self._boot),
            )
            self._decision.set(decision)
            on_node = machine | ({annotations.HAS_GPUS: "true"} if decision.offers else {})
            self.inventory.set(replace(decision.inventory, annotations=on_node))

    async def _report_refusal(self) -> None:
        context = self.context
        await context.features.get()
        async for _ in Changes(self._decision):
            refusal = offer.sharing_refusal(context.features.value)
            if refusal and any(
                device.reason == refusal for device in self._decision.value.withheld
            ):
                node = await context.node.get()
                await context.events.send(NODES, node.metadata, "GpuSharingRefused", refusal)


def _with_lent(host: Host, gpus: Sequence[Gpu], held: Sequence[Offer]) -> Sequence[Gpu]:
    if not any(given.vfio for given in held):
        return gpus
    from gpu import vfio

    return vfio.with_lent(host, gpus, held)


def _inventory(
    host: Host, config: GpuConfig, held: Sequence[Record[Plan]], gpus: Sequence[Gpu]
) -> Inventory:
    given = in_containers(held, host.boot_id())
    gpus = _with_lent(host, gpus, held_by(held))
    decision = offer.decide(gpus, config.gpus, Features(), held=held_by(held), in_containers=given)
    if host.recorded and any(gpu.kernel_driver == "nvidia" for gpu in gpus):
        note = "a recording has no NVML, so it shows only the PCI facts of NVIDIA's GPUs"
        return replace(decision.inventory, notes=(note,))
    return decision.inventory
