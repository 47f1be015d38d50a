"""`/metrics`, `/healthz` and `/readyz`."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import prometheus_client
from aiohttp import web

from agent.listening import listen


@asynccontextmanager
async def serve(address: str, troubles: Callable[[], Sequence[str]]) -> AsyncIterator[None]:
    """The process is ready while `troubles` gives none.

    It is healthy while its event loop answers: a task that dies is started again or ends the
    process, and a restart would mend none of the troubles.
    """

    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                lines = troubles()
                text = "".join(f"{line}\n" for line in lines) or "ok\n"
                return web.Response(text=text, status=503 if lines else 200)
            case "/metrics":
                kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
                return web.Response(body=prometheus_client.generate_latest(), headers=kind)
        return web.Response(text="try /metrics, /healthz or /readyz\n", status=404)

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    async with listen(runner, address, flag="--listen"):
        yield
