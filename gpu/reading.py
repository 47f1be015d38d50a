"""How busy one card is, whoever made it."""

from msgspec import Struct


class Memory(Struct, frozen=True):
    used: int | None = None
    total: int | None = None


class Reading(Struct, frozen=True):
    """In bytes, watts and degrees Celsius. What the driver does not tell is None."""

    utilization: float | None = None
    """From 0 to 1."""
    memory: Memory = Memory()
    power: float | None = None
    power_limit: float | None = None
    temperature: float | None = None
    errors: dict[str, int | None] = {}
    """Counts by type."""
    partitions: dict[str, Memory] = {}
    """Of its MIG devices, by UUID."""
