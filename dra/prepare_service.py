"""The kubelet's DRA service: one answer for each claim, in time, whatever became of the others."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

import grpc

from dra.base import rpc
from dra.base.errors import Problem, explain
from dra.batch import Batch, Ref
from dra.kubelet import plugin_pb2 as pb
from dra.lifecycle import Lifecycle

T = TypeVar("T")

VERSION = "v1.DRAPlugin"
_ANSWER_WITHIN_SECONDS = 42  # the kubelet hangs up at 45, and its own error would name no cause


class Service:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle

    def handler(self) -> grpc.GenericRpcHandler:
        return rpc.handler(pb.DESCRIPTOR.services_by_name["DRAPlugin"], self)

    async def node_prepare_resources(
        self, request: pb.Claims, context: object
    ) -> pb.PrepareResponse:
        refs = [Ref(claim.uid, claim.namespace, claim.name) for claim in request.claims]
        uids, batch = [ref.uid for ref in refs], Batch(refs)
        answers = await asyncio.gather(*(self._prepare(ref, batch) for ref in refs))
        return pb.PrepareResponse(claims=dict(zip(uids, answers, strict=True)))

    async def node_unprepare_resources(
        self, request: pb.Claims, context: object
    ) -> pb.UnprepareResponse:
        uids = [claim.uid for claim in request.claims]
        answers = await asyncio.gather(*map(self._unprepare, request.claims))
        return pb.UnprepareResponse(claims=dict(zip(uids, answers, strict=True)))

    async def _prepare(self, ref: Ref, batch: Batch) -> pb.Prepared:
        try:
            claim, ids = await _in_time(self._lifecycle.prepare(*ref, batch))
        except Exception as error:
            return pb.Prepared(error=_text(error))
        # A request's ids go with the first of its devices, or the runtime would get them twice.
        pending = dict(ids)
        return pb.Prepared(
            devices=[
                pb.Device(
                    request_names=[allocation.main_request],
                    pool_name=allocation.pool,
                    device_name=allocation.device,
                    cdi_device_ids=pending.pop(allocation.main_request, ()),
                    share_id=allocation.share_id,
                )
                for allocation in claim.allocations
            ]
        )

    async def _unprepare(self, ref: pb.Claim) -> pb.Unprepared:
        try:
            await _in_time(self._lifecycle.unprepare(ref.uid, ref.namespace, ref.name))
        except Exception as error:
            return pb.Unprepared(error=_text(error))
        return pb.Unprepared()


async def _in_time(job: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(_ANSWER_WITHIN_SECONDS) as limit:
            return await job
    except TimeoutError:
        if not limit.expired():
            raise
        raise Problem(
            "the agent is still working on the claim; the kubelet will ask again"
        ) from None


def _text(error: Exception) -> str:
    return explain(error).encode(errors="backslashreplace").decode()[:2000]
