"""`/metrics`, `/healthz` and `/readyz`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import prometheus_client
from aiohttp import web
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from agent.listening import listen


@dataclass
class _Collected(Collector):
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


@asynccontextmanager
async def serve(
    address: str,
    troubles: Callable[[], Sequence[str]],
    metrics: Callable[[], Awaitable[Iterable[Metric]]] | None = None,
) -> AsyncIterator[None]:
    """The process is ready while `troubles` gives none. `metrics` add to those of the registry.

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
                more = _Collected(await metrics() if metrics else ())
                body = prometheus_client.generate_latest() + prometheus_client.generate_latest(more)
                return web.Response(body=body, headers=kind)
        return web.Response(text="try /metrics, /healthz or /readyz\n", status=404)

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    async with listen(runner, address, flag="--listen"):
        yield
