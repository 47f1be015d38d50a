"""TopoLVM's way to place a pod: a webhook sums up its new volumes, and an extender weighs them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from aiohttp import web

from dra.errors import Invalid
from dra.kube.objects import Metadata, Object
from drayard.controller.admission import Review, mutating
from drayard.controller.feature import Context, Feature
from drayard.controller.storage import extender
from drayard.controller.storage.domain import DomainSetting
from drayard.controller.storage.extender import SchedulingConfig
from drayard.controller.storage.wishes import Pod, wish_if_ours
from drayard.json_bodies import answer, read_json
from lvm.names import DEFAULT_CLASS, Domain
from lvm.persistent import STORAGE_CLASSES, VOLUME_CLAIMS, StorageClass

MAX_PVCS = 256
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"


class _Nodes(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _Arguments(msgspec.Struct, rename="pascal"):
    pod: Object
    nodes: _Nodes


class Scheduling(Feature[SchedulingConfig]):
    config_type = SchedulingConfig

    def __init__(self, context: Context, config: SchedulingConfig) -> None:
        super().__init__(context, config)
        self._domain = DomainSetting(context.agent_config)

    def routes(self) -> Sequence[web.RouteDef]:
        return [
            web.post("/mutate/scheduling", mutating(self._mutate)),
            web.post("/predicate", self._predicate),
            web.post("/prioritize", self._prioritize),
            web.get("/status", self._status),
        ]

    async def _mutate(self, review: Review) -> dict[str, Any]:
        whole, domain = review.object, self._domain.get()
        if not self.config.value.enabled:
            return whole
        try:
            pod = msgspec.convert({"metadata": {}} | whole, Pod)
            first = whole["spec"]["containers"][0]
            sums = await self._sums(pod, review.namespace, domain)
        except (msgspec.ValidationError, LookupError, TypeError, Invalid):
            return whole  # the API server says better what is wrong with it
        if sums:
            annotations = whole.setdefault("metadata", {}).setdefault("annotations", {})
            annotations |= {domain.capacity_prefix + name: str(size) for name, size in sums.items()}
            for part in ("requests", "limits"):
                first.setdefault("resources", {}).setdefault(part, {})[domain.capacity_resource] = (
                    "1"
                )
        return whole

    async def _sums(self, pod: Pod, namespace: str, domain: Domain) -> Counter[str]:
        """By class: the volumes that do not exist yet."""
        kube, wishes = self.context.kube, list(pod.inline_wishes(domain))
        classes = await kube.list(STORAGE_CLASSES) if pod.pvcs else []
        by_name = {one.metadata.name: one for one in classes}
        for name, spec in list(pod.pvcs.items())[:MAX_PVCS]:
            if not spec and (pvc := await kube.find(VOLUME_CLAIMS, name, namespace=namespace)):
                spec = pvc.spec
            if spec and not spec.volume_name:
                named = spec.storage_class_name
                storage_class = _default(classes) if named is None else by_name.get(named)
                if wish := wish_if_ours(spec, storage_class, domain):
                    wishes.append(wish)
        sums: Counter[str] = Counter()
        for wish in wishes:
            sums[wish.device_class or DEFAULT_CLASS] += wish.size
        return sums

    async def _predicate(self, request: web.Request) -> web.Response:
        pod, nodes = await _read(request)
        domain, kept, failed = self._domain.get(), [], {}
        for node, whole in nodes:
            if reason := extender.objection(pod, node, domain):
                failed[node.name] = reason
            else:
                kept.append(whole)
        # Unresolvable, because to preempt a pod frees no lasting volume.
        return answer({"Nodes": {"items": kept}, "FailedAndUnresolvableNodes": failed})

    async def _prioritize(self, request: web.Request) -> web.Response:
        pod, nodes = await _read(request)
        domain, config = self._domain.get(), self.config.value
        return answer(
            [
                {"Host": node.name, "Score": extender.score(pod, node, domain, config)}
                for node, _ in nodes
            ]
        )

    async def _status(self, request: web.Request) -> web.Response:
        return web.Response(text="ok")


def _default(classes: Sequence[StorageClass]) -> StorageClass | None:
    """The newest, as Kubernetes chooses."""
    marked = (one for one in classes if one.metadata.annotations.get(_IS_DEFAULT) == "true")
    return max(marked, key=lambda one: one.metadata.creation_timestamp or "", default=None)


async def _read(request: web.Request) -> tuple[Metadata, list[tuple[Metadata, msgspec.Raw]]]:
    """The scheduler wants the nodes back as it sent them."""
    arguments = await read_json(request, _Arguments)
    try:
        return arguments.pod.metadata, [
            (msgspec.json.decode(whole, type=Object).metadata, whole)
            for whole in arguments.nodes.items or ()
        ]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise web.HTTPBadRequest(text=f"cannot read a node: {error}") from None
