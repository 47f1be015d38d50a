"""What each driver has given to a pod, for whatever spans the drivers: they prepare apart."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from dra.claim import Allocation, Claim
from dra.device import Topology


class Handout(Struct, frozen=True):
    """One prepared allocation, as its pod finds it."""

    claim: Claim
    allocation: Allocation
    topology: Topology = Topology()
    kind: str = ""
    """Such as `gpu` or `volume`. A pod's list of its devices leaves out those that have none."""
    details: Mapping[str, str | int] = {}
    """How a program tells it from others of its kind, such as by `uuid` or `path`."""


Source = Callable[[Callable[[Claim], bool]], Awaitable[list[Handout]]]
"""One driver's handouts for the claims that pass a test."""


class Handouts:
    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}

    def register(self, driver: str, source: Source) -> None:
        self._sources[driver] = source

    async def of(self, wanted: Callable[[Claim], bool]) -> list[Handout]:
        """All drivers have prepared a pod's claims by the time that its sandbox starts."""
        return [handout for source in self._sources.values() for handout in await source(wanted)]
