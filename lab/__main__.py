"""The lab's command line."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from lab import build, layout, tools
from lab.machines import NamespaceNode, machine
from lab.programs import LabError, Word, say
from lab.sandbox import Sandbox

SANDBOX = Sandbox(layout.RUN)
TAKES_A_COMMAND = {"ignore_unknown_options": True, "allow_interspersed_args": False}
command_argument = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
bare_option = click.option("--bare", is_flag=True, help="Do not install Drayard.")


def _require_root() -> None:
    if os.geteuid() != 0:
        raise LabError("the lab makes namespaces and installs packages, so run it as root")


def _call(command: Sequence[Word]) -> int:
    _require_root()
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    return SANDBOX.call(
        command, environment | {"DRAYARD_LAB": "1", "KUBECONFIG": str(layout.KUBECONFIG)}
    )


def _move_inside() -> None:
    """Carry on with the same command line, inside the running lab."""
    if "DRAYARD_LAB" not in os.environ:
        sys.exit(_call([sys.executable, "-m", "lab", *sys.argv[1:]]))


def _start(command: Sequence[str], *, bare: bool) -> NoReturn:
    _require_root()
    for folder in (layout.CHECKOUT, layout.CACHE):
        if any(map(folder.is_relative_to, ("/run", "/var/lib", "/var/log"))):
            raise LabError(
                f"the nodes have a /run and a /var of their own; move {folder} elsewhere"
            )
    tools.install_for_lab()
    with SANDBOX.running(stay=not command):
        build.build()
        if status := _call([sys.executable, "-m", "lab", "boot", *(["--bare"] if bare else [])]):
            sys.exit(status)
        say("ready")
        status = _call(command) if command else 0
    sys.exit(status)


@click.group()
def lab() -> None:
    """A throwaway Kubernetes cluster that runs Drayard, in private namespaces on this machine."""
    ours = [layout.BIN, Path(sys.executable).parent]
    os.environ["PATH"] = ":".join(map(str, [*ours, os.environ["PATH"], "/usr/sbin", "/sbin"]))


@lab.command()
@click.option("--no-root", is_flag=True, help="Only what `make check` needs.")
def setup(no_root: bool) -> None:
    """Install all that the lab and the tests need."""
    if no_root:
        tools.install_without_root()
    else:
        _require_root()
        tools.install_for_tests()


@lab.command(context_settings=TAKES_A_COMMAND)
@bare_option
@command_argument
def run(command: tuple[str, ...], bare: bool) -> None:
    """Boot a lab, run COMMAND in it, and take it down."""
    _start(command, bare=bare)


@lab.command()
@bare_option
def up(bare: bool) -> None:
    """Boot a lab and leave it running."""
    _start((), bare=bare)


@lab.command()
def down() -> None:
    """Take the running lab down."""
    _require_root()
    SANDBOX.stop()


@lab.command("exec", context_settings=TAKES_A_COMMAND)
@command_argument
def exec_(command: tuple[str, ...]) -> None:
    """Run COMMAND in the running lab, with kubectl and helm set up."""
    if "DRAYARD_LAB" in os.environ:
        os.execvp(command[0], command)
    sys.exit(_call(command))


@lab.command(context_settings=TAKES_A_COMMAND)
@click.argument("node", type=click.Choice(layout.NODES))
@command_argument
def on(node: str, command: tuple[str, ...]) -> None:
    """Run COMMAND on a node. The VM takes no input, and answers when the command has ended."""
    _move_inside()
    target = machine(node)
    command = command[command[0] == "--" :]
    if isinstance(target, NamespaceNode):
        os.execvp("nsenter", [*target.enter, *command])
    result = target.attempt(*command, timeout=3600)
    sys.stdout.write(result.stdout)
    sys.stderr.write(result.stderr and f"{result.stderr}\n")
    sys.exit(result.returncode)


@lab.command()
@click.option("--node", "nodes", multiple=True, type=click.Choice(layout.NODES))
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
def sync(nodes: tuple[str, ...], paths: tuple[Path, ...]) -> None:
    """Run the last commit and the working copy of PATHS, on node1 and node2 unless told."""
    _move_inside()
    from lab.sync import sync

    sync(paths, nodes or layout.NAMESPACE_NODES)


@lab.command()
@click.argument("source", type=click.Choice([*layout.NODES, "controller"]))
def logs(source: str) -> None:
    """Print the log of a node's agent, or of the controller."""
    _move_inside()
    from lab.agents import Agent, Controller

    sys.stdout.write((Controller() if source == "controller" else Agent(source)).logs())


@lab.command(hidden=True)
@bare_option
def boot(bare: bool) -> None:
    from lab.boot import boot

    boot(install=not bare)


try:
    lab(prog_name="python -m lab")
except LabError as error:
    say(str(error))
    sys.exit(1)
