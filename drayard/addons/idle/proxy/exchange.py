"""One connection, which carries one request: read its head, hold it, and pass it on."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from http import HTTPStatus
from typing import NoReturn, TypeVar

from drayard.addons.idle.duration import format_duration
from drayard.addons.idle.hold.slices import SERVICE_HEADER
from drayard.addons.idle.proxy import http, metrics
from drayard.addons.idle.proxy.http import Head, Refusal, Request, Response
from drayard.addons.idle.proxy.limits import Seat
from drayard.addons.idle.proxy.route import Route, Streams

H = TypeVar("H", bound=Head)

RETRY_AFTER_SECONDS = 5
HEAD_SECONDS = 10
_LINGER_SECONDS = 2
_CHUNK = 64 << 10
_NOT_HTTP1 = "while a model sleeps, its Service takes only plain HTTP/1.0 and HTTP/1.1"


class Exchange:
    def __init__(
        self, route: Route, port_name: str, client: Streams, quiet_paths: Collection[str]
    ) -> None:
        self._route = route
        self._port_name = port_name
        self._reader, self._writer = client
        self._quiet_paths = quiet_paths
        self._budget = route.budget
        self._unsent = bytearray()
        """What the client has sent, and no pod has got yet."""

    async def run(self) -> None:
        try:
            try:
                with self._budget.connection():
                    await self._serve()
            except Refusal as refusal:
                self._refuse(refusal)
            await self._linger()
        except (OSError, EOFError):
            self._writer.transport.abort()
        finally:
            self._writer.close()

    async def _serve(self) -> None:
        request = await self._read_request()
        if request.is_quiet(self._quiet_paths):
            # A load balancer must go on sending requests, and a scrape must find no series.
            metrics.REQUESTS.labels("quiet").inc()
            self._writer.write(http.own_answer(HTTPStatus.OK, {SERVICE_HEADER: self._route.key}))
            return
        pod_reader, pod_writer = await self._hold(request)
        try:
            pod_writer.write(bytes(request if request.header("upgrade") else request.closing()))
            pod_writer.write(self._unsent)
            self._unsent = bytearray()
            await self._relay(pod_reader, pod_writer)
        finally:
            pod_writer.transport.abort()

    async def _read_request(self) -> Request:
        try:
            async with asyncio.timeout(HEAD_SECONDS):
                self._unsent += await self._reader.read(_CHUNK)
                if not http.may_start_request(self._unsent):
                    raise Refusal(HTTPStatus.BAD_REQUEST, _NOT_HTTP1)
                request = await _read_head(Request, self._reader, self._unsent)
        except TimeoutError:
            message = f"the request's headers did not arrive within {HEAD_SECONDS}s"
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, message) from None
        if request is None:
            message = f"a request's headers may take {http.MAX_HEAD_BYTES} bytes at most"
            raise Refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message)
        if not request.is_http1:
            raise Refusal(HTTPStatus.BAD_REQUEST, _NOT_HTTP1)
        return request

    async def _hold(self, request: Request) -> Streams:
        route, budget, started = self._route, self._budget, time.monotonic()
        route.alarm.ring()  # also for a request that is refused, so that its retry finds a pod
        waiting = metrics.WAITING.labels(route.key.partition("/")[0], budget.model)
        with budget.seat() as seat, waiting.track_inprogress():
            seat.grow_to(max(request.declared_bytes, len(self._unsent)))
            try:
                async with asyncio.timeout(budget.limits.seconds), asyncio.TaskGroup() as tasks:
                    reading = tasks.create_task(self._read_while_waiting(seat))
                    pod = await route.connect(self._port_name)
                    reading.cancel()
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            except TimeoutError:
                waited = f"this request has waited for {format_duration(budget.limits.seconds)}"
                raise budget.refusal(": ".join(filter(None, (waited, route.trouble)))) from None
        metrics.WAIT_SECONDS.observe(time.monotonic() - started)
        return pod

    async def _read_while_waiting(self, seat: Seat) -> NoReturn:
        """Only reading shows that a client has left, and its seat is free."""
        with contextlib.suppress(OSError):
            while chunk := await self._reader.read(_CHUNK):
                self._unsent += chunk
                seat.grow_to(len(self._unsent))
        metrics.REQUESTS.labels("abandoned").inc()
        raise EOFError

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Both ways at once, for a server may answer before it has read the whole request."""
        try:
            async with asyncio.TaskGroup() as tasks:
                upload = tasks.create_task(self._upload(writer))
                await self._pass_answer(reader)
                upload.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _upload(self, pod: asyncio.StreamWriter) -> None:
        """The pod learns when the client leaves, so that it can stop generating."""
        while chunk := await self._reader.read(_CHUNK):
            with contextlib.suppress(OSError):  # its answer may still be on the way
                await pod.drain()
                pod.write(chunk)
        with contextlib.suppress(OSError):
            pod.write_eof()

    async def _pass_answer(self, pod: asyncio.StreamReader) -> None:
        buffer = bytearray()
        while True:
            response = None
            with contextlib.suppress(OSError, EOFError):
                response = await _read_head(Response, pod, buffer)
            if not (response and response.status):
                # It is not sent again, because the pod may have acted on it.
                message = f"a pod of {self._budget.model} took the request and gave no HTTP answer"
                raise Refusal(HTTPStatus.BAD_GATEWAY, message)
            is_final = response.status >= HTTPStatus.OK
            self._writer.write(bytes(response.closing() if is_final else response))
            if is_final or response.status == HTTPStatus.SWITCHING_PROTOCOLS:
                break
        metrics.REQUESTS.labels("forwarded").inc()
        self._writer.write(buffer)
        while chunk := await pod.read(_CHUNK):
            self._writer.write(chunk)
            await self._writer.drain()

    def _refuse(self, refusal: Refusal) -> None:
        metrics.REQUESTS.labels(refusal.status.value).inc()
        self._unsent = bytearray()
        headers = {SERVICE_HEADER: self._route.key}
        if refusal.status is HTTPStatus.SERVICE_UNAVAILABLE:
            headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
        self._writer.write(http.own_answer(refusal.status, headers, str(refusal)))

    async def _linger(self) -> None:
        """Closing on unread bytes resets the connection, and the client may lose the answer."""
        self._writer.write_eof()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._reader.read(_CHUNK):
                    pass


async def _read_head(kind: type[H], reader: asyncio.StreamReader, buffer: bytearray) -> H | None:
    """None if it is too long. What follows it stays in `buffer`."""
    while not (head := kind.take(buffer)) and len(buffer) < http.MAX_HEAD_BYTES:
        if not (chunk := await reader.read(_CHUNK)):
            raise EOFError
        buffer += chunk
    return head
