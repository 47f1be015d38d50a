"""The entry point. A subcommand is imported only when it runs, so that the rest start quickly."""

import importlib
import os
import signal
import sys

import click

from dra.base.errors import Problem, explain

COMMANDS = {
    "On a node": {
        "agent": "Run the agent, which serves claims on this node.",
        "inspect": "Show which devices this machine would offer, and why not the others.",
        "doctor": "Check that this node and this cluster are ready.",
    },
    "The cluster's devices": {
        "get": "List devices, nodes, claims, volumes, networks, datasets or usage.",
        "describe": "Show a device, node, claim, volume group, network or dataset in full.",
        "why": "Explain what a pod, a workload or a PVC waits for.",
        "claim": "Write or check a ResourceClaim or its template.",
        "console": "Serve a web page of the cluster's devices.",
        "network": "Convert networks from Multus.",
        "volume": "List and remove orphaned volumes.",
    },
    "The fleet": {
        "controller": "Run the optional controller, for PVCs, pools and add-ons.",
        "cordon": "Give a device to no new claim or PVC.",
        "uncordon": "Put a cordoned device back in service.",
        "drain": "Cordon a device, and evict the pods that use it.",
        "profile": "Manage profiles: named resources and placement for pods.",
        "flavor": "List the cluster's machine types.",
        "image": "Choose a machine image for a flavor.",
        "idle": "Show and wake models that scale to zero.",
        "hold": "Run the optional proxy, which holds the requests of sleeping models.",
    },
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"drayard.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<10}", text) for name, text in section.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="drayard", message="%(version)s")
def drayard() -> None:
    """NICs, LVM volumes and GPUs for Kubernetes pods, through Dynamic Resource Allocation."""


def main() -> None:
    # gRPC reads this as it is imported. Every child execs at once, so it needs no care at a fork.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if sys.platform == "linux":
        # If the parent ignored it, the kernel would throw away the exit status of every program.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        drayard()
    except* Problem as problems:
        click.echo(f"error: {explain(problems)}", err=True)
        sys.exit(1)
