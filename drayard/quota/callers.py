"""Tells the API server's calls to the webhook from anybody else's.

This webhook writes to the API, so a made-up call could use up a namespace's quota. An API server
shows no client certificate unless it is set up to, and a managed one cannot be. It does call the
path in the webhook's configuration, which tenants cannot read, so that path ends in a secret.
"""

import asyncio
import hmac
import math
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from dra.base.tasks import Changes
from dra.kube.informer import Informer
from drayard.quota import scope

_GRACE_SECONDS = 30
"""For how long a replaced path still counts: each API server has its own copy of it."""
_PATIENCE_SECONDS = 5
"""For how long a call waits for this replica to hear of its path."""


class Callers:
    def __init__(self, configurations: Informer[scope.Configuration]) -> None:
        self._configurations = configurations
        self._valid_until: dict[str, float] = {}
        """By path."""
        configurations.add_handler(self._changed)

    def only_the_api_server(self, handler: Handler) -> Handler:
        async def checked(request: web.Request) -> web.StreamResponse:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    async for _ in Changes(self._configurations):
                        if self._is_valid(request.rel_url.raw_path):
                            break
            except TimeoutError:
                raise web.HTTPForbidden(
                    text=f"this is not the path in the webhook configuration {scope.CONFIGURATION}"
                ) from None
            return await handler(request)

        return checked

    def _is_valid(self, asked: str) -> bool:
        return any(
            hmac.compare_digest(path.encode(), asked.encode()) and time.monotonic() < until
            for path, until in self._valid_until.items()
        )

    def _changed(
        self, _: str, old: scope.Configuration | None, new: scope.Configuration | None
    ) -> None:
        now = time.monotonic()
        self._valid_until = {
            path: min(until, now + _GRACE_SECONDS)
            for path, until in self._valid_until.items()
            if now < until
        }
        if new and (path := scope.path_in(new)):
            self._valid_until[path] = math.inf
