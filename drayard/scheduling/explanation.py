"""What `drayard why` answers, and what it takes from events."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from drayard.scheduling.pods import Event
from drayard.scheduling.reasons import Fit, Line, Reason, fold

State = Literal["blocked", "fits", "unsure", "starting", "running", "finished", "bound", "stopped"]

_REFUSALS = (
    ("exceeded DeviceQuota", "quota", "free some, or raise the quota; see `drayard get usage`"),
    ("exceeded quota", "quota", "free some, or raise it; see `kubectl describe resourcequota`"),
    ("failed quota", "quota", "state each resource that the namespace's ResourceQuota limits"),
    (
        "failed calling webhook",
        "webhook",
        "start what serves it; `drayard doctor` checks Drayard's",
    ),
    ("PodSecurity", "admission", "correct the pod, or the namespace's pod-security labels"),
    ("service account", "admission", "create the service account, or name another"),
)


class Stage(Struct, frozen=True):
    """One step of a pod's start."""

    name: str
    seconds: int
    delay: str = ""
    """What held it up, where an event says."""


class Explanation(Struct, frozen=True):
    pod: str
    """Empty where `object` is explained."""
    state: State
    summary: str
    reasons: tuple[Reason, ...] = ()
    """Those that are not one node's."""
    nodes: tuple[Fit, ...] = ()
    remarks: tuple[str, ...] = ()
    """What was not checked, or could not be seen."""
    scheduler: str = ""
    """The scheduler's own last word."""
    stages: tuple[Stage, ...] = ()
    alike: tuple[str, ...] = ()
    """The workload's other pods of which the same is true."""
    object: str = ""
    """A workload or a PVC, as `KIND/NAMESPACE/NAME`."""

    @property
    def lines(self) -> list[Line]:
        return fold(self.nodes)


def last_warnings(events: Iterable[Event]) -> list[Event]:
    """The last of each kind, the latest last."""
    ordered = sorted(events, key=lambda event: event.time)
    last = {event.reason: event for event in ordered if event.type == "Warning"}
    return sorted(last.values(), key=lambda event: event.time)


def refusal(text: str, kind: str, fix: str) -> Reason:
    """`text` quotes the API server. `kind` and `fix` are for a cause that is not a usual one."""
    known = ((kind, fix) for sign, kind, fix in _REFUSALS if sign in text)
    kind, fix = next(known, (kind, fix))
    return Reason(kind, text, fix)
