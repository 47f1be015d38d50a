"""The pod that fills one copy: its manifest, and what its status says. No I/O."""

from copy import deepcopy
from typing import Any

from dra.kube.objects import PODS, Object, OwnerReference, Struct
from lvm.api.dataset import DATASETS, FILL_PATH, LABEL, Dataset
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import FILL_ATTRIBUTE, Domain

_VOLUME = "drayard-dataset"


class _Reason(Struct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.reason, " ".join(self.message.split()))))


class _Condition(_Reason, frozen=True):
    type: str = ""
    status: str = ""


class _State(Struct, frozen=True):
    waiting: _Reason | None = None
    terminated: _Reason | None = None


class _Container(Struct, frozen=True):
    name: str = ""
    state: _State = _State()


class _Status(_Reason, frozen=True):
    phase: str = "Pending"
    conditions: tuple[_Condition, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class FillPod(Object, frozen=True):
    status: _Status = _Status()

    @property
    def dataset_key(self) -> str:
        """Empty for a pod that only has the label."""
        owner = self.metadata.controller
        is_ours = owner and (owner.api_version, owner.kind) == (DATASETS.api_version, DATASETS.kind)
        return f"{self.metadata.namespace}/{owner.name}" if owner and is_ours else ""

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def failure(self) -> str:
        """Ask this first: a program that is told to stop may exit with 0 halfway."""
        if disruption := self._condition("DisruptionTarget", "True"):
            return f"was stopped ({disruption})"
        if self.metadata.deletion_timestamp:
            return "was deleted"
        if self.status.phase != "Failed":
            return ""
        if self.status.reason:
            return f"failed ({self.status})"
        for container in (*self.status.container_statuses, *self.status.init_container_statuses):
            if (end := container.state.terminated) and end.exit_code:
                return f"failed: container {container.name} exited with {end.exit_code} ({end})"
        return "failed"

    @property
    def why_unscheduled(self) -> str:
        return str(self._condition("PodScheduled", "False") or "")

    @property
    def progress(self) -> str:
        for container in (*self.status.init_container_statuses, *self.status.container_statuses):
            if (waiting := container.state.waiting) and waiting.message:
                return f"cannot start container {container.name} ({waiting})"
        return "is running" if self.status.phase == "Running" else "is starting"

    def _condition(self, type: str, status: str) -> _Condition | None:
        conditions = self.status.conditions
        return next((c for c in conditions if (c.type, c.status) == (type, status)), None)


FILL_PODS = PODS.read_as(FillPod)


def name(dataset: Dataset, copy: LogicalVolume) -> str:
    return f"{dataset.metadata.name[:48].rstrip('.-')}-fill-{copy.metadata.name[-8:]}"


def manifest(dataset: Dataset, copy: LogicalVolume, domain: Domain) -> dict[str, Any]:
    """The author's spec, with the copy as an inline volume, which Pod Security allows."""
    about, spec = dataset.metadata, deepcopy(dataset.spec.fill)
    spec["restartPolicy"] = "Never"
    source = {"driver": domain.name, "volumeAttributes": {FILL_ATTRIBUTE: copy.metadata.name}}
    spec.setdefault("volumes", []).append({"name": _VOLUME, "csi": source})
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        container.setdefault("volumeMounts", []).append({"name": _VOLUME, "mountPath": FILL_PATH})
    _pin(spec, copy.spec.node_name)
    owner = OwnerReference(DATASETS.api_version, DATASETS.kind, about.name, about.uid, True)
    metadata = {
        "name": name(dataset, copy),
        "namespace": about.namespace,
        "labels": {LABEL: about.name},
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": spec}


def _pin(spec: dict[str, Any], node: str) -> None:
    """By affinity, so that the scheduler still weighs its resources, taints and claims."""
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    required["nodeSelectorTerms"] = [
        term | {"matchFields": [*term.get("matchFields", ()), here]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
