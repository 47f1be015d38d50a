"""Deployments and StatefulSets, and the two changes that are ever made to them."""

import contextlib
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec import field

from dra.kube.client import Kube
from dra.kube.errors import Conflict
from dra.kube.objects import Metadata, Object, Requirement, Resource, Struct

MODEL_ID = "drayard.io/model-id"
ALIASES = "drayard.io/model-aliases"
ASLEEP = "drayard.io/asleep"
HOLD = "drayard.io/hold"
MAX_MODEL_ID = 512
MAX_ALIASES_TEXT = 16384

_OUR_MANAGER = "drayard"

Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Record(Struct, frozen=True):
    """The value of the annotation ASLEEP, which is all the state that outlives the controller.

    A held workload gets it while it still has its pods, as notice of the scale-down. Whoever
    takes it off again has called that off.
    """

    version: Literal[1]
    replicas: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    gpus: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    since: Time
    idle_since: Time


class _SpecFields(Struct, frozen=True):
    replicas: Struct | None = field(default=None, name="f:replicas")


class _Fields(Struct, frozen=True):
    spec: _SpecFields = field(default=_SpecFields(), name="f:spec")


class _Managed(Struct, frozen=True):
    manager: str = ""
    fields_v1: _Fields = _Fields()


class _Metadata(Metadata, frozen=True):
    managed_fields: tuple[_Managed, ...] = ()


class LabelSelector(Struct, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def __str__(self) -> str:
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}"}
        return ",".join(
            [f"{key}={value}" for key, value in self.match_labels.items()]
            + [
                forms.get(rule.operator, "!{}").format(rule.key, ",".join(rule.values))
                for rule in self.match_expressions
            ]
        )


class _ClaimRetention(Struct, frozen=True):
    when_scaled: str = "Retain"


class _Labelled(Struct, frozen=True):
    labels: dict[str, str] = {}


class _Lifecycle(Struct, frozen=True):
    pre_stop: Struct | None = None


class _Container(Struct, frozen=True):
    lifecycle: _Lifecycle = _Lifecycle()


class _PodSpec(Struct, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Template(Struct, frozen=True):
    metadata: _Labelled = _Labelled()
    spec: _PodSpec = _PodSpec()


class _Spec(Struct, frozen=True):
    replicas: int = 1
    template: _Template = _Template()
    selector: LabelSelector = LabelSelector()
    persistent_volume_claim_retention_policy: _ClaimRetention = _ClaimRetention()


class _Status(Struct, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0


@dataclass(frozen=True, order=True)
class Model:
    """The workloads of one namespace with one model id are its variants, and sleep together."""

    namespace: str
    id: str


class Workload(Object, frozen=True):
    kind: ClassVar[str]
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.metadata.name}"

    @property
    def resource(self) -> "Resource[Workload]":
        return KINDS[self.kind]

    @property
    def target(self) -> tuple[str, str]:
        """How an autoscaler's `scaleTargetRef` would name it."""
        return self.kind, self.metadata.key

    @property
    def model(self) -> Model | None:
        name = self.metadata.annotations.get(MODEL_ID, "").strip()
        return Model(self.metadata.namespace, name) if 0 < len(name) <= MAX_MODEL_ID else None

    @property
    def aliases(self) -> tuple[str, ...]:
        """The other names that requests give its model, such as those of LoRA adapters."""
        text = "" if self.aliases_error else self.metadata.annotations.get(ALIASES, "")
        return tuple(sorted({name.strip() for name in re.split("[,\n]", text)} - {""}))

    @property
    def aliases_error(self) -> str:
        text = self.metadata.annotations.get(ALIASES, "")
        if len(text) > MAX_ALIASES_TEXT:
            cure = f"keep it to {MAX_ALIASES_TEXT} characters"
        elif text.lstrip().startswith(("[", "{", "- ", '"', "'")):
            cure = "write bare names, with commas or line breaks between them"
        else:
            return ""
        return f"the annotation {ALIASES} of {self} cannot be read; {cure}"

    @property
    def held_services(self) -> tuple[str, ...]:
        """The names of the Services whose requests are held while it sleeps."""
        return tuple(sorted(set(self.metadata.annotations.get(HOLD, "").replace(",", " ").split())))

    @property
    def held_keys(self) -> list[str]:
        return [f"{self.metadata.namespace}/{name}" for name in self.held_services]

    @property
    def has_pre_stop(self) -> bool:
        """In each container, since the one that has it may be a sidecar of the server."""
        containers = self.spec.template.spec.containers
        return all(container.lifecycle.pre_stop is not None for container in containers)

    @property
    def ready(self) -> bool:
        return self.spec.replicas == self.status.replicas == self.status.ready_replicas

    @property
    def loses_volumes(self) -> bool:
        return self.spec.persistent_volume_claim_retention_policy.when_scaled == "Delete"

    @property
    def record(self) -> Record | None:
        try:
            return msgspec.json.decode(self.metadata.annotations.get(ASLEEP, ""), type=Record)
        except (msgspec.DecodeError, RecursionError):
            return None

    @property
    def asleep(self) -> Record | None:
        """The record, if the zero is ours.

        A record outlives its truth where somebody scales up and down again while no controller
        runs, or rolls back to a ReplicaSet that has a copy. The API server knows who wrote last.
        """
        managed = self.metadata.managed_fields
        writers = {entry.manager for entry in managed if entry.fields_v1.spec.replicas is not None}
        ours = writers == {_OUR_MANAGER} or not managed
        return self.record if self.spec.replicas == 0 and ours else None


class Deployment(Workload, frozen=True):
    kind = "Deployment"


class StatefulSet(Workload, frozen=True):
    kind = "StatefulSet"


KINDS: dict[str, Resource[Workload]] = {
    model.kind: Resource("apps/v1", model.kind, f"{model.kind.lower()}s", model)
    for model in (Deployment, StatefulSet)
}


async def list_workloads(kube: Kube, namespace: str) -> list[Workload]:
    return [
        workload
        for kind in KINDS.values()
        for workload in await kube.list(kind, namespace=namespace)
    ]


async def scale(
    kube: Kube, workload: Workload, replicas: int, record: Record | None, *, dry_run: bool = False
) -> Workload:
    """Set the size and the record in one write. Raises Conflict if `workload` is out of date."""
    text = msgspec.json.encode(record).decode() if record else None
    return await _write(kube, workload, replicas, text, dry_run=dry_run)


async def restart_period(kube: Kube, workload: Workload) -> None:
    """Of a running workload. The controller does that whenever it sees the annotation go."""
    blank = await _write(kube, workload, workload.spec.replicas, "")
    with contextlib.suppress(Conflict):  # the controller takes off what it cannot read
        await _write(kube, blank, blank.spec.replicas, None)


async def _write(
    kube: Kube, workload: Workload, replicas: int, record: str | None, *, dry_run: bool = False
) -> Workload:
    metadata = workload.metadata
    patch = {
        "metadata": {
            "resourceVersion": metadata.resource_version,
            "annotations": {ASLEEP: record},
        },
        "spec": {"replicas": replicas},
    }
    return await kube.patch(
        workload.resource, metadata.name, patch, namespace=metadata.namespace, dry_run=dry_run
    )
