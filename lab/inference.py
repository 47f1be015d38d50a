"""A real Prometheus, and the metrics of model servers and a gateway for it to scrape."""

import json
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from lab.programs import LabError, free_port, wait_for

HOST = "192.0.2.1"
"""Where pods reach a process that runs in the lab."""
QUEUE = "inference_extension_flow_control_queue_size"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    """What one vLLM would report."""

    namespace: str
    model: str
    finished: float | None = 0
    running: float = 0
    waiting: float = 0
    finished_a_scrape: int = 0
    """Requests so short that no gauge ever shows them."""


@dataclass(eq=False)
class Traffic(Collector):
    servers: dict[str, Server] = field(default_factory=dict)
    """By instance."""
    queues: dict[str, int] = field(default_factory=dict)
    """By model, the requests that wait at the gateway."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ("instance", "namespace", "model_name")
        finished, running, waiting = (
            GaugeMetricFamily(f"vllm:{name}", "", labels=labels)
            for name in ("request_success_total", "num_requests_running", "num_requests_waiting")
        )
        for instance, server in list(self.servers.items()):
            values = (instance, server.namespace, server.model)
            if server.finished is not None:
                server.finished += server.finished_a_scrape
                finished.add_metric(values, server.finished)
            running.add_metric(values, server.running)
            waiting.add_metric(values, server.waiting)
        queue = GaugeMetricFamily(QUEUE, "", labels=["target_model_name"])
        for model, size in list(self.queues.items()):
            queue.add_metric([model], size)
        yield from (finished, running, waiting, queue)


@dataclass(frozen=True)
class Prometheus:
    url: str
    traffic: Traffic

    def query(self, query: str) -> list[dict[str, Any]]:
        with _DIRECT.open(f"{self.url}/api/v1/query?{urlencode({'query': query})}") as answer:
            return list(json.load(answer)["data"]["result"])

    def wait_for(self, query: str) -> None:
        wait_for(f"Prometheus to have {query}", lambda: self.query(query))


@contextmanager
def serving(handler: type[BaseHTTPRequestHandler], address: str) -> Iterator[str]:
    """Gives `host:port`."""
    with ThreadingHTTPServer((address, 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.1,))
        thread.start()
        try:
            yield f"{address}:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class Handler(BaseHTTPRequestHandler):
    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        with suppress(ConnectionError):  # a scrape that timed out has hung up
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def prometheus(
    address: str = "127.0.0.1", *, scrape: str = "250ms", jobs: Sequence[Mapping[str, Any]] = ()
) -> Iterator[Prometheus]:
    """It answers at once, and makes its first scrape some five seconds later."""
    traffic, registry = Traffic(), CollectorRegistry()
    registry.register(traffic)

    class Metrics(Handler):
        def do_GET(self) -> None:
            self.answer(200, generate_latest(registry))

    listen = f"{address}:{free_port(address)}"
    with serving(Metrics, address) as target, tempfile.TemporaryDirectory() as folder:
        ours = {"job_name": "traffic", "honor_labels": True}
        config = {
            "global": {"scrape_interval": scrape},
            "scrape_configs": [{**ours, "static_configs": [{"targets": [target]}]}, *jobs],
        }
        Path(folder, "prometheus.yml").write_text(json.dumps(config))
        command = [
            "prometheus",
            f"--web.listen-address={listen}",
            "--log.level=error",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
        ]
        with subprocess.Popen(command, cwd=folder) as process:
            try:
                running = Prometheus(f"http://{listen}", traffic)
                wait_for("Prometheus to start", lambda: _answers(process, running))
                yield running
            finally:
                process.kill()


def _answers(process: subprocess.Popen[bytes], running: Prometheus) -> bool:
    if process.poll() is not None:
        raise LabError(f"Prometheus ended with status {process.returncode}")
    try:
        return bool(running.query("vector(1)"))
    except OSError:
        return False
