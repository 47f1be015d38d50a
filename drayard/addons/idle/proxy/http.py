"""As much of HTTP/1 as the proxy needs: it reads heads, and passes bodies on as bytes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

import msgspec

from drayard.addons.idle.hold.slices import PROBE_AGENT

MAX_HEAD_BYTES = 64 << 10

QUIET_PATHS = (
    *("/health", "/healthz", "/healthcheck", "/live", "/livez", "/ready", "/readyz", "/ping"),
    *("/v1/health", "/v1/health/live", "/v1/health/ready", "/v2/health/live", "/v2/health/ready"),
    *("/health/live", "/health/ready", "/metrics", "/v1/metrics"),
)
_QUIET_AGENTS = (
    *("kube-probe/", "prometheus/", "vmagent", "vm_promscrape", "blackbox", "googlehc/"),
    *("elb-healthchecker/", "envoy/hc", "consul health check", PROBE_AGENT),
)
_HEAD_END = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(r"([-A-Z]+) (\S+) HTTP/1\.[01]")
_STATUS_LINE = re.compile(r"HTTP/1\.[01] ([0-9]{3})\b.*")


class Refusal(Exception):
    """An answer that the proxy gives in the model's place."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Head:
    """A request's or a response's first line and headers. Latin-1 keeps every byte as it is."""

    first_line: str
    lines: tuple[str, ...]

    @classmethod
    def take(cls, buffer: bytearray) -> Self | None:
        """Cut it from the front of `buffer`, if all of it is there."""
        end = _HEAD_END.search(buffer, 0, MAX_HEAD_BYTES)
        if end is None:
            return None
        text = buffer[: end.start()].decode("latin-1").removesuffix("\r")
        del buffer[: end.end()]
        first_line, *lines = re.split("\r?\n", text)
        return cls(first_line, tuple(lines))

    def header(self, name: str) -> str:
        values = (line.partition(":")[2].strip() for line in self.lines if _name(line) == name)
        return ",".join(values)

    def closing(self) -> Self:
        """The same, but it ends its connection. A client that kept one would stay on the proxy."""
        kept = (line for line in self.lines if _name(line) not in ("connection", "keep-alive"))
        options = (option.strip() for option in self.header("connection").split(","))
        others = [option for option in options if option.lower() not in ("", "close", "keep-alive")]
        return type(self)(self.first_line, (*kept, f"Connection: {', '.join(['close', *others])}"))

    def __bytes__(self) -> bytes:
        return "\r\n".join((self.first_line, *self.lines, "", "")).encode("latin-1")


class Request(Head):
    @property
    def is_http1(self) -> bool:
        return bool(_REQUEST_LINE.fullmatch(self.first_line))

    @property
    def method(self) -> str:
        return self.first_line.partition(" ")[0]

    @property
    def declared_bytes(self) -> int:
        """The size of its body, or 0 where that is not known yet."""
        length = self.header("content-length")
        return int(length) if re.fullmatch("[0-9]{1,20}", length) else 0

    def is_quiet(self, paths: Collection[str]) -> bool:
        """Whether it is a health check or a scrape of metrics."""
        path = self.first_line.split(" ")[1].partition("?")[0]
        return self.method in ("GET", "HEAD", "OPTIONS") and (
            not {path, path.removesuffix("/")}.isdisjoint(paths)
            or self.header("user-agent").lower().startswith(_QUIET_AGENTS)
            or bool(self.header("x-prometheus-scrape-timeout-seconds"))
        )


class Response(Head):
    @property
    def status(self) -> int | None:
        line = _STATUS_LINE.fullmatch(self.first_line)
        return int(line[1]) if line else None


def may_start_request(start: bytes | bytearray) -> bool:
    """TLS and other binary protocols give themselves away at once, and would never end a head."""
    return not start or start[:1].isupper()


def own_answer(status: HTTPStatus, headers: Mapping[str, str], message: str = "") -> bytes:
    """An error has the shape that the clients of OpenAI's API show to their users."""
    error = {"message": message, "type": status.name.lower(), "code": status.value}
    body = msgspec.json.encode({"error": error}) + b"\n" if message else b""
    kind = "application/json" if message else "text/plain; version=0.0.4"
    fields = {**headers, "Content-Type": kind, "Content-Length": str(len(body))}
    lines = tuple(f"{name}: {value}" for name, value in fields.items())
    return bytes(Response(f"HTTP/1.1 {status.value} {status.phrase}", lines).closing()) + body


def _name(line: str) -> str:
    return line.partition(":")[0].lower()
