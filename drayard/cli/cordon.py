"""`drayard cordon`"""

import asyncio
from collections.abc import Sequence

import click

from dra.cordons import Cordon
from dra.kube import resources as api
from dra.kube.client import Kube, connect
from drayard.cli import options
from drayard.cli import output as show
from drayard.maintenance import cordoning, targets
from drayard.maintenance.targets import NodeDevices

PATIENCE_SECONDS = 10

devices = click.argument("words", nargs=-1, required=True, metavar="NODE/DEVICE...")
reason = click.option(
    "--reason",
    metavar="TEXT",
    callback=lambda context, option, text: cordoning.checked_reason(text),
    help="Why, for whoever sees the cordon in `get`, `why` or the console.",
)


def done(text: str, *, dry_run: bool) -> None:
    click.echo(show.plain(f"{text} (dry run)" if dry_run else text))


async def resolve(
    kube: Kube, words: Sequence[str], *, allow_missing: bool = False, draining: bool = False
) -> dict[str, list[Cordon]]:
    """By node. Every name is checked before anything is changed."""
    names, wanted = targets.by_node(words), {}
    claims = await kube.list(api.CLAIMS)
    for node in names:
        known = await NodeDevices.read(kube, node, claims)
        wanted[node] = [
            cordon
            for name in names[node]
            for cordon in known.resolve(name, allow_missing=allow_missing)
        ]
        if draining:
            known.check_known(wanted[node])
        for remark in known.remarks(wanted[node]):
            show.remark(remark)
    return wanted


@click.command("cordon")
@devices
@reason
@click.option(
    "--allow-missing", is_flag=True, help="Take a device that the node does not offer just now."
)
@options.dry_run
@options.cluster
def command(
    *,
    words: tuple[str, ...],
    reason: str | None,
    allow_missing: bool,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Give a device to no new claim or PVC. The pods that have it keep it.

    DEVICE is a name from `drayard get devices`, a PCI address, a GPU's UUID, a volume group, or a
    PCIe root, for all under it. The cordon is kept on the Node until `drayard uncordon`.

    \b
      drayard cordon node1/eth1 --reason "CRC errors"
      drayard cordon node1/pci0000:40
    """

    async def run() -> None:
        async with connect(kubeconfig, context) as kube:
            by_node = await resolve(kube, words, allow_missing=allow_missing)
            for node, wanted in by_node.items():
                changes = await cordoning.impose(kube, node, wanted, reason=reason, dry_run=dry_run)
                for old, new in changes:
                    verb = "already cordoned" if old == new else "cordoned"
                    done(f"{node}/{new} {verb}", dry_run=dry_run)
                    if old and old.drained:
                        show.remark(f"{node}/{new} was drained; pods may mount PVCs on it again")
            if not dry_run:
                await asyncio.gather(*(_confirm(kube, *entry) for entry in by_node.items()))

    asyncio.run(run())


async def _confirm(kube: Kube, node: str, wanted: Sequence[Cordon]) -> None:
    known = await cordoning.until_in_force(kube, node, wanted, patience=PATIENCE_SECONDS)
    if trouble := cordoning.why_not_in_force(known, wanted):
        show.remark(f"warning: {trouble}")
