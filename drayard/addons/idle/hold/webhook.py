"""Keeping a Service's pods withdrawn until the last of them has been told to stop.

Kubernetes writes its slice anew, and without our label, as the first of several pods stops. That
would give the others back to kube-proxy just as they close their ports.
"""

import msgspec

from dra.controller.admission import Denied, Object, Review
from dra.kube.services import EndpointSlice
from drayard.addons.idle.hold import slices, withdrawal

ROUTE = "/mutate/hold"


async def keep_withdrawn(review: Review) -> Object:
    """The label may go when no pod is ready, when a new one is, or when nothing else changes."""
    try:
        old, new = msgspec.convert([review.old_object, review.object], list[EndpointSlice])
    except msgspec.ValidationError as error:
        raise Denied(f"this is no update of an EndpointSlice: {error}") from None
    left = _ready_addresses(new)
    is_winding_down = new.endpoints != old.endpoints and left and left <= _ready_addresses(old)
    if withdrawal.is_withdrawn(old) and is_winding_down:
        review.object["metadata"]["labels"][withdrawal.HEADLESS] = withdrawal.OURS
    return review.object


def _ready_addresses(found: EndpointSlice) -> set[tuple[str, ...]]:
    return {endpoint.addresses for _, endpoint in slices.ready_pods([found])}
