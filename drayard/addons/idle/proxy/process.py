"""The proxy's process: its start, and a stop that loses no request."""

import asyncio
import logging
import resource
from collections.abc import Collection
from dataclasses import dataclass

from agent import probes
from dra.base.tasks import stop_signal
from dra.kube.client import connect
from drayard.addons.idle.proxy.http import QUIET_PATHS
from drayard.addons.idle.proxy.limits import Limits
from drayard.addons.idle.proxy.router import Router

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    host: str | None
    listen: str
    limits: Limits
    more_quiet_paths: Collection[str]
    kubeconfig: str | None
    context: str | None


async def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and then until each open request has had its answer."""
    stop = stop_signal()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    async with connect(settings.kubeconfig, settings.context) as kube:
        quiet_paths = {*QUIET_PATHS, *settings.more_quiet_paths}
        router = Router(kube, host=settings.host, limits=settings.limits, quiet_paths=quiet_paths)
        async with probes.serve(settings.listen, router.troubles), asyncio.TaskGroup() as tasks:
            work = tasks.create_task(router.run(), name="router")
            log.info("holding requests for sleeping models")
            await stop.wait()
            log.info("stopping, once the open requests are answered")
            await router.drain()
            work.cancel()
