"""`/metrics`, `/healthz` and `/readyz`."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import prometheus_client
from aiohttp import web

from dra.errors import Invalid, Problem, explain


def parse_address(text: str) -> tuple[str | None, int]:
    """`HOST:PORT`, `[IPV6]:PORT`, or `:PORT` for all of the machine's addresses."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
        raise Invalid(f"{text!r} is no address to listen on; write HOST:PORT, or :PORT for all")
    return host.strip("[]") or None, int(port)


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

    host, port = parse_address(address)
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = explain(error)
            raise Problem(f"cannot listen on {address}: {cause}; set another --listen") from error
        yield
    finally:
        await runner.cleanup()
