"""One pod on one device: starting it, reading its verdict, and taking it away."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from dra.base.errors import Problem
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import Forbidden, Unavailable
from dra.kube.objects import PODS, Metadata, Object, Struct
from dra.slices import UNHEALTHY
from drayard.addons.idle.duration import format_duration
from drayard.doctor.smoke import manifests
from drayard.doctor.smoke.choice import Choice
from drayard.doctor.smoke.probe import LINK_SECONDS
from drayard.explain import subjects, workloads
from drayard.scheduling.formatting import brief
from drayard.scheduling.pods import EVENTS, Waiting

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 5
_CLEANUP_SECONDS = 120
"""At least, so that a short timeout leaves nothing behind."""
_NO_IMAGE = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")
_OTHER_IMAGE = "give --image, with one that has python3 and that the node can pull"


class _Ended(Struct, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""


class _State(Struct, frozen=True):
    waiting: Waiting = Waiting()
    terminated: _Ended | None = None


class _Container(Struct, frozen=True):
    name: str
    state: _State = _State()


class _Status(Struct, frozen=True):
    phase: str = ""
    container_statuses: tuple[_Container, ...] = ()


class _Pod(Object, frozen=True):
    status: _Status = _Status()

    @property
    def state(self) -> _State:
        """A webhook may have added other containers."""
        ours = (each for each in self.status.container_statuses if each.name == manifests.CONTAINER)
        return next((container.state for container in ours), _State())


_JOBS = workloads.KINDS["job"]
_PODS = PODS.read_as(_Pod)


class Outcome(NamedTuple):
    passed: bool
    detail: str
    cure: str = ""
    allocated: bool = True


class Trial:
    def __init__(
        self, kube: Kube, choice: Choice, image: manifests.Image, namespace: str, timeout: float
    ) -> None:
        self._kube, self._choice, self._timeout = kube, choice, timeout
        self._name, self._namespace = f"drayard-smoke-{secrets.token_hex(4)}", namespace
        self._job = manifests.job(Metadata(self._name, namespace=namespace), choice, image, timeout)

    async def rehearse(self) -> None:
        """Raises what the API server has against the Job."""
        await self._kube.create(_JOBS, self._job, dry_run=True)

    async def run(self, say: Callable[[str], None]) -> Outcome:
        """It cleans up when it is cancelled too."""
        patience = max(self._timeout, _CLEANUP_SECONDS)
        creation = asyncio.ensure_future(self._kube.create(_JOBS, self._job))
        try:
            job = (await asyncio.shield(creation)).metadata
            await self._kube.create(api.CLAIMS, manifests.claim(job, self._choice))
            outcome = await self._verdict(job)
        except Problem as error:
            outcome = Outcome(False, str(error))
        finally:
            await asyncio.gather(creation, return_exceptions=True)  # or the deletion may pass it
            is_gone = await _until(self._remove, patience)
        if not is_gone:
            text = f"its pod or its claim is not gone after {format_duration(patience)}"
            return _and_then(
                outcome, text, f"see `kubectl -n {self._namespace} describe pod {self._name}`"
            )
        if not outcome.passed or await _until(self._is_offered, _QUIET_SECONDS):
            return outcome
        device = self._choice.device
        say(f"waiting for {device.node}/{device.label} to be offered and healthy again")
        if not await _until(self._is_offered, patience - _QUIET_SECONDS):
            text = f"the device is not offered and healthy again after {format_duration(patience)}"
            return _and_then(outcome, text, "run `drayard inspect` in that node's agent")
        return outcome

    async def _verdict(self, job: Metadata) -> Outcome:
        is_settled = await _until(lambda: self._is_settled(job), self._timeout)
        pods = await self._pods()
        state = pods[0].state if pods else _State()
        if ended := state.terminated:
            said = brief("".join(ended.message.strip().splitlines()[-1:]), 400)
            if ended.reason == "StartError" and "python3" in said:
                return Outcome(False, f"the check could not start: {said}", _OTHER_IMAGE)
            if ended.exit_code or not said:
                ending = f"the check ended with code {ended.exit_code} ({ended.reason})"
                return Outcome(False, f"in the pod: {said}" if said else ending)
            return Outcome(True, said)
        detail, cure = await self._why()
        claim = await self._claim()
        if pods and pods[0].status.phase == "Running":
            cure = cure or f"give a longer --timeout; it waits {LINK_SECONDS:g}s for a link to rise"
        return Outcome(
            False,
            detail if is_settled else f"no answer in {format_duration(self._timeout)}: {detail}",
            _OTHER_IMAGE if state.waiting.reason in _NO_IMAGE else cure,
            allocated=claim.status.allocation is not None,
        )

    async def _is_settled(self, job: Metadata) -> bool:
        """Whether to wait any longer would be of no use."""
        for pod in await self._pods():
            if pod.metadata.deletion_timestamp:
                raise _pod_deleted(job)
            if not (has_ended := bool(pod.state.terminated) or pod.status.phase == "Failed"):
                await self._claim()  # which raises if that is gone
            return has_ended or pod.state.waiting.reason in _NO_IMAGE
        if not (now := await self._kube.find(_JOBS, self._name, namespace=self._namespace)):
            raise Problem(f"something else deleted the Job {job.key}")
        # The pod may have ended since it was looked for.
        if (now.condition("Failed") or now.condition("Complete")) and not await self._pods():
            raise _pod_deleted(job)
        refusals = f"involvedObject.uid={job.uid},reason=FailedCreate"
        with contextlib.suppress(Forbidden):
            return bool(await self._kube.list(EVENTS, namespace=self._namespace, fields=refusals))
        return False

    async def _why(self) -> tuple[str, str]:
        """The words of `drayard why`, for the pod or else for the Job, and its fix."""
        pods = await self._pods()
        subject = f"pod/{pods[0].metadata.key}" if pods else f"job/{self._namespace}/{self._name}"
        answer, *_ = await subjects.explain(self._kube, subject, self._namespace)
        here = (fit for fit in answer.nodes if fit.node == self._choice.device.node)
        reasons = [*answer.reasons, *(reason for fit in here for reason in fit.reasons)]
        detail = "; ".join(reason.text for reason in reasons) or answer.summary
        return brief(detail, 1000), next((reason.fix for reason in reasons if reason.fix), "")

    async def _claim(self) -> api.ResourceClaim:
        if claim := await self._kube.find(api.CLAIMS, self._name, namespace=self._namespace):
            return claim
        raise Problem(f"something else deleted the claim {self._namespace}/{self._name}")

    async def _pods(self) -> list[_Pod]:
        labels = f"batch.kubernetes.io/job-name={self._name}"
        return await self._kube.list(_PODS, namespace=self._namespace, labels=labels)

    async def _remove(self) -> bool:
        """Whether all is gone. The pod and the claim go with the Job that owns them."""
        name, namespace = self._name, self._namespace
        await self._kube.delete(_JOBS, name, namespace=namespace, propagation="Background")
        claim = await self._kube.find(api.CLAIMS, name, namespace=namespace)
        return not claim and not await self._pods()

    async def _is_offered(self) -> bool:
        device = self._choice.device
        fields = f"spec.nodeName={device.node},spec.driver={device.driver}"
        return any(
            each.name == device.name and UNHEALTHY not in each.taints
            for found in await self._kube.list(api.SLICES, fields=fields)
            for each in found.spec.devices
        )


async def _until(condition: Callable[[], Awaitable[bool]], seconds: float) -> bool:
    """Whether it came true in time. An API server that is away for a moment is waited for."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(Unavailable):
            if await condition():
                return True
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)


def _pod_deleted(job: Metadata) -> Problem:
    return Problem(f"something else deleted the pod of the Job {job.key}")


def _and_then(outcome: Outcome, fault: str, cure: str) -> Outcome:
    return Outcome(False, f"{outcome.detail}; {fault}", outcome.cure or cure)
