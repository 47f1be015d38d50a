"""The DeviceQuota, which caps what a namespace takes of the amounts that ResourceQuota ignores."""

from collections import Counter
from collections.abc import Iterable, Mapping

from dra.base import quantity
from dra.kube.objects import Condition, Object, Resource, Struct

RESOURCES = ("gpus", "bandwidth", "addresses", "size", "throughput", "iops")
"""What a quota can cap. All but the first are named as the devices' capacities are."""
BINARY = ("size", "throughput")
"""Those that are spelt in powers of two."""

Amounts = Counter[str]
"""By resource. `a | b` has the larger of each, and `a - b` only what is left above zero."""


class Reservation(Struct, frozen=True):
    """What the webhook has admitted, and the controller has yet to see stored."""

    uid: str
    expires: str
    used: dict[str, str] = {}
    """This and `allocated` are what it added to the status's fields of those names."""
    allocated: dict[str, str] = {}


class Spec(Struct, frozen=True):
    hard: dict[str, str | int] = {}


class Status(Struct, frozen=True):
    hard: dict[str, str | int] = {}
    used: dict[str, str] = {}
    """For each resource of `hard`, with the reservations."""
    allocated: dict[str, str] = {}
    """The same, without the claims that are not allocated."""
    reservations: dict[str, Reservation] = {}
    """By `Kind/name` for a new object, and by `Kind/name@resourceVersion` for an update."""
    conditions: tuple[Condition, ...] = ()


class DeviceQuota(Object, frozen=True):
    spec: Spec = Spec()
    status: Status = Status()

    @property
    def hard(self) -> Amounts:
        return parse(self.spec.hard)

    @property
    def used(self) -> Amounts:
        return parse(self.status.used)

    @property
    def allocated(self) -> Amounts:
        return parse(self.status.allocated)

    @property
    def is_counted(self) -> bool:
        """Until the controller has counted a new quota, its namespace gets nothing."""
        return self.spec.hard.keys() <= self.status.used.keys()

    @property
    def summary(self) -> str:
        """`bandwidth 600M/20G, size 0/2Ti`."""
        hard, used = self.hard, self.used
        return ", ".join(
            f"{name} {spell(name, used[name]) if name in used else '?'}/{spell(name, hard[name])}"
            for name in RESOURCES
            if name in hard
        )


def parse(amounts: Mapping[str, str | int]) -> Amounts:
    return Counter({name: quantity.parse(str(text)) for name, text in amounts.items()})


def spell(resource: str, amount: int) -> str:
    """Exactly, so that an amount which does not fit never looks like one that does."""
    plain = quantity.canonical(amount)
    if resource not in BINARY:
        return plain
    return min(quantity.canonical(amount, binary=True), plain, key=len)


def spell_all(amounts: Amounts, resources: Iterable[str]) -> dict[str, str]:
    return {name: spell(name, amounts[name]) for name in resources}


DEVICE_QUOTAS = Resource("drayard.io/v1alpha1", "DeviceQuota", "devicequotas", DeviceQuota)
