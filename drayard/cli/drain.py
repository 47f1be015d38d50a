"""`drayard drain`"""

import asyncio
import sys
from collections.abc import Mapping, Sequence

import click

from dra.base.errors import Problem
from dra.cordons import Cordon
from dra.kube.client import Kube, connect
from drayard.cli import cordon, options, timeouts
from drayard.cli import output as show
from drayard.maintenance import cordoning, eviction, holders
from drayard.maintenance.holders import Holder
from drayard.scheduling.formatting import counted, short_list

_Wanted = Mapping[str, Sequence[Cordon]]


@click.command("drain")
@cordon.devices
@cordon.reason
@click.option("--yes", is_flag=True, help="Do not ask before pods lose their scratch data.")
@timeouts.option("10m", "How long to wait for the pods to go.")
@options.dry_run
@options.cluster
def command(
    *,
    words: tuple[str, ...],
    reason: str | None,
    yes: bool,
    timeout: float,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Cordon a device, and evict the pods that use it, as their disruption budgets allow.

    DEVICE is as for `drayard cordon`. It lists the pods first, and asks before any loses scratch
    data. PVCs keep their data, and no new pod mounts one on a drained device.

    \b
      drayard drain node1/pci-0000-41-00-0 --dry-run
      drayard drain node1/pci0000:40 --reason "riser swap"
    """

    async def plan() -> tuple[_Wanted, list[Holder]]:
        async with connect(kubeconfig, context) as kube:
            wanted = await cordon.resolve(kube, words, draining=True)
            return wanted, await _holders(kube, wanted)

    async def impose() -> list[Holder]:
        async with connect(kubeconfig, context) as kube:
            for node, cordons in wanted.items():
                changes = await cordoning.impose(
                    kube, node, cordons, reason=reason, drained=True, dry_run=dry_run
                )
                for old, new in changes:
                    cordon.done(f"{node}/{new} {'already ' * bool(old)}cordoned", dry_run=dry_run)
            if not dry_run:
                await asyncio.gather(*(_until_in_force(kube, *entry) for entry in wanted.items()))
            return await _holders(kube, wanted)

    async def evict() -> str:
        async with connect(kubeconfig, context) as kube:
            if dry_run:
                return await _rehearse(kube, doomed)
            await _evict(kube, wanted, doomed, timeout)
            return "drained"

    wanted, planned = asyncio.run(plan())
    _announce(planned, ask=not yes and not dry_run)
    doomed = asyncio.run(impose())
    announced = {holder.pod.metadata.uid for holder in planned}
    late = [holder for holder in doomed if holder.pod.metadata.uid not in announced]
    _announce(late, ask=not yes and not dry_run)
    outcome = asyncio.run(evict())
    for node, cordons in wanted.items():
        for drained in dict.fromkeys(cordons):
            cordon.done(f"{node}/{drained} {outcome}", dry_run=dry_run)


async def _holders(kube: Kube, wanted: _Wanted) -> list[Holder]:
    return [holder for entry in wanted.items() for holder in await holders.find(kube, *entry)]


def _announce(doomed: Sequence[Holder], *, ask: bool) -> None:
    if doomed:
        show.table(("pod", "uses", "loses scratch data in", "afterwards"), map(_row, doomed))
    if not (losers := [str(holder) for holder in doomed if holder.scratch]):
        return
    loss = f"{counted(len(losers), 'pod')} would lose scratch data: {short_list(losers)}"
    if ask and not sys.stdin.isatty():
        raise Problem(f"{loss}; no pod was evicted, so add --yes to go on")
    show.remark(f"warning: {loss}")
    if ask:
        click.confirm("Evict them, and destroy that data?", abort=True, err=True)


def _row(holder: Holder) -> tuple[str, ...]:
    owner = holder.pod.metadata.controller
    if not owner:
        afterwards = "nothing recreates it"
    elif holder.pvcs:
        afterwards = "its successor waits for the PVC, which keeps its data"
    else:
        afterwards = f"its {owner.kind} replaces it"
    uses = (*holder.devices, *(f"pvc {name}" for name in holder.pvcs))
    return str(holder), ", ".join(uses), ", ".join(holder.scratch), afterwards


async def _until_in_force(kube: Kube, node: str, cordons: Sequence[Cordon]) -> None:
    """Or an evicted pod's successor would be given the same device."""
    known = await cordoning.until_in_force(kube, node, cordons, patience=cordon.PATIENCE_SECONDS)
    trouble = cordoning.why_not_in_force(known, cordons)
    if known.still_offered(cordons):
        raise Problem(f"no pod was evicted: {trouble}")
    if trouble:
        show.remark(f"warning: {trouble}")


async def _rehearse(kube: Kube, doomed: Sequence[Holder]) -> str:
    """How the drain would end."""
    waiting = 0
    for holder in doomed:
        refusal = await eviction.ask(kube, holder.pod.metadata, dry_run=True)
        waiting += bool(refusal)
        cordon.done(f"pod {holder} {f'waits: {refusal}' if refusal else 'evicted'}", dry_run=True)
    return f"is not drained until {counted(waiting, 'pod')} can go" if waiting else "drained"


async def _evict(kube: Kube, wanted: _Wanted, doomed: Sequence[Holder], timeout: float) -> None:
    await eviction.evict(kube, doomed, timeout=timeout, say=show.remark)
    claims = {uid for holder in doomed for uid in holder.claims}
    if heirs := [str(holder) for holder in await _holders(kube, wanted) if holder.claims & claims]:
        raise Problem(
            f"{short_list(heirs)} joined a claim of an evicted pod, which keeps its device while "
            "any pod uses it; scale that workload to zero and back, or give it a "
            "ResourceClaimTemplate"
        )
