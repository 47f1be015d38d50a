"""`drayard hold`"""

import asyncio
import gc
from collections.abc import Callable

import click

from dra.base import logs
from dra.base.errors import Invalid
from dra.base.quantity import Quantity
from drayard.addons.idle.duration import Duration
from drayard.cli import options


def _parsed(parse: Callable[[str], int]) -> Callable[[click.Context, click.Parameter, str], int]:
    def callback(context: click.Context, parameter: click.Parameter, text: str) -> int:
        try:
            return parse(text)
        except Invalid as error:
            raise click.BadParameter(str(error)) from error

    return callback


@click.command("hold", context_settings={"show_default": True})
@click.option(
    "--max-requests",
    type=click.IntRange(min=1),
    default=256,
    metavar="COUNT",
    help="How many requests may wait for one model.",
)
@click.option(
    "--max-bytes",
    default="64Mi",
    callback=_parsed(Quantity.parse),
    metavar="SIZE",
    help="How large their bodies may be together.",
)
@click.option(
    "--timeout",
    default="10m",
    callback=_parsed(Duration.parse),
    metavar="DURATION",
    help="How long a request may wait.",
)
@click.option(
    "--quiet-path",
    "quiet_paths",
    multiple=True,
    metavar="PATH",
    help="One more path of health checks or metrics, whose GET wakes no model. Repeatable.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Where to take requests, on ports from 20000 to 29999. Empty means all addresses.",
)
@click.option(
    "--listen",
    default="127.0.0.1:9472",
    metavar="ADDRESS",
    help="Where to serve /metrics, /healthz and /readyz.",
)
@options.cluster
@options.logging
def command(
    *,
    max_requests: int,
    max_bytes: int,
    timeout: Duration,
    quiet_paths: tuple[str, ...],
    host: str,
    listen: str,
    kubeconfig: str | None,
    context: str | None,
    log_format: str,
    log_level: str,
) -> None:
    """Run the optional proxy, which holds a sleeping model's requests and wakes it."""
    for path in quiet_paths:
        if not path.startswith("/"):
            raise click.BadParameter(f"{path!r} must begin with /", param_hint="--quiet-path")
    from drayard.addons.idle.proxy import process
    from drayard.addons.idle.proxy.limits import Limits

    logs.start(log_format, log_level)
    settings = process.Settings(
        host=host or None,
        listen=listen,
        limits=Limits(max_requests, max_bytes, timeout.seconds),
        more_quiet_paths=quiet_paths,
        kubeconfig=kubeconfig,
        context=context,
    )
    gc.freeze()  # what the imports made never dies, so no collection need look at it
    asyncio.run(process.run(settings))
