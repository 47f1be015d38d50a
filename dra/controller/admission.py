"""Webhooks: a function that changes or checks an object, served as an AdmissionReview endpoint."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import jsonpatch
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from dra.base.json_bodies import answer, read_json

# The API server takes objects of 3 MiB at most, and an update's review holds two.
MAX_BODY_BYTES = 7 * 2**20

Object = dict[str, Any]


class Denied(Exception):
    """Refuses the object. The text is what its author reads."""


class Review(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """What the API server asks. A pod's own metadata may lack its namespace and its name."""

    uid: str
    operation: str = "CREATE"
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    object: Object
    old_object: Object | None = None
    warnings: list[str] = []
    """What the webhook adds here is shown to the object's author."""


class _Envelope(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    request: Review


def mutating(mutate: Callable[[Review], Awaitable[Object]]) -> Handler:
    """Serve `mutate`, which returns the object as it should be, or raises Denied.

    It may change `review.object` in place. Any other exception is a 500, which leaves the
    decision to the webhook's failurePolicy.
    """

    async def handle(request: web.Request) -> web.Response:
        review = (await read_json(request, _Envelope)).request
        original = (await read_json(request, _Envelope)).request.object
        response: Object = {"uid": review.uid, "allowed": True}
        try:
            patch = jsonpatch.make_patch(original, await mutate(review)).patch
        except Denied as reason:
            response |= {"allowed": False, "status": {"code": 403, "message": str(reason)}}
        else:
            if review.warnings:
                response["warnings"] = review.warnings
            if patch:
                encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
                response |= {"patchType": "JSONPatch", "patch": encoded}
        return answer(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    return handle


def validating(validate: Callable[[Review], Awaitable[None]]) -> Handler:
    """Serve `validate`, which may raise Denied, and leaves `review.object` as it is."""

    async def unchanged(review: Review) -> Object:
        await validate(review)
        return review.object

    return mutating(unchanged)
