"""Admitting an object only if the quotas of its namespace have room for it."""

import asyncio
import re
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from dra.base.errors import Invalid
from dra.base.tasks import Locks
from dra.controller.admission import Denied, Review
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import ApiError, Conflict, NotFound
from dra.kube.objects import Object
from drayard.api.devicequota import DEVICE_QUOTAS, DeviceQuota
from drayard.quota import accounting, claims, status
from drayard.quota.accounting import Charge, Request
from drayard.quota.informers import COUNTED, Pricing, until_current
from lvm.api.dataset import Dataset

_PATIENCE_SECONDS = 8
"""The API server waits 10 s, and its own error would name no cause."""
_NAME = re.compile(r"[-.a-z0-9]{1,253}")
_MODELS = {resource.kind: resource.model for resource in COUNTED}


@dataclass(eq=False)
class _Ticket:
    request: Request
    dry_run: bool
    refusal: Denied | None = None
    is_decided: bool = False


class Webhook:
    def __init__(self, kube: Kube, pricing: Pricing) -> None:
        self._kube = kube
        self._pricing = pricing
        self._turns = Locks()
        self._waiting: dict[str, list[_Ticket]] = {}
        """By namespace. Whoever has the turn decides them all, in one write."""

    async def validate(self, review: Review) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await until_current(*self._pricing.informers)
                request = self._request(review)
                if request.new.amounts:
                    await self._reserve(review.namespace, _Ticket(request, review.dry_run))
        except (TimeoutError, ApiError) as error:
            cause = str(error) or "the API server is too slow"
            raise Denied(
                f"the DeviceQuotas of the namespace {review.namespace} cannot be checked: {cause}; "
                "try again"
            ) from error
        except (Invalid, msgspec.ValidationError) as error:
            raise Denied(f"a DeviceQuota cannot count it: {error}") from error

    def _request(self, review: Review) -> Request:
        kind = str(review.object.get("kind"))
        if not (model := _MODELS.get(kind)):
            raise Invalid(f"it is a {kind[:64]}")
        new = msgspec.convert(review.object, model)
        old = msgspec.convert(review.old_object, model) if review.old_object else None
        if not _NAME.fullmatch(new.metadata.name) or not _NAME.fullmatch(new.metadata.uid):
            raise Invalid("it has no valid name or UID")
        if isinstance(new, api.ResourceClaim) and not old:
            _check_amounts(new)
        charge = self._pricing.charge(new)
        return Request(
            f"{kind}/{new.metadata.name}",
            new.metadata.uid,
            charge,
            self._pricing.charge(old) if old else None,
            msgspec.convert(old.metadata.resource_version, int, strict=False) if old else 0,
            _hint(new, charge),
        )

    async def _reserve(self, namespace: str, ticket: _Ticket) -> None:
        self._waiting.setdefault(namespace, []).append(ticket)
        try:
            async with self._turns(namespace):
                while not ticket.is_decided:
                    batch = [each for each in self._waiting[namespace] if not each.is_decided]
                    await self._decide(namespace, batch)
        finally:
            self._waiting[namespace].remove(ticket)
            if not self._waiting[namespace]:
                del self._waiting[namespace]
        if ticket.refusal:
            raise ticket.refusal

    async def _decide(self, namespace: str, batch: list[_Ticket]) -> None:
        """It leaves them undecided if another replica wrote first."""
        stored = (await self._kube.list(DEVICE_QUOTAS, namespace=namespace)).whole()
        quotas: list[DeviceQuota] = stored
        for ticket in batch:
            try:
                now = datetime.now(UTC)
                raised = [accounting.admit(quota, ticket.request, now) for quota in quotas]
            except Denied as refusal:
                ticket.refusal = refusal
            else:
                ticket.refusal, quotas = None, quotas if ticket.dry_run else raised
        try:
            for before, after in zip(stored, quotas, strict=True):
                if after != before:
                    await status.write(self._kube, before, after.status)
        except (Conflict, NotFound):
            return
        for ticket in batch:
            ticket.is_decided = True


def _check_amounts(claim: api.ResourceClaim) -> None:
    """The API server takes a negative amount."""
    for request, name, text in claims.asked(claim):
        if text.startswith("-"):
            raise Invalid(
                f"request {request} asks for a negative {name}, {text}; write an amount above zero"
            )


def _hint(item: Object, charge: Charge) -> str:
    if isinstance(item, Dataset):
        copies = charge.amounts["size"] // item.spec.bytes
        return f"a Dataset counts once for each node, and it selects {copies}"
    if isinstance(item, api.ResourceClaim) and charge.amounts["bandwidth"]:
        asked = (text for _, name, text in claims.asked(item) if name.endswith("bandwidth"))
        if all(text == "0" for text in asked):
            return "a request that names no bandwidth counts as the fastest NIC that it could get"
    return ""
