"""Telling a claim's owner how its interfaces are doing, without holding up the pod."""

import asyncio
import logging
from typing import NoReturn

from cni import DRIVER
from cni.invoke import result as results
from cni.journal import Entry
from dra import status
from dra.base.tasks import Backoff, Changes, Signal
from dra.claim import Allocation, Claim
from dra.driver import Context
from dra.kube import events
from dra.kube import resources as api
from dra.kube.errors import ApiError, Unavailable
from dra.kube.objects import PODS, Metadata
from dra.nri.sandbox import Sandbox

log = logging.getLogger(__name__)

FAILED = "NetworkAttachFailed"
_DEFER_SECONDS = 0.02  # so that the runtime, for which a pod waits, gets its answer first


class StatusWriter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._added = Signal()
        self._due: dict[str, tuple[Claim, list[api.DeviceStatus], Sandbox, str]] = {}
        self._last: dict[str, object] = {}
        self._warnings: dict[Sandbox, str] = {}

    def attached(self, entry: Entry) -> None:
        devices = []
        for interface in (found for found in entry.interfaces if found.attachment.needs_sandbox):
            name, result = interface.attachment.if_name, results.parse(interface.result)
            addresses = tuple(dict.fromkeys(result.addresses(name)))[: status.MAX_ADDRESSES]
            data = api.NetworkData(name, addresses, result.mac(name)) if name else None
            what = name or "its RDMA device"
            if interface.attachment.vfio:
                what = f"{interface.attachment.address}, through vfio-pci,"
            ready = _ready("True", "Attached", f"{what} is in the pod {entry.sandbox.name}")
            devices += [
                _status(allocation, ready, data) for allocation in interface.attachment.allocations
            ]
        self._add(entry.record.claim, devices, entry.sandbox, "")

    def failed(self, claim: Claim, sandbox: Sandbox, reason: str) -> None:
        ready = _ready("False", FAILED, reason[:2000])
        self._add(
            claim,
            [_status(allocation, ready, None) for allocation in claim.allocations],
            sandbox,
            reason,
        )

    def held_back(self, sandbox: Sandbox, reason: str) -> None:
        """The runtime itself would only say that a CDI device is unresolvable."""
        self._warnings[sandbox] = reason
        self._added.fire()

    def forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self._last.pop(uid, None)

    async def run(self) -> NoReturn:
        changes, backoff = Changes(self._added), Backoff()
        while True:
            await anext(changes)
            await asyncio.sleep(_DEFER_SECONDS)
            while self._warnings:
                await self._warn(*self._warnings.popitem())
            while self._due:
                uid = next(iter(self._due))
                claim, devices, sandbox, failure = report = self._due.pop(uid)
                if failure:
                    await self._warn(sandbox, f"claim {claim}: {failure}")
                try:
                    await status.report(self._context.kube, DRIVER, claim, devices)
                    backoff.reset()
                except Unavailable:
                    if uid in self._last:
                        self._due.setdefault(uid, report)
                    await backoff.pause()
                except ApiError as error:
                    log.warning("cannot write the status of claim %s: %s", claim, error)

    async def _warn(self, sandbox: Sandbox, message: str) -> None:
        pod = Metadata(sandbox.name, namespace=sandbox.namespace, uid=sandbox.pod_uid)
        await self._context.events.send(PODS, pod, FAILED, message)

    def _add(
        self, claim: Claim, devices: list[api.DeviceStatus], sandbox: Sandbox, failure: str
    ) -> None:
        gist = (sandbox.id, failure, [device.network_data for device in devices])
        if self._last.get(claim.uid) != gist:
            self._last[claim.uid] = gist
            self._due[claim.uid] = claim, devices, sandbox, failure
            self._added.fire()


def _ready(value: str, reason: str, message: str) -> api.Condition:
    return api.Condition("Ready", value, reason, message, events.now())


def _status(
    allocation: Allocation, ready: api.Condition, data: api.NetworkData | None
) -> api.DeviceStatus:
    key = (allocation.pool, allocation.device, allocation.share_id)
    return api.DeviceStatus(DRIVER, *key, conditions=(ready,), network_data=data)
