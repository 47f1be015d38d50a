"""A trial's Job and its claim. Both end by themselves, should the command be killed."""

import inspect
import math
from typing import Any, NamedTuple

import msgspec

from dra.kube.objects import Metadata
from drayard.doctor.smoke import probe
from drayard.doctor.smoke.choice import REQUESTS, Choice
from drayard.doctor.smoke.kinds import USER

CONTAINER = "smoke"
LABELS = {"app.kubernetes.io/name": "drayard-smoke"}
_SPARE_SECONDS = 30
"""The deadline deletes the pod, which `why` has to see first."""
_KEPT_SECONDS = 30


class Image(NamedTuple):
    name: str
    pull_secrets: tuple[str, ...] = ()


def job(about: Metadata, choice: Choice, image: Image, timeout: float) -> dict[str, Any]:
    """Its pod meets the Pod Security Standard `restricted`."""
    container = {
        "name": CONTAINER,
        "image": image.name,
        "imagePullPolicy": "IfNotPresent",
        "command": ["python3", "-c", inspect.getsource(probe)],
        "args": choice.recipe.check,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {
            "claims": [{"name": "device"}],
            "requests": REQUESTS,
            "limits": {"cpu": "1", "memory": "512Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    on_node = {"key": "metadata.name", "operator": "In", "values": [choice.device.node]}
    required = {"nodeSelectorTerms": [{"matchFields": [on_node]}]}
    pod = {
        "containers": [container],
        "resourceClaims": [{"name": "device", "resourceClaimName": about.name}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": choice.tolerations,
        "imagePullSecrets": [{"name": name} for name in image.pull_secrets],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "dnsPolicy": "Default",
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": math.ceil(timeout) + _SPARE_SECONDS,
        "ttlSecondsAfterFinished": _KEPT_SECONDS,
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }
    return {"metadata": _metadata(about), "spec": spec}


def claim(job: Metadata, choice: Choice) -> dict[str, Any]:
    """Unless its parameters' keys are sorted, the API server refuses the agent's status for it."""
    spec = msgspec.to_builtins(choice.recipe.claim, order="sorted")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": job.uid}
    return {"metadata": _metadata(job) | {"ownerReferences": [owner]}, "spec": spec}


def _metadata(about: Metadata) -> dict[str, Any]:
    return {"name": about.name, "namespace": about.namespace, "labels": LABELS}
