"""The flags that `drayard profile create` and `update` share."""

from collections.abc import Callable

import click

from drayard.cli import options
from drayard.cli.claim import device_options


def fields(function: options.F) -> options.F:
    def repeatable(flag: str, metavar: str, text: str) -> Callable[[options.F], options.F]:
        return click.option(flag, multiple=True, metavar=metavar, help=f"{text} Repeatable.")

    return options.together(
        click.option(
            "-f",
            "--filename",
            metavar="FILE",
            help="A file with a profile or its ConfigMap; - is standard input.",
        ),
        click.option("--description", metavar="TEXT", help="What the profile is for."),
        click.option("--cpu", metavar="CORES", help="The CPU request, such as 500m or 2."),
        click.option(
            "--cpu-limit",
            metavar="CORES",
            help="The CPU limit, or `none`. The default is the request.",
        ),
        click.option("--memory", metavar="BYTES", help="The memory request, such as 4Gi."),
        click.option(
            "--memory-limit",
            metavar="BYTES",
            help="The memory limit, or `none`. The default is the request.",
        ),
        click.option("--ephemeral-storage", metavar="BYTES", help="The ephemeral storage request."),
        repeatable("--pvc", "NAME=SIZE[,class=C][,mount=PATH]", "A volume from a StorageClass."),
        repeatable("--node-selector", "KEY=VALUE", "A label that the node must have."),
        repeatable(
            "--require",
            "LABELS",
            "A required node affinity term, such as 'zone in (a,b),!spot'. One term must match.",
        ),
        repeatable(
            "--prefer", "WEIGHT:LABELS", "A preferred node affinity term, such as 50:zone=a."
        ),
        repeatable("--tolerate", "KEY[=VALUE][:EFFECT]", "A taint to tolerate."),
        device_options,
        repeatable("--dataset", "NAME[,mount=PATH]", "A Dataset of the profile's namespace."),
    )(function)
