"""The cluster process: what the features share, and their start and stop."""

import asyncio
import logging
import socket
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from agent import probes
from agent.listening import listen
from agent.reloading import Reloader
from dra.base import logs, metrics
from dra.base.tasks import keep_running, stop_signal
from dra.controller.admission import MAX_BODY_BYTES
from dra.controller.feature import Context, Feature
from dra.controller.lease import NAME, Election
from dra.controller.tls import Tls
from dra.kube.client import Kube, connect
from dra.kube.compaction import Compactor
from dra.kube.events import Events
from dra.kube.objects import CONFIG_MAPS, Metadata
from drayard.controller import config
from drayard.controller.agent_config import AgentConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    features: Mapping[str, type[Feature[Any]]]
    config_file: Path | None
    agent_config: Path | None
    namespace: str | None
    config_namespace: str | None
    listen: str
    https_listen: str
    tls_hosts: Sequence[str]
    kubeconfig: str | None
    context: str | None


async def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and then hand the Lease on."""
    stop = stop_signal()
    reloader = Reloader(settings.config_file, partial(config.parse, settings.features))
    async with connect(settings.kubeconfig, settings.context) as kube:
        kube.compactor = Compactor()
        controller = Controller(settings, kube, reloader)
        async with asyncio.TaskGroup() as group:
            work = group.create_task(controller.run(), name="controller")
            async with (
                controller.serving(settings.https_listen),
                probes.serve(settings.listen, controller.troubles),
            ):
                log.info("starting with these features: %s", ", ".join(settings.features) or "none")
                await stop.wait()
            log.info("stopping")
            work.cancel()


class Controller:
    def __init__(self, settings: Settings, kube: Kube, reloader: Reloader) -> None:
        namespace = settings.namespace or kube.namespace
        self._reloader = reloader
        self._agent_config = AgentConfig(settings.agent_config)
        self._context = Context(
            kube=kube,
            events=Events(kube, component=NAME),
            namespace=namespace,
            config_namespace=settings.config_namespace or namespace,
            agent_config=self._agent_config.sections,
            config=reloader.config,
        )
        self._features = {
            name: feature(self._context, reloader.config.value[name])
            for name, feature in settings.features.items()
        }
        hosts = (f"{NAME}.{namespace}.svc", *settings.tls_hosts)
        self._tls = Tls(kube, namespace=namespace, hosts=hosts)
        identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._election = Election(kube.with_own_queue(), namespace=namespace, identity=identity)

    def troubles(self) -> list[str]:
        own = (
            f"{name}: {line}"
            for name, feature in self._features.items()
            for line in feature.troubles()
        )
        return [*self._tls.troubles(), *own]

    async def run(self) -> None:
        reconcilers = {
            f"{name}'s reconciler": feature.reconcile for name, feature in self._features.items()
        }
        configs = {name: feature.config for name, feature in self._features.items()}
        config_map = Metadata(name=NAME, namespace=self._context.namespace)
        warn = partial(self._context.events.send, CONFIG_MAPS, config_map)
        await keep_running(
            {
                "TLS": self._tls.run,
                "the watch on the config": self._reloader.run,
                "the watch on the agents' config": self._agent_config.run,
                "the hand-over of the config": lambda: self._reloader.hand_over(configs, warn),
                "the election": lambda: self._election.run(partial(keep_running, reconcilers)),
                **{name: feature.run for name, feature in self._features.items()},
            }
        )

    @asynccontextmanager
    async def serving(self, address: str) -> AsyncIterator[None]:
        application = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_measured])
        for feature in self._features.values():
            application.add_routes(feature.routes())
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
        async with listen(runner, address, flag="--https-listen", tls=self._tls.context):
            yield


@web.middleware
async def _measured(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The label is the route's own pattern, and only a failure of ours counts as an error."""
    resource = request.match_info.route.resource
    if resource is None:
        return await handler(request)
    try:
        with metrics.operation("controller", resource.canonical):
            try:
                return await handler(request)
            except web.HTTPClientError as refusal:
                return web.Response(status=refusal.status, text=refusal.text)
    except web.HTTPException:
        raise
    except Exception as error:
        logs.failure(log, f"cannot answer {resource.canonical}", error)
        raise web.HTTPInternalServerError(text="failed; see the controller's log") from error
