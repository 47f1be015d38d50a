"""One account of each node's bytes, whichever API asks for them. No I/O."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from dra import slices
from dra.base import quantity
from dra.base.errors import Invalid
from dra.device import device_name
from dra.kube.objects import WatchedNode
from lvm import DRIVER
from lvm.api import accounting, sizes
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import DEVICE_TYPE
from lvm.controller.informers import ResourceClaim

RESERVATION_SECONDS = 5
_MOST_RETRIES = 200
"""How often `place` goes back on a choice of group, since the orders are too many to try."""
_WHOLE_DEVICE = "8Ei"

_Bytes = Counter[tuple[str, str]]


@dataclass(frozen=True)
class SpaceRequest:
    """Bytes that must all come from one of some volume groups, as the account names them."""

    what: str
    """Such as `PVC web/data`. It is also the key by which a request is known again."""
    classes: tuple[str, ...]
    size: int


class _Reservation(NamedTuple):
    device_class: str
    size: int
    expires: float


class Accounting:
    """Running totals, which the informers' events keep current."""

    def __init__(self, on_change: Callable[[str], object] = lambda node: None) -> None:
        self._on_change = on_change
        self.accounts: dict[str, accounting.Account] = {}
        """By node: what its agent says that it has."""
        self._node_of_pool: dict[str, str] = {}
        self._in_volumes: Counter[tuple[str, str]] = Counter()
        """By node and device class."""
        self._in_claims: Counter[tuple[str, str]] = Counter()
        """By pool and device."""
        self._held: dict[str, int] = {}
        """By the name of the LogicalVolume."""
        self._reservations: dict[str, dict[str, _Reservation]] = {}
        """By node, and then by the name of the LogicalVolume."""

    def node_changed(self, name: str, old: WatchedNode | None, new: WatchedNode | None) -> None:
        account = accounting.read(new.metadata) if new else None
        if account == self.accounts.get(name):
            return
        pool = slices.pool_name(name, DEVICE_TYPE)
        if account:
            self.accounts[name], self._node_of_pool[pool] = account, name
        else:
            del self.accounts[name], self._node_of_pool[pool]
        self._on_change(name)

    def volume_changed(
        self, name: str, old: LogicalVolume | None, new: LogicalVolume | None
    ) -> None:
        if new:
            self._held[name] = held_by(new)
        else:
            self._held.pop(name, None)
        for node, _ in _update(self._in_volumes, _bytes_of_volume(old), _bytes_of_volume(new)):
            self._on_change(node)

    def claim_changed(self, key: str, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for pool, _ in _update(self._in_claims, _bytes_of_claim(old), _bytes_of_claim(new)):
            if node := self._node_of_pool.get(pool):
                self._on_change(node)

    @contextmanager
    def reserving(self, node: str, volume: str, device_class: str, size: int) -> Iterator[None]:
        """Count `volume` as having `size` while the write that says so is under way.

        A write that fails may still have landed, so then it counts until the watch can show it.
        """
        reservation = _Reservation(device_class, size, math.inf)
        self._reservations.setdefault(node, {})[volume] = reservation
        try:
            yield
        except BaseException:
            expires = time.monotonic() + RESERVATION_SECONDS
            self._reservations.setdefault(node, {})[volume] = reservation._replace(expires=expires)
            raise
        self.unreserve(node, volume)

    def unreserve(self, node: str, volume: str) -> None:
        """Before another try, so that a volume does not stand in its own way."""
        if self._reservations.get(node, {}).pop(volume, None) and not self._reservations[node]:
            del self._reservations[node]

    def reserved(self, node: str) -> Counter[str]:
        """By device class: the reserved bytes that no LogicalVolume shows yet."""
        reserved: Counter[str] = Counter()
        for volume, (name, size, expires) in list(self._reservations.get(node, {}).items()):
            if expires <= time.monotonic():
                self.unreserve(node, volume)
            elif (more := size - self._held.get(volume, 0)) > 0:
                reserved[name] += more
        return reserved

    def class_on(self, node: str, device_class: str) -> str | None:
        """What the name means there, if the node serves such a class."""
        found = self.accounts.get(node)
        return found.class_named(device_class) if found else None

    def groups_on(self, node: str, device_class: str) -> tuple[str, ...]:
        """The class's volume groups there. `rounded`, `free` and `reserving` take one of these."""
        found = self.accounts.get(node)
        return found.groups(device_class) if found else ()

    def class_of(self, node: str, group: str) -> str:
        found = self.accounts.get(node)
        return found.class_of(group) if found else group

    def group_of_device(self, node: str, device: str) -> str:
        """The group that the node publishes under this name."""
        groups = self.accounts[node].classes if node in self.accounts else ()
        return next((group for group in groups if device_name(group) == device), device)

    def largest(self, node: str, device_class: str) -> int:
        """The most that one new volume of the class could have, since none spans groups."""
        groups = self.groups_on(node, device_class)
        return max((self.free(node, group) for group in groups), default=0)

    def rounded(self, node: str, device_class: str, size: int) -> int:
        return sizes.round_up(size, self.accounts[node].classes[device_class].step)

    def free(self, node: str, device_class: str) -> int:
        entry = self.accounts[node].classes[device_class]
        size = 0 if entry.cordoned else entry.size
        device = slices.pool_name(node, DEVICE_TYPE), device_name(device_class)
        taken = self._in_volumes[node, device_class] + self._in_claims[device]
        return max(size - taken - self.reserved(node)[device_class], 0)

    def cordon_note(self, node: str, groups: Iterable[str]) -> str:
        """To follow a figure of free bytes that a cordon explains."""
        cordons = self.accounts[node].cordons(groups)
        return f", since {cordons} until `drayard uncordon`" if cordons else ""

    def place(
        self, node: str, requests: Sequence[SpaceRequest], promised: Iterable[SpaceRequest] = ()
    ) -> list[SpaceRequest] | None:
        """The requests with one class each, or None if the node cannot meet them all."""
        left = {name: self.free(node, name) for name in self.accounts[node].classes}
        for request in promised:
            if request.classes[0] in left:
                left[request.classes[0]] -= request.size
        ordered = sorted(requests, key=lambda request: (len(request.classes), -request.size))
        partial: list[tuple[list[SpaceRequest], dict[str, int]]] = [([], left)]
        for _ in range(len(ordered) + _MOST_RETRIES):
            if not partial or len(partial[-1][0]) == len(ordered):
                break
            placed, left = partial.pop()
            request = ordered[len(placed)]
            # The roomiest is tried first, and of equals the first by name.
            for name in sorted(left.keys() & request.classes, key=lambda n: (-left[n], n))[::-1]:
                if (size := self.rounded(node, name, request.size)) <= left[name]:
                    taken = SpaceRequest(request.what, (name,), size)
                    partial.append(([*placed, taken], left | {name: left[name] - size}))
        return next((placed for placed, _ in partial[-1:] if len(placed) == len(ordered)), None)


def held_by(volume: LogicalVolume) -> int:
    refused = volume.phase == "NoSpace" and volume.spec.intent == "Create"
    if (refused or volume.phase in ("Removed", "Lost")) and not volume.is_newer:
        return 0
    return max(volume.wanted, volume.actual)


def summary(requests: Sequence[SpaceRequest], left: Mapping[str, int]) -> str:
    wanted = ", ".join(
        f"{sizes.spell(request.size, up=True)} for {request.what}" for request in requests
    )
    there = ", ".join(f"{sizes.spell(size)} in {name}" for name, size in left.items())
    return f"has {there} left, and no room for {wanted}"


def _bytes_of_volume(volume: LogicalVolume | None) -> _Bytes:
    if not volume:
        return Counter()
    return Counter({(volume.spec.node_name, volume.device_class): held_by(volume)})


def _bytes_of_claim(claim: ResourceClaim | None) -> _Bytes:
    taken: _Bytes = Counter()
    allocation = claim.status.allocation if claim else None
    for result in allocation.devices.results if allocation else ():
        if result.driver == DRIVER and not result.admin_access:
            try:
                size = quantity.parse(result.consumed_capacity.get("size", _WHOLE_DEVICE))
            except Invalid:
                size = quantity.parse(_WHOLE_DEVICE)
            taken[result.pool, result.device] += size
    return taken


def _update(totals: _Bytes, old: _Bytes, new: _Bytes) -> list[tuple[str, str]]:
    """Put `new` in the place of `old`, and say which totals changed."""
    changed = [key for key in old.keys() | new.keys() if old[key] != new[key]]
    for key in changed:
        totals[key] += new[key] - old[key]
        if not totals[key]:
            del totals[key]
    return changed
