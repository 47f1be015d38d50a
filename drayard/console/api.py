"""What the page asks for, beside the profile API. These answers may change with the page."""

import asyncio
import contextlib
import gc
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
from aiohttp import web

from dra.base.json_bodies import answer
from dra.base.tasks import Changes
from dra.kube.client import Kube
from dra.kube.errors import ApiError, NotFound
from drayard.addons.profiles.http_api import body
from drayard.addons.profiles.store import Store
from drayard.console import (
    networks,
    nodes,
    pending,
    profile_form,
    profiles,
    quotas,
    storage,
    topology,
)
from drayard.scheduling.loading import ClusterWatch
from drayard.scheduling.pods import EVENTS, Event, Pod

T = TypeVar("T")

_HEARTBEAT = 4
"""The page takes a silence of 10 s for a console that hangs."""
_PAUSE = 0.5


class Api:
    def __init__(self, kube: Kube, watch: ClusterWatch, store: Store) -> None:
        self._kube, self._watch, self._store = kube, watch, store
        self._building = asyncio.Lock()

    def routes(self) -> Sequence[web.RouteDef]:
        return [
            web.get("/api/page/changes", self._changes),
            web.get("/api/page/nodes", self._nodes),
            web.get("/api/page/nodes/{name}", self._node),
            web.get("/api/page/pools", self._node),
            web.get("/api/page/networks", self._networks),
            web.get("/api/page/storage", self._storage),
            web.get("/api/page/quotas", self._quotas),
            web.get("/api/page/pending", self._pending),
            web.get("/api/page/labels", self._labels),
            web.get("/api/page/profiles", self._profiles),
            web.get("/api/page/profiles/{namespace}/{name}", self._profile),
            web.get("/api/page/profiles/{namespace}/{name}/form", self._form),
            web.post("/api/page/check", self._check),
            web.post("/api/page/profiles", self._save),
            web.put("/api/page/profiles", self._save),
        ]

    async def _changes(self, request: web.Request) -> web.StreamResponse:
        """One line whenever the cluster has changed. The page then asks for what it shows."""
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            async for _ in Changes(self._watch, every=_HEARTBEAT):
                cluster = self._watch.cluster
                status = {
                    "namespace": self._kube.namespace,
                    "stale": self._watch.error,
                    "remarks": nodes.remarks(cluster),
                    "pending": len(cluster.pending),
                }
                await response.write(msgspec.json.encode(status) + b"\n")
                await asyncio.sleep(_PAUSE)
        return response

    async def _nodes(self, request: web.Request) -> web.Response:
        given = request.query.get("limit", "")
        limit = int(given) if given.isdecimal() and len(given) < 9 else nodes.PAGE
        return await self._view(nodes.overview, _filter(request), limit)

    async def _node(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "")
        if name and name not in self._watch.cluster.node_names:
            raise NotFound(f"there is no node {name}", 404)
        return await self._view(topology.picture, name)

    async def _networks(self, request: web.Request) -> web.Response:
        return await self._view(networks.listing, _filter(request))

    async def _storage(self, request: web.Request) -> web.Response:
        contents = [] if self._watch.error else await storage.read_contents(self._kube)
        return await self._view(storage.listing, contents, _filter(request))

    async def _quotas(self, request: web.Request) -> web.Response:
        return await self._view(quotas.listing, *await quotas.read(self._kube), _filter(request))

    async def _pending(self, request: web.Request) -> web.Response:
        chosen = await self._build(pending.choose, _filter(request))
        events = await asyncio.gather(*map(self._events, chosen.pods))
        return await self._view(pending.explained, chosen, events)

    async def _labels(self, request: web.Request) -> web.Response:
        return await self._view(profiles.labels)

    async def _profiles(self, request: web.Request) -> web.Response:
        namespace = request.query.get("namespace", "")
        listed = await self._store.list(namespace)
        return answer(await profiles.rows(self._store, namespace, listed))

    async def _profile(self, request: web.Request) -> web.Response:
        parsed = await self._store.get(**request.match_info)
        (row,) = await profiles.rows(self._store, request.match_info["namespace"], [parsed])
        return await self._view(profiles.detail, parsed, row)

    async def _form(self, request: web.Request) -> web.Response:
        return answer(profile_form.stored(await self._store.get(**request.match_info)))

    async def _check(self, request: web.Request) -> web.Response:
        return await self._view(profile_form.check, await body(request))

    async def _save(self, request: web.Request) -> web.Response:
        await profile_form.save(self._store, await body(request), is_new=request.method == "POST")
        return web.Response(status=204)

    async def _events(self, pod: Pod) -> pending.Events:
        events: list[Event] = []
        try:
            for uid in () if self._watch.error else pending.subjects(self._watch.cluster, pod):
                events += await self._kube.list(
                    EVENTS, namespace=pod.metadata.namespace, fields=f"involvedObject.uid={uid}"
                )
        except ApiError as error:
            return error
        return events

    async def _view(self, build: Callable[..., object], *arguments: object) -> web.Response:
        return answer(await self._build(build, *arguments))

    async def _build(self, build: Callable[..., T], *arguments: object) -> T:
        """In a thread, since a large cluster takes a while, and one at a time."""
        async with self._building:
            # Each full collection walks the whole cluster, and a larger build sets off more.
            gc.disable()
            try:
                return await asyncio.to_thread(build, self._watch.cluster, *arguments)
            finally:
                gc.enable()


def _filter(request: web.Request) -> str:
    return request.query.get("filter", "")
