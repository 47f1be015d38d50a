"""What one model's requests may take of one replica of the proxy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from dra.base import quantity
from drayard.addons.idle.proxy.http import Refusal

CONNECTIONS_PER_REQUEST = 4
"""Beside the waiting requests, there are those that are being read or answered."""


@dataclass(frozen=True)
class Limits:
    requests: int
    bytes: int
    seconds: float


class Budget:
    """One model's use of its limits."""

    def __init__(self, model: str, limits: Limits) -> None:
        self.model = model
        self.limits = limits
        self.connections = 0
        self.requests = 0
        self.bytes = 0

    @contextmanager
    def connection(self) -> Iterator[None]:
        if self.connections >= CONNECTIONS_PER_REQUEST * self.limits.requests:
            raise self.refusal(f"{self.connections} connections to it are open already")
        self.connections += 1
        try:
            yield
        finally:
            self.connections -= 1

    @contextmanager
    def seat(self) -> Iterator["Seat"]:
        if self.requests >= self.limits.requests:
            raise self.refusal(f"{self.requests} requests wait for it already")
        seat = Seat(self)
        self.requests += 1
        try:
            yield seat
        finally:
            self.requests -= 1
            self.bytes -= seat.bytes

    def refusal(self, cause: str) -> Refusal:
        message = f"the model {self.model} is not ready, and {cause}; try again later"
        return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)


class Seat:
    """One waiting request's part of a budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.bytes = 0

    def grow_to(self, size: int) -> None:
        budget, more = self._budget, max(0, size - self.bytes)
        if budget.bytes + more > budget.limits.bytes:
            limit = quantity.canonical(budget.limits.bytes, binary=True)
            raise budget.refusal(f"the requests that wait for it may hold {limit} at most")
        budget.bytes += more
        self.bytes += more
