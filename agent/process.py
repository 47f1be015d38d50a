"""The node process: what the drivers share, and their start and stop."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from prometheus_client import REGISTRY
from prometheus_client.core import Metric

from agent import config, lock, probes, report
from agent.registry import DriverType
from agent.reloading import Reloader
from agent.usage import Usage
from dra import features
from dra.base.errors import Problem
from dra.base.tasks import Changes, Job, Latest, keep_running, stop_signal
from dra.driver import Context, Folders
from dra.host.machine import Host
from dra.kube.client import Kube, connect
from dra.kube.errors import NotServed
from dra.kube.events import Events
from dra.kube.objects import NODES, Metadata
from dra.kubelet import device_plugins
from dra.node import OwnNode
from dra.plugin import Plugin

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 30


@dataclass(frozen=True)
class Settings:
    node_name: str
    drivers: Sequence[DriverType]
    host: Host
    folders: Folders
    config_file: Path | None
    listen: str
    kubeconfig: str | None
    context: str | None


async def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Stopping removes nothing that a pod uses."""
    reloader = Reloader(settings.config_file, config.parse)
    async with connect(settings.kubeconfig, settings.context) as kube:
        registry = settings.folders.kubelet / "plugins_registry"
        async with lock.alone(settings.folders.state):
            if not registry.is_dir():
                raise Problem(f"{registry} is missing; start the kubelet, or set --kubelet-dir")
            agent = Agent(settings, kube, reloader)
            REGISTRY.register(Usage(agent.plugins))
            async with probes.serve(settings.listen, agent.troubles, agent.metrics):
                await agent.run()


class Agent:
    def __init__(self, settings: Settings, kube: Kube, reloader: Reloader) -> None:
        self._reloader = reloader
        self._node = OwnNode(kube, settings.node_name)
        self._advertised: Latest[device_plugins.Advertised] = Latest()
        self._context = Context(
            node_name=settings.node_name,
            host=settings.host,
            folders=settings.folders,
            kube=kube,
            events=Events(kube, component="drayard-agent", node=settings.node_name),
            node=self._node.latest,
            features=Latest(),
            advertised=self._advertised,
            cordons=self._node.cordons,
        )
        self.plugins = [
            Plugin(
                driver(self._context, reloader.config.value[driver.name]),
                node=self._node,
                advertised=self._advertised,
            )
            for driver in settings.drivers
        ]

    def troubles(self) -> list[str]:
        shared = [self._node.trouble] if self._node.trouble else []
        return shared + [trouble for plugin in self.plugins for trouble in plugin.troubles()]

    async def metrics(self) -> list[Metric]:
        found = [metric for plugin in self.plugins for metric in await plugin.driver.metrics()]
        if cast(config.AgentConfig, self._reloader.config.value[config.OWN]).metrics.holders:
            from agent import holders

            found.append(await holders.collect(self.plugins))
        return found

    async def run(self) -> None:
        stop = stop_signal()
        kubelet_dir = self._context.folders.kubelet
        configs = {plugin.driver.name: plugin.driver.config for plugin in self.plugins}
        # `kubectl describe node` finds a Node's events by its name in the place of a UID.
        node = Metadata(name=self._node.name, uid=self._node.name)
        warn = partial(self._context.events.send, NODES, node)
        shared: dict[str, Job] = {
            "the watch on the Node": self._node.run,
            "the watch on the config": self._reloader.run,
            "the hand-over of the config": lambda: self._reloader.hand_over(configs, warn),
            "the report on the Node": lambda: report.keep_current(
                self._context.kube, self._node, self.troubles, self._reloader.trouble
            ),
            "the probe of the cluster": self._probe_cluster,
            "the watch on device plugins": lambda: device_plugins.follow(
                kubelet_dir, self._advertised
            ),
        }
        log.info("starting on node %s", self._node.name)
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(keep_running(shared), name="what the drivers share"),
                *(
                    group.create_task(plugin.run(), name=plugin.driver.name)
                    for plugin in self.plugins
                ),
            ]
            await stop.wait()
            log.info("stopping; running pods keep their devices")
            await asyncio.gather(
                *(plugin.lifecycle.jobs.drain(_DRAIN_SECONDS) for plugin in self.plugins),
                *(plugin.driver.drain(_DRAIN_SECONDS) for plugin in self.plugins),
            )
            for task in tasks:
                task.cancel()

    async def _probe_cluster(self) -> None:
        """Feature gates change when the API server restarts, which makes the watch list again."""
        context = self._context
        async for _ in Changes(self._node):
            if self._node.current:
                break
            if self._node.synced and not self._node.error:
                log.error("%s", self._node.trouble)
        async for _ in Changes(self._node.listed, every=3600):
            for plugin in self.plugins[:1]:
                try:
                    found = await features.probe(
                        context.kube, driver=plugin.driver.name, node=context.node_name
                    )
                except NotServed as error:
                    raise Problem(f"{error}; Drayard needs Kubernetes 1.34 or newer") from error
                context.features.set(found)
