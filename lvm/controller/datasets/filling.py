"""The next step towards a sealed copy on one node.

Each try has a new volume and a new pod, so nothing of a failed one is ever published. Each write
leaves objects from which a new controller can go on.
"""

import secrets
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from dra.base import quantity
from dra.kube.errors import ApiError, Conflict, Unavailable
from dra.kube.events import now
from dra.kube.informer import Informer
from dra.kube.objects import Metadata
from lvm.api import sizes
from lvm.api.dataset import DATASETS, Dataset, NodePhase, NodeStatus
from lvm.api.logicalvolume import DatasetReference, LogicalVolume, Spec
from lvm.controller import node_fit, parameters
from lvm.controller.accounting import SpaceRequest
from lvm.controller.context import StorageContext
from lvm.controller.datasets import fill_pod
from lvm.controller.datasets.copies import is_sealed
from lvm.controller.datasets.fill_pod import FILL_PODS, FillPod

_FIRST_RETRY_SECONDS = 15
_LONGEST_RETRY_SECONDS = 3600
_MOST_MESSAGE = 600
_TOO_OLD = f"the node {parameters.too_old_for({'datasets'})}"


class Filler:
    """For one reconcile of a Dataset. Its methods take a node's last status and give the next."""

    def __init__(
        self, context: StorageContext, pods: Informer[FillPod], dataset: Dataset, refusal: str
    ) -> None:
        self._context = context
        self._pods = pods
        self._dataset = dataset
        self.revision = dataset.spec.revision
        self._refusal = refusal
        """Why no fill may begin."""
        self._pod_refusal = ""
        """What the API server said to one node's pod, and would say to the others'."""

    async def step(self, last: NodeStatus, copy: LogicalVolume | None) -> NodeStatus:
        if not copy:
            return await self._begin(replace(last, volume="", used=""))
        last = replace(last, volume=copy.metadata.name, used=copy.status.used, pod="", retry_at="")
        if is_sealed(copy):
            return NodeStatus(last.name, "Ready", copy.status.message, "", last.used, last.volume)
        if copy.is_newer:
            return _in(last, "Waiting", copy.why_left_alone)
        if copy.phase == "Lost":
            return await self._replace_lost(last, copy)
        if copy.spec.intent == "Create":
            return await self._follow_agent(last, copy)
        return await self._follow_pod(last, copy)

    async def _begin(self, last: NodeStatus) -> NodeStatus:
        context, node, spec = self._context, last.name, self._dataset.spec
        if last.retry_at > now():
            return last
        last = replace(last, pod="", retry_at="")
        accounting, about = context.accounting, self._dataset.metadata
        if self._refusal or "datasets" not in accounting.accounts[node].features:
            return _in(last, "Waiting", self._refusal or _TOO_OLD)
        groups = accounting.groups_on(node, spec.device_class)
        wanted = [SpaceRequest(f"Dataset {about.key}", groups, spec.bytes)]
        # Nothing may await between here and the reservation, or a PVC could get the same bytes.
        if not (placed := accounting.place(node, wanted, node_fit.promised(context, node, wanted))):
            left = sizes.spell(accounting.largest(node, spec.device_class))
            return _in(
                last,
                "Waiting",
                f"a copy needs {sizes.spell(spec.bytes, up=True)}, and the node has {left} left"
                f"{accounting.cordon_note(node, groups)}; make room there, or lower spec.size",
            )
        name, (space,) = f"dataset-{secrets.token_hex(12)}", placed
        asked = Spec(
            node_name=node,
            volume_id=name,
            intent="Create",
            size=quantity.canonical(space.size, binary=True),
            device_class=space.classes[0],
            content="ext4",
            dataset=DatasetReference(
                about.namespace, about.name, about.uid, self.revision, about.generation
            ),
        )
        with accounting.reserving(node, name, asked.device_class, space.size):
            await context.create_volume(LogicalVolume(Metadata(name=name), asked))
        return _in(replace(last, volume=name), "Waiting", _waiting_for_agent("make the volume"))

    async def _follow_agent(self, last: NodeStatus, copy: LogicalVolume) -> NodeStatus:
        if copy.phase == "NoSpace":
            await self._context.delete_volume(copy)
            last = replace(last, volume="", retry_at=_after(_FIRST_RETRY_SECONDS))
            return _in(last, "Waiting", copy.status.message)
        if copy.phase == "Failed":
            return _in(last, "Failed", copy.status.message)
        if copy.phase != "Ready":
            return _in(last, "Waiting", _waiting_for_agent("make the volume"))
        if not copy.is_as_asked:
            return _in(last, "Waiting", _TOO_OLD)
        return await self._start_pod(last, copy)

    async def _start_pod(self, last: NodeStatus, copy: LogicalVolume) -> NodeStatus:
        """The agent lends the copy only to the UID that is recorded here."""
        context = self._context
        if self._refusal:
            return _in(last, "Waiting", self._refusal)
        if stray := self._pod_of(copy):
            return _in(last, "Waiting", f"waiting for the stray pod {stray.metadata.name} to end")
        if not self._pod_refusal:
            manifest = fill_pod.manifest(self._dataset, copy, context.domain)
            try:
                pod = await context.kube.create(FILL_PODS, manifest, strict=True)
            except (Conflict, Unavailable):
                raise
            except ApiError as error:
                self._pod_refusal = f"the API server refuses the fill pod: {error}"
                await self._warn(self._pod_refusal)
            else:
                self._pods.note(pod)
                await context.patch_volume(copy, {"intent": "Keep", "fillPod": pod.metadata.uid})
                name = pod.metadata.name
                return _in(replace(last, pod=name), "Filling", f"pod {name} {pod.progress}")
        return _in(last, "Failed", self._pod_refusal)

    async def _follow_pod(self, last: NodeStatus, copy: LogicalVolume) -> NodeStatus:
        pod, name = self._pod_of(copy), fill_pod.name(self._dataset, copy)
        last = replace(last, pod=name)
        if copy.status.copy_state == "Interrupted":
            cause = "lost its volume, because the node restarted, or its disk failed or was full"
            return await self._give_up(last, copy, cause)
        if copy.phase == "Failed":
            return _in(last, "Failed", copy.status.message)
        if not copy.spec.filled:
            if not pod or pod.metadata.uid != copy.spec.fill_pod:
                return await self._give_up(last, copy, "was deleted")
            if pod.failure:
                return await self._give_up(last, copy, pod.failure)
            if why := pod.why_unscheduled:
                return _in(last, "Waiting", f"pod {name} is not scheduled ({why})")
            if pod.status.phase != "Succeeded":
                return _in(last, "Filling", f"pod {name} {pod.progress}")
            await self._context.patch_volume(copy, {"filled": True})
        return _in(last, "Sealing", _waiting_for_agent("seal the copy"))

    async def _give_up(self, last: NodeStatus, copy: LogicalVolume, cause: str) -> NodeStatus:
        await self._context.patch_volume(copy, {"intent": "Remove"})
        delay = min(_FIRST_RETRY_SECONDS << min(last.failures, 16), _LONGEST_RETRY_SECONDS)
        message = f"pod {last.pod} {cause}"
        await self._warn(f"node {last.name}: {message}; the fill starts afresh in {delay} s")
        last = replace(last, failures=last.failures + 1, failed_pod=last.pod, volume="", used="")
        return _in(replace(last, retry_at=_after(delay)), "Failed", message)

    async def _replace_lost(self, last: NodeStatus, copy: LogicalVolume) -> NodeStatus:
        """While its whole volume group is away, the copy may still come back."""
        if self._context.accounting.groups_on(last.name, copy.device_class):
            await self._context.patch_volume(copy, {"intent": "Remove"})
        return _in(last, "Waiting", copy.status.message)

    def _pod_of(self, copy: LogicalVolume) -> FillPod | None:
        name = fill_pod.name(self._dataset, copy)
        return self._pods.items.get(f"{self._dataset.metadata.namespace}/{name}")

    async def _warn(self, message: str) -> None:
        await self._context.events.send(DATASETS, self._dataset.metadata, "FillFailed", message)


def _in(status: NodeStatus, phase: NodePhase, message: str) -> NodeStatus:
    return replace(status, phase=phase, message=message[:_MOST_MESSAGE])


def _waiting_for_agent(work: str) -> str:
    return f"waiting for the node's agent to {work}"


def _after(seconds: int) -> str:
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
