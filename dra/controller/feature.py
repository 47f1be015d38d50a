"""What a feature of the controller implements. The frame does the rest."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from aiohttp import web

from dra.base.schema import Section
from dra.base.tasks import Latest
from dra.kube.client import Kube
from dra.kube.events import Events

C = TypeVar("C", bound=Section)


@dataclass(frozen=True)
class Context:
    """What the controller lends to every feature."""

    kube: Kube
    events: Events
    namespace: str
    """The controller's own, which holds its Lease and its Secret."""
    config_namespace: str
    """Where the ConfigMaps of the fleet policies are."""
    agent_config: Latest[Mapping[str, Section]] = field(default_factory=lambda: Latest({}))
    """The agents' config, by the driver's name. A section is missing until it could be read."""
    config: Latest[Mapping[str, Section]] = field(default_factory=lambda: Latest({}))
    """The controller's own, by the feature's name, for a feature that does another's work."""


class NoConfig(Section, frozen=True):
    """The section of a feature that has no settings."""


class Feature(Generic[C]):
    """`C` is the section of the controller's config file that has the feature's name.

    Every part is optional. A part that fails is logged and started again, and no other notices.
    """

    config_type: type[C]

    def __init__(self, context: Context, config: C) -> None:
        self.context = context
        self.config = Latest(config)
        """The frame sets it whenever the file changes."""

    def routes(self) -> Sequence[web.RouteDef]:
        """What every replica serves over HTTPS. Anybody in the cluster may call these."""
        return ()

    async def run(self) -> None:
        """Runs in every replica: keep current whatever the routes read."""
        await asyncio.Future()

    async def reconcile(self) -> None:
        """Runs while this replica holds the Lease, and is cancelled when it may have lost it.

        It can be called again later, so it builds its state afresh.
        """
        await asyncio.Future()

    def troubles(self) -> Sequence[str]:
        """Why the routes cannot answer yet. It takes the whole replica out of the Service."""
        return ()
