"""`drayard uncordon`"""

import asyncio
from collections.abc import Sequence

import click

from dra import cordons
from dra.base.errors import Problem
from dra.cordons import Cordon
from dra.kube import resources as api
from dra.kube.client import Kube, connect
from drayard.cli import cordon, options
from drayard.cli import output as show
from drayard.maintenance import cordoning, targets
from drayard.maintenance.targets import NodeDevices


@click.command("uncordon")
@cordon.devices
@click.option("--all", "every", is_flag=True, help="Name nodes, and lift all of their cordons.")
@options.dry_run
@options.cluster
def command(
    *,
    words: tuple[str, ...],
    every: bool,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Put a cordoned or drained device back in service.

    A PCIe root lifts its own cordon, and those of the devices under it.

    \b
      drayard uncordon node1/eth1
      drayard uncordon node1 --all
    """
    if every and any("/" in word for word in words):
        raise click.UsageError("--all takes the names of nodes, with no device")

    async def run() -> None:
        async with connect(kubeconfig, context) as kube:
            for node, doomed in (await (_all if every else _named)(kube, words)).items():
                await cordoning.lift(kube, node, None if every else doomed, dry_run=dry_run)
                for lifted in doomed:
                    was = f"; it was {lifted.state}" if lifted.reason else ""
                    cordon.done(f"{node}/{lifted} uncordoned{was}", dry_run=dry_run)

    asyncio.run(run())


async def _all(kube: Kube, nodes: Sequence[str]) -> dict[str, Sequence[Cordon]]:
    doomed: dict[str, Sequence[Cordon]] = {}
    for node in nodes:
        doomed[node] = cordons.read((await NodeDevices.read(kube, node)).node.metadata).cordons
        if not doomed[node]:
            show.remark(f"Node {node} has no cordons.")
    return doomed


async def _named(kube: Kube, words: Sequence[str]) -> dict[str, Sequence[Cordon]]:
    by_node, claims = targets.by_node(words), await kube.list(api.CLAIMS)
    doomed: dict[str, Sequence[Cordon]] = {}
    for node, names in by_node.items():
        known = await NodeDevices.read(kube, node, claims)
        lifted = {name: cordoning.to_lift(known, name) for name in names}
        doomed[node] = list(dict.fromkeys(each for found in lifted.values() for each in found))
        for name, found in lifted.items():
            if wider := cordoning.still_covering(known, name, doomed[node]):
                raise Problem(
                    f"{node}/{name} goes with {node}/{wider}, which is {wider.state}; "
                    f"{wider.cure(node)}, with all else that it covers"
                )
            if not found:
                cordon.done(f"{node}/{name} already uncordoned", dry_run=False)
    return doomed
