"""A quota's status, as the webhook raises it and as the controller counts it again. No I/O.

Each replica of the webhook adds what it admits to the status, in a write that names the version
it was decided on. So of two requests for the last of a quota, one is decided again, and refused.
The write leaves a reservation, which keeps the amount counted until the controller sees the object.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from dra.controller.admission import Denied
from dra.kube.objects import Condition, Metadata
from drayard.api.devicequota import (
    RESOURCES,
    Amounts,
    DeviceQuota,
    Reservation,
    Status,
    parse,
    spell,
    spell_all,
)

RESERVATION_SECONDS = 60
"""The API server gives up on a write after 34 s, and the replicas' clocks may differ."""
MAX_RESERVATIONS = 2000


@dataclass(frozen=True)
class Charge:
    amounts: Amounts = field(default_factory=Counter)
    pending: bool = False
    """It is a claim that is not allocated yet."""

    @property
    def allocated(self) -> Amounts:
        return Counter() if self.pending else self.amounts


@dataclass(frozen=True)
class Request:
    """An object that is about to be created or changed."""

    key: str
    """`Kind/name`."""
    uid: str
    new: Charge
    old: Charge | None = None
    old_version: int = 0
    hint: str = ""
    """Why it counts for more than its author may think."""


def admit(quota: DeviceQuota, request: Request, now: datetime) -> DeviceQuota:
    """The quota with the request in its status, or Denied."""
    hard, status, name = quota.hard, quota.status, quota.metadata.name
    old = request.old or Charge()
    used, allocated = request.new.amounts - old.amounts, request.new.allocated - old.allocated
    if hard.keys().isdisjoint(used | allocated):
        return quota
    if not quota.is_counted:
        raise Denied(f"DeviceQuota {name} is not counted yet; try again in a moment")
    if len(status.reservations) >= MAX_RESERVATIONS:
        raise Denied(
            f"DeviceQuota {name} has its limit of {MAX_RESERVATIONS} requests under way; "
            "try again in a minute"
        )
    # Of two requests with one key only one can be stored, so they share a reservation.
    key = f"{request.key}@{request.old_version}" if request.old else request.key
    earlier = status.reservations.get(key) or Reservation("", "")
    more_used, more_allocated = used - parse(earlier.used), allocated - parse(earlier.allocated)
    # Claims that wait may come to more than the quota, as when it is lowered or a larger device
    # appears. They must not hold each other up, and must not all be allocated either.
    if old.pending:
        _check(quota, request, more_allocated, quota.allocated)
    else:
        _check(quota, request, more_used, quota.used)
    reservation = Reservation(
        request.uid,
        _timestamp(now + timedelta(seconds=RESERVATION_SECONDS)),
        spell_all(used | parse(earlier.used), hard),
        spell_all(allocated | parse(earlier.allocated), hard),
    )
    raised = replace(
        status,
        used=spell_all(quota.used + more_used, hard),
        allocated=spell_all(quota.allocated + more_allocated, hard),
        reservations=status.reservations | {key: reservation},
    )
    return replace(quota, status=raised)


def recount(
    quota: DeviceQuota,
    charges: Mapping[str, Charge],
    seen: Mapping[str, Metadata],
    now: datetime,
) -> Status:
    """`charges` are those of the namespace's objects, by `Kind/name`.

    `seen` has the last version that was seen of each object, by its UID, deleted ones too.
    """
    kept = {
        key: reservation
        for key, reservation in quota.status.reservations.items()
        if reservation.expires > _timestamp(now) and not _is_over(key, seen.get(reservation.uid))
    }
    used: Amounts = Counter()
    allocated: Amounts = Counter()
    for key in charges.keys() | kept.keys():
        stored, reserved = charges.get(key) or Charge(), kept.get(key) or Reservation("", "")
        used += stored.amounts | parse(reserved.used)
        allocated += stored.allocated | parse(reserved.allocated)
    hard = quota.hard
    return Status(
        hard=quota.spec.hard,
        used=spell_all(used, hard),
        allocated=spell_all(allocated, hard),
        reservations=kept,
        conditions=(_ready(quota, used, now),),
    )


def _check(quota: DeviceQuota, request: Request, more: Amounts, taken: Amounts) -> None:
    hard = quota.hard
    excess = [
        f"{spell(name, more[name])} of {name} where {spell(name, taken[name])} of "
        f"{spell(name, hard[name])} is taken"
        for name in RESOURCES
        if name in hard and more[name] and taken[name] + more[name] > hard[name]
    ]
    if excess:
        raise Denied(
            f"exceeded DeviceQuota {quota.metadata.name}: {request.key.replace('/', ' ')} needs "
            f"{', and '.join(excess)}{request.hint and f' ({request.hint})'}; ask for less, free "
            f"some (see `drayard get usage -n {quota.metadata.namespace}`), or get a larger quota"
        )


def _is_over(key: str, stored: Metadata | None) -> bool:
    """An update that another write has overtaken comes to the webhook again."""
    _, _, version = key.partition("@")
    return stored is not None and int(stored.resource_version) > int(version or 0)


def _ready(quota: DeviceQuota, used: Amounts, now: datetime) -> Condition:
    over = [name for name, most in quota.hard.items() if used[name] > most]
    message = f"more than the quota is taken of {', '.join(sorted(over))}; nothing is evicted"
    since = next((old.last_transition_time for old in quota.status.conditions), _timestamp(now))
    if over:
        return Condition("Ready", "True", "Exceeded", message, since)
    return Condition("Ready", "True", "Enforced", "requests are checked against the quota", since)


def _timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
