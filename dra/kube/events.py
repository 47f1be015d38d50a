"""Events, which is where `kubectl describe` shows a user what went wrong."""

import logging
import time
from datetime import UTC, datetime
from typing import Any

from dra.kube.client import Kube
from dra.kube.errors import ApiError
from dra.kube.objects import Metadata, Object, Resource

log = logging.getLogger(__name__)

EVENTS = Resource("v1", "Event", "events", Object)
_QUIET_SECONDS = 300
_REMEMBERED = 1024


def now() -> str:
    """The time as the API writes it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Events:
    """Sends an event once in five minutes however often it recurs, and never raises."""

    def __init__(self, kube: Kube, *, component: str, node: str = "") -> None:
        self._kube = kube
        self._source = {"component": component, "host": node}
        self._sent: dict[int, float] = {}

    async def send(
        self,
        resource: Resource[Any],
        about: Metadata,
        reason: str,
        message: str,
        *,
        warning: bool = True,
    ) -> None:
        key = hash((about.key, about.uid, reason, message))
        if time.monotonic() < self._sent.get(key, 0):
            return
        if len(self._sent) >= _REMEMBERED:
            del self._sent[next(iter(self._sent))]
        self._sent[key] = time.monotonic() + _QUIET_SECONDS
        event = {
            "metadata": {
                "generateName": f"{about.name[:200].rstrip('.-')}-",
                "namespace": about.namespace or "default",
            },
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": self._source,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": 1,
        }
        try:
            await self._kube.create(EVENTS, event)
        except ApiError as error:
            self._sent.pop(key, None)
            log.warning("cannot send the event %s about %s: %s", reason, about.key, error)
