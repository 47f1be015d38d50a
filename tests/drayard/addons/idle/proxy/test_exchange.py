"""One connection to the proxy, over real sockets and with aiohttp as the pod."""

import asyncio
import contextlib
import hashlib
import io
import json

import pytest
from aiohttp import web

from dra.kube.objects import Metadata
from dra.kube.services import MANAGED_BY, Conditions, Endpoint, EndpointSlice, Port, Target
from drayard.addons.idle.proxy.exchange import Exchange
from drayard.addons.idle.proxy.http import MAX_HEAD_BYTES, QUIET_PATHS
from drayard.addons.idle.proxy.limits import Budget, Limits
from drayard.addons.idle.proxy.route import Route
from drayard.addons.idle.proxy.waking import Alarm

KUBERNETES = "endpointslice-controller.k8s.io"
POST = b"POST /echo HTTP/1.1\r\nHost: llama\r\nContent-Length: 2\r\n\r\nhi"


class Pod:
    def __init__(self):
        self.go_on, self.client_left = asyncio.Event(), asyncio.Event()
        self.requests = 0

    async def answer(self, request):
        self.requests += 1
        if "Expect" in request.headers:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if request.path == "/echo":
            body = hashlib.sha256(await request.content.read()).hexdigest()
            return web.json_response([request.raw_path, request.headers["Host"], body])
        if request.path == "/socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            await socket.send_str((await socket.receive_str()).upper())
            return socket
        if request.path == "/crash":
            request.transport.abort()
        stream = web.StreamResponse()
        await stream.prepare(request)
        await stream.write(b"first\n")
        try:
            await self.go_on.wait()
        except asyncio.CancelledError:
            self.client_left.set()
            raise
        await stream.write(b"second\n")
        return stream


class Held:
    """A diverted Service. Its model has no workloads, so there is no API server to ask."""

    def __init__(self, limits):
        self.pod, self.found = Pod(), []
        self.budget = Budget("llama", limits)
        self.route = Route("ns/llama", self.budget, Alarm(None, None, "ns"), lambda: self.found)

    @contextlib.asynccontextmanager
    async def running(self):
        def accept(*client):
            return Exchange(self.route, "http", client, QUIET_PATHS).run()

        self.runner = web.ServerRunner(web.Server(self.pod.answer, handler_cancellation=True))
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        alarm = asyncio.create_task(self.route.alarm.run())
        async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
            self.port = server.sockets[0].getsockname()[1]
            self.url = f"http://127.0.0.1:{self.port}"
            yield self
        alarm.cancel()
        await self.runner.cleanup()

    def publish(self, *, ready=True, manager=KUBERNETES, kind="Pod", port="http"):
        endpoint = Endpoint(("127.0.0.1",), Conditions(ready=ready), target_ref=Target(kind))
        ports = (Port(port, port=self.runner.addresses[0][1]),)
        metadata = Metadata(labels={MANAGED_BY: manager})
        self.found[:] = [EndpointSlice(metadata, "IPv4", (endpoint,), ports)]
        self.route.refresh()

    async def send(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(data)
        with contextlib.closing(writer):
            return await reader.read()

    async def until_waiting(self, count):
        async with asyncio.timeout(60):
            while self.budget.requests != count:  # noqa: ASYNC110
                await asyncio.sleep(0.005)


@pytest.fixture
async def hold():
    async with contextlib.AsyncExitStack() as stack:

        async def hold(*, requests=8, size=1 << 24, seconds=60):
            return await stack.enter_async_context(Held(Limits(requests, size, seconds)).running())

        yield hold


async def in_chunks(body):
    for start in range(0, len(body), 1 << 16):
        yield body[start : start + (1 << 16)]


@pytest.mark.parametrize("framing", ["length", "chunks", "expect"])
async def test_a_request_waits_for_a_pod_and_arrives_whole(hold, session, framing):
    held, body = await hold(), bytes(range(256)) * 20_000
    data = in_chunks(body) if framing == "chunks" else io.BytesIO(body)
    post = session.post(f"{held.url}/echo?a=%20", data=data, expect100=framing == "expect")
    asked = asyncio.ensure_future(post)
    await held.until_waiting(1)
    held.publish()
    answer = await asked
    digest = hashlib.sha256(body).hexdigest()
    assert await answer.json() == ["/echo?a=%20", f"127.0.0.1:{held.port}", digest]
    assert answer.headers["Connection"] == "close"
    assert (held.budget.requests, held.budget.bytes) == (0, 0)


async def test_an_answer_is_streamed_and_the_pod_learns_that_its_client_has_left(hold, session):
    held = await hold()
    held.publish()
    async with session.get(f"{held.url}/stream") as answer:
        assert await answer.content.readline() == b"first\n"
        answer.close()
    await held.pod.client_left.wait()
    async with session.get(f"{held.url}/stream") as answer:
        assert await answer.content.readline() == b"first\n"
        held.pod.go_on.set()
        assert await answer.read() == b"second\n"


async def test_a_websocket_is_passed_on(hold, session):
    held = await hold()
    held.publish()
    async with session.ws_connect(f"{held.url}/socket") as socket:
        await socket.send_str("hello")
        assert await socket.receive_str() == "HELLO"


@pytest.mark.parametrize(
    "head",
    [
        "GET /health HTTP/1.1",
        "HEAD /readyz/?verbose HTTP/1.0",
        "GET /metrics HTTP/1.1",
        "GET /v1/models HTTP/1.1\r\nuser-agent: kube-probe/1.34",
        "GET /stats HTTP/1.1\nX-Prometheus-Scrape-Timeout-Seconds: 10",
    ],
)
async def test_health_checks_and_scrapes_wake_nothing(hold, mocker, head):
    held = await hold()
    ring = mocker.spy(held.route.alarm, "ring")
    answer = await held.send(f"{head}\r\n\r\n".encode())
    assert answer.startswith(b"HTTP/1.1 200 OK\r\nDrayard-Service: ns/llama\r\n")
    ring.assert_not_called()


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"GET\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nCookie: " + b"a" * MAX_HEAD_BYTES + b"\r\n\r\n", 431),
    ],
    ids=["TLS", "HTTP/2", "no target", "long head"],
)
async def test_what_is_not_http_1_is_refused_and_wakes_nothing(hold, mocker, sent, status):
    held = await hold()
    ring = mocker.spy(held.route.alarm, "ring")
    assert (await held.send(sent)).startswith(f"HTTP/1.1 {status} ".encode())
    ring.assert_not_called()


def refusal(answer):
    head, _, body = answer.partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 503 ")
    assert b"\r\nRetry-After: 5\r\n" in head
    return json.loads(body)["error"]["message"]


async def test_a_flood_is_refused_and_leaves_another_model_alone(hold):
    flooded, other = await hold(requests=2), await hold(requests=2)
    waiting = [asyncio.create_task(flooded.send(POST)) for _ in range(2)]
    await flooded.until_waiting(2)
    for _ in range(20):
        assert "2 requests wait for it already" in refusal(await flooded.send(POST))
    other.publish()
    assert (await other.send(POST)).startswith(b"HTTP/1.1 200 ")

    waiting.pop().cancel()
    await flooded.until_waiting(1)
    flooded.publish()
    assert (await waiting.pop()).startswith(b"HTTP/1.1 200 ")
    assert flooded.pod.requests == 1


async def test_connections_that_send_nothing_are_limited_too(hold):
    held = await hold(requests=1)
    silent = [await asyncio.open_connection("127.0.0.1", held.port) for _ in range(4)]
    assert "4 connections to it are open" in refusal(await held.send(POST))
    for _, writer in silent:
        writer.close()


@pytest.mark.parametrize("framing", [b"Content-Length: 2000", b"Transfer-Encoding: chunked"])
async def test_the_bytes_that_wait_are_limited(hold, framing):
    held = await hold(size=1024)
    body = b"7d0\r\n" + b"a" * 2000 if b"chunked" in framing else b""
    answer = await held.send(b"POST /echo HTTP/1.1\r\n" + framing + b"\r\n\r\n" + body)
    assert "may hold 1Ki at most" in refusal(answer)
    assert held.budget.bytes == 0


@pytest.mark.parametrize(
    "flaw", [{"ready": False}, {"manager": "example.com"}, {"kind": "Node"}, {"port": "admin"}]
)
async def test_only_the_services_own_ready_pods_get_a_request(hold, flaw):
    held = await hold(seconds=0.1)
    held.publish(**flaw)
    assert "has waited for 0.1s" in refusal(await held.send(POST))
    assert held.pod.requests == 0


async def test_a_pod_that_dies_with_a_request_is_not_sent_it_again(hold):
    held = await hold()
    held.publish()
    answer = await held.send(b"POST /crash HTTP/1.1\r\nHost: llama\r\n\r\n")
    assert answer.startswith(b"HTTP/1.1 502 ")
    assert held.pod.requests == 1
