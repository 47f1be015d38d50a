"""`--timeout`, which `drain` and `doctor` share."""

from collections.abc import Callable

import click

from drayard.addons.idle.duration import Duration
from drayard.cli.options import F


def option(default: str, text: str) -> Callable[[F], F]:
    """Adds `timeout`, in seconds."""
    return click.option(
        "--timeout",
        default=default,
        show_default=True,
        metavar="DURATION",
        callback=_seconds,
        help=text,
    )


def _seconds(context: click.Context, option: click.Parameter, text: str) -> float:
    return Duration.parse(f"{text}s" if text.isdecimal() else text).seconds
