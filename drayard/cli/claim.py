"""`drayard claim`"""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import click

from drayard.cli import options, verdicts
from drayard.cli import output as show
from drayard.cli.options import F
from drayard.scheduling import flags
from drayard.scheduling.claim_builder import claim_spec
from drayard.scheduling.formatting import counted
from drayard.scheduling.manifests import check_name, claim_manifest

if TYPE_CHECKING:
    from drayard.scheduling.claim_check import Result


def device_options(function: F) -> F:
    """Adds `gpu`, `nic`, `volume` and `aligned`, for `claim_spec`."""
    return options.together(
        click.option(
            "--gpu",
            multiple=True,
            metavar="N[,KEY=VALUE]...",
            help="Request GPUs, such as 2,model=H100.",
        ),
        click.option(
            "--nic",
            multiple=True,
            metavar="KEY=VALUE,...",
            help="Request a network interface, such as bandwidth=10G.",
        ),
        click.option(
            "--volume",
            multiple=True,
            metavar="KEY=VALUE,...",
            help="Request a scratch volume, such as size=100Gi.",
        ),
        click.option(
            "--aligned",
            is_flag=True,
            help="Pair each GPU with its nearest NIC, or with a volume on its PCIe root.",
        ),
    )(function)


_KEYS_AND_EXAMPLES = """Join a flag's keys with commas, and repeat the flag for more devices.

\b
--gpu      2  model=H100  vendor=nvidia  memory=40Gi  profile=1g.20gb
           shares=1  rails=4  vfio
--nic      macvlan | ipvlan | host-device | sriov | ipoib | rdma-device
           rdma  infiniband | roce | iwarp  vfio  bandwidth=10G  count=2
           network=NAME  vlan=any|ID  vxlan=any|ID  bond=2
           name=eth1  ifname=net1  mode=MODE  mtu=9000  mac=MAC
           ip=CIDR|dhcp  subnet=CIDR  gateway=IP
--volume   size=100Gi  class=ssd  mount=/scratch  fs=xfs  block
           options=noatime+noexec  device=/dev/xvda  owner=1000  group=1000
           mode=0770  encrypted  throughput=500Mi  iops=20k  aligned
--dataset  NAME  mount=/model

Each also takes device-class=NAME. Beside network=NAME, ip=IP pins an address. Beside --nic, only
the volumes that say `aligned` are aligned.

\b
Examples:
  # A GPU and scratch space
  drayard claim infer --gpu 1 --volume size=100Gi,mount=/scratch
  # Two GPUs, each with an RDMA function on its rail, and NCCL set up
  drayard claim train --gpu 2 --nic sriov,rdma,ip=dhcp --aligned --nccl
  # A model from a Dataset, read-only
  drayard claim serve --gpu 1 --dataset llama,mount=/model
  # A function for DPDK
  drayard claim router --nic sriov,vfio
"""


class _Claim(click.Group):
    """`drayard claim NAME` is short for `drayard claim write NAME`, and so has its help."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["write", *args]
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write.format_options(ctx, formatter)
        self.format_commands(ctx, formatter)


@click.group(
    "claim",
    cls=_Claim,
    options_metavar="",
    subcommand_metavar="NAME [OPTIONS] | check -f FILE",
    epilog=f"{_KEYS_AND_EXAMPLES}  # Find a file's mistakes\n  drayard claim check -f train.yaml",
)
def command() -> None:
    """Write or check a ResourceClaim or a ResourceClaimTemplate."""


@command.command(epilog=_KEYS_AND_EXAMPLES)
@click.argument("name")
@device_options
@click.option(
    "--dataset",
    multiple=True,
    metavar="NAME[,mount=PATH]",
    help="Mount a Dataset of the claim's namespace, read-only.",
)
@click.option(
    "--nccl",
    is_flag=True,
    help="Give the pod /etc/nccl.conf and /etc/ucx/ucx.conf for its interfaces, and "
    "/etc/drayard/devices.json.",
)
@click.option("--plain", is_flag=True, help="Write a ResourceClaim, and not a template.")
@options.namespace
@options.output("yaml", "json")
def write(
    *,
    name: str,
    gpu: tuple[str, ...],
    nic: tuple[str, ...],
    volume: tuple[str, ...],
    dataset: tuple[str, ...],
    aligned: bool,
    nccl: bool,
    plain: bool,
    namespace: str | None,
    output: str | None,
) -> None:
    """Print a ResourceClaimTemplate. The word `write` may be left out."""
    if dataset and not namespace:
        from dra.kube.credentials import default_namespace

        # The selector names it, so the manifest must not land in another.
        namespace = default_namespace()
    check_name(name)
    check_name(namespace or "default")
    spec = claim_spec(
        gpu=gpu,
        nic=nic,
        volume=volume,
        dataset=dataset,
        aligned=aligned,
        nccl=nccl,
        namespace=namespace or "default",
    )
    for text in nic:
        if flags.nic(text).forgoes_rdma:
            show.remark(
                f"warning: --nic {text}: a share of a NIC comes with no RDMA device; "
                "add sriov, or drop bandwidth to get the whole NIC"
            )
    show.document(claim_manifest(name, namespace, spec, template=not plain), output or "yaml")


@command.command()
@click.option(
    "-f",
    "--filename",
    required=True,
    metavar="FILE",
    help="The file with the claims; - is standard input.",
)
@click.option("--offline", is_flag=True, help="Check the file alone, without a cluster.")
@click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The agent's config file, to check against its networks and its cni.allow.",
)
@options.namespace
@options.output("wide")
@options.cluster
def check(
    *,
    filename: str,
    offline: bool,
    config_file: Path | None,
    namespace: str | None,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Check a file's claims as the agent would, and say on which nodes they fit now.

    The exit status is 1 if a claim is invalid. A valid claim that fits on no node gives 0.
    """
    from drayard.scheduling.claim_check import Check  # the API client is slow to import

    job = Check(filename, config_file)
    if offline:
        results, remarks = job.offline(), list[str]()
    else:
        results, remarks = asyncio.run(job.online(kubeconfig, context, namespace, show.remark))
    for result in results:
        _print(result, wide=output == "wide")
    for remark in remarks:
        show.remark(remark)
    if any(result.errors for result in results):
        raise click.exceptions.Exit(1)


def _print(result: "Result", *, wide: bool) -> None:
    count = counted(len(result.errors), "mistake") if result.errors else "no mistakes"
    lines = [f"{result.manifest}: {count}", *(f"  {text}" for text in result.errors)]
    lines += [f"  warning: {text}" for text in result.warnings]
    click.echo("\n".join(map(show.plain, lines)))
    if result.fits is not None:
        fitting = sum(node.fits is True for node in result.fits)
        click.echo(f"  it fits on {fitting} of {counted(len(result.fits), 'node')} now")
        for line in verdicts.of_nodes(result.fits, wide=wide):
            click.echo(f"  {line}")
