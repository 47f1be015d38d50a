"""One diverted Service, and how a request finds one of its ready pods."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence

from dra.base.errors import explain
from dra.base.tasks import Changes, Signal
from dra.kube.services import EndpointSlice
from drayard.addons.idle.hold import slices
from drayard.addons.idle.proxy.limits import Budget
from drayard.addons.idle.proxy.waking import Alarm

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CONNECT_SECONDS = 2
_RETRY_SECONDS = 1
_DOOMED_SECONDS = 2
"""Just after a scale-down, the old pods still count as ready. Those that do after this are."""


class Route(Signal):
    """Fires when the Service's EndpointSlices change."""

    def __init__(
        self, key: str, budget: Budget, alarm: Alarm, found: Callable[[], Sequence[EndpointSlice]]
    ) -> None:
        super().__init__()
        self.key = key
        self.budget = budget
        self.alarm = alarm
        self._found = found
        self._ready_at: dict[str, float] = {}
        """By address, since when each of the Service's pods has been ready."""
        self._unreachable = ""

    @property
    def trouble(self) -> str:
        return self.alarm.trouble or self._unreachable

    def refresh(self) -> None:
        now = time.monotonic()
        addresses = (endpoint.addresses[0] for _, endpoint in slices.ready_pods(self._found()))
        self._ready_at = {address: self._ready_at.get(address, now) for address in addresses}
        self._unreachable = ""
        self.fire()

    async def connect(self, port_name: str) -> Streams:
        """Wake the model, and wait for as long as it takes."""
        changes = Changes(self, self.alarm, every=_RETRY_SECONDS)
        is_announced = False
        while True:
            await anext(changes)
            # No pod gets the request before a pending scale-down has been called off.
            is_announced |= self.alarm.ring()
            if not is_announced:
                continue
            for address, port in self._pods(port_name):
                try:
                    async with asyncio.timeout(_CONNECT_SECONDS):
                        return await asyncio.open_connection(address, port)
                except OSError as error:
                    self._unreachable = (
                        f"the proxy cannot connect to its ready pod ({explain(error)}); "
                        "check the NetworkPolicies"
                    )

    def _pods(self, port_name: str) -> list[tuple[str, int]]:
        woke_at = self.alarm.woke_at
        just_woken = time.monotonic() - woke_at < _DOOMED_SECONDS
        pods = [
            (address, port)
            for found, endpoint in slices.ready_pods(self._found())
            if (port := slices.ports_of([found]).get(port_name))
            for address in endpoint.addresses[:1]
            if not (just_woken and self._ready_at.get(address, woke_at) < woke_at)
        ]
        return random.sample(pods, len(pods))
