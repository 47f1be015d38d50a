"""What a driver tells a claim's owner about its devices, in the claim's status."""

import contextlib
from collections.abc import Iterable

from dra.claim import Claim
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import Conflict, NotFound

MAX_ADDRESSES = 16


async def report(
    kube: Kube, driver: str, claim: Claim, devices: Iterable[api.DeviceStatus]
) -> None:
    """Make `devices` all of this driver's entries. Other drivers' entries survive."""
    body = {"metadata": claim.metadata, "status": {"devices": list(devices)}}
    # Either error means that the claim is gone, with perhaps another of its name in its place.
    with contextlib.suppress(NotFound, Conflict):
        await kube.apply(api.CLAIMS, body, manager=driver, subresource="status")
