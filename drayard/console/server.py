"""The console's two listeners, and the watch that feeds them."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from grpc_reflection.v1alpha import reflection
from msgspec import Struct

from agent.listening import listen
from dra.base import documents, rpc
from dra.base.errors import Invalid, Problem
from dra.base.json_bodies import answer
from dra.base.tasks import Changes
from dra.kube.client import Kube
from dra.kube.errors import ApiError, Unavailable
from drayard.addons.profiles import grpc_api, http_api
from drayard.addons.profiles.profile import InvalidProfile
from drayard.addons.profiles.store import Store
from drayard.console import auth
from drayard.console.api import Api
from drayard.scheduling.loading import EVERYTHING, STORAGE_PARTS, ClusterWatch

log = logging.getLogger(__name__)

_BUG = "this is a bug in Drayard; please report it, with what `drayard console` has just printed"
_HOST = "127.0.0.1"
_STATIC = Path(__file__).with_name("static")
_PARTS = tuple(dict.fromkeys((*EVERYTHING, *STORAGE_PARTS, "datasets")))
_WATCH_SECONDS = 5
"""A watch that hangs looks like a quiet cluster, until it fails to end on time."""


class Address(Struct, frozen=True):
    page: str
    """The token is in the fragment, which a browser sends to nobody."""
    http: str
    grpc: str
    token: str


@asynccontextmanager
async def serve(kube: Kube, *, port: int = 0, grpc_port: int = 0) -> AsyncIterator[Address]:
    """It listens only once the cluster has been read, so a first answer is never an empty one."""
    kube.watch_seconds = _WATCH_SECONDS
    token, store = secrets.token_hex(24), Store(kube)
    cluster_watch = ClusterWatch(kube, parts=_PARTS)
    app = web.Application(
        middlewares=[_as_json, auth.http(token)], client_max_size=documents.MAX_BYTES
    )
    app.on_response_prepare.append(_add_headers)
    app.add_routes([*http_api.routes(store), *Api(kube, cluster_watch, store).routes()])
    app.router.add_get("/", _page, name="page")
    app.router.add_static("/static", _STATIC, name="static")

    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(cluster_watch.run())
        async for _ in Changes(cluster_watch):
            if cluster_watch.synced:
                break
            if cluster_watch.error:
                raise Problem(cluster_watch.error)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        http = listen(runner, f"{_HOST}:{port}", flag="--port")
        async with http as port, _grpc(store, token, grpc_port) as grpc_port:
            root = f"http://{_HOST}:{port}"
            yield Address(f"{root}/#token={token}", root, f"{_HOST}:{grpc_port}", token)
        following.cancel()


@asynccontextmanager
async def _grpc(store: Store, token: str, port: int) -> AsyncIterator[int]:
    server = grpc.aio.server(
        handlers=[rpc.handler(grpc_api.SERVICE, grpc_api.Service(store))],
        interceptors=[auth.Grpc(token)],
        options=[
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", documents.MAX_BYTES),
        ],
    )
    reflection.enable_server_reflection(
        (grpc_api.SERVICE.full_name, reflection.SERVICE_NAME), server
    )
    try:
        port = server.add_insecure_port(f"{_HOST}:{port}")
    except RuntimeError as error:
        raise Problem(f"cannot listen on {_HOST}:{port}; set another --grpc-port") from error
    await server.start()
    try:
        yield port
    finally:
        await server.stop(grace=0.5)


async def _page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(auth.HEADERS)


@web.middleware
async def _as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every refusal is `{"error": ...}`, with `mistakes` beside it where a profile has some."""
    try:
        return await handler(request)
    except InvalidProfile as error:
        return answer({"error": error.headline, "mistakes": error.errors}, status=422)
    except Problem as error:
        return answer({"error": str(error)}, status=_status(error))
    except web.HTTPException as error:
        text = f"there is nothing at {request.path}" if error.status == 404 else error.text
        response = answer({"error": text}, status=error.status)
        for name in error.headers.keys() & {"Allow", "WWW-Authenticate"}:
            response.headers[name] = error.headers[name]
        return response
    except Exception:
        log.exception("cannot answer %s %s", request.method, request.path)
        return answer({"error": _BUG}, status=500)


def _status(error: Problem) -> int:
    if isinstance(error, Unavailable):
        return 503
    if isinstance(error, ApiError):
        # 401 is kept for the console's own token, which is not the kubeconfig's.
        return 403 if error.code == 401 else error.code if error.code >= 400 else 502
    return 400 if isinstance(error, Invalid) else 409
