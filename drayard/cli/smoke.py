"""`drayard doctor --smoke`: its flags, and running it until it ends or is interrupted."""

import asyncio
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from dra.base.errors import Problem
from drayard.cli import options, timeouts
from drayard.cli import output as out
from drayard.cli.options import F

if TYPE_CHECKING:
    from drayard.doctor.smoke.runner import Row

FLAGS = ("nodes", "image", "namespace", "timeout", "dry_run")
"""Those that mean nothing without --smoke."""


class Result(NamedTuple):
    rows: "list[Row]"
    trouble: str = ""
    """Why the test has not passed, though no row may have failed."""
    code: int = 1
    """The exit status, if it has not."""


def flags(function: F) -> F:
    return options.together(
        click.option(
            "--smoke",
            is_flag=True,
            help="In place of the checks, run a pod on each kind of device that is free.",
        ),
        click.option(
            "--node",
            "nodes",
            multiple=True,
            metavar="NAME",
            help="With --smoke: try each kind on this node, and not wherever it is free. "
            "It may be repeated.",
        ),
        click.option(
            "--image",
            default="",
            metavar="IMAGE",
            help="With --smoke: the pods' image, which needs python3. The default is the agent's.",
        ),
        options.namespace,
        timeouts.option("3m", "With --smoke: how long to wait for each pod to answer."),
        click.option(
            "--dry-run", is_flag=True, help="With --smoke: name the devices, and start no pod."
        ),
    )(function)


async def run(
    nodes: Sequence[str],
    *,
    image: str,
    namespace: str | None,
    timeout: float,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
) -> Result:
    """The rows so far are not lost to a signal or to an error."""
    from dra.kube.client import connect
    from drayard.doctor.smoke.runner import SmokeTest

    rows: list[Row] = []
    signals: list[int] = []

    async def collect() -> None:
        async with connect(kubeconfig, context) as kube:
            home, named = namespace or kube.namespace, list(dict.fromkeys(nodes))
            test = SmokeTest(kube, named, home, image, timeout, dry_run, out.remark)
            async for row in test.rows():
                rows.append(row)

    def interrupt(number: int) -> None:
        signals.append(number)
        task.cancel()
        if len(signals) == 1:
            out.remark("cleaning up; interrupt again to leave that to Kubernetes")

    task = asyncio.create_task(collect())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    try:
        await task
    except asyncio.CancelledError:
        return Result(rows, "interrupted, so the other kinds were not tried", 128 + signals[0])
    except Problem as error:
        if all(row.status == "skipped" for row in rows):
            raise
        return Result(rows, str(error))
    if all(row.status == "skipped" for row in rows):
        return Result(rows, "no device could be tried")
    return Result(rows)
