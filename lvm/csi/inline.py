"""Inline volumes, which a pod describes itself and which end with it."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

from dra.base.errors import Invalid
from dra.base.schema import unknown_key
from dra.ledger import checked_uid
from lvm.api import sizes
from lvm.api.names import Domain
from lvm.api.tags import VolumeTags
from lvm.backend.volumes import CreateRequest

_FROM_KUBELET = "csi.storage.k8s.io/"


def is_inline(attributes: Mapping[str, str]) -> bool:
    return attributes.get(f"{_FROM_KUBELET}ephemeral") == "true"


def pod_uid(attributes: Mapping[str, str]) -> str:
    return checked_uid(attributes.get(f"{_FROM_KUBELET}pod.uid", ""))


def size(attributes: Mapping[str, str], fs_type: str, domain: Domain) -> int:
    """The bytes that such a volume takes. A pod's author wrote the attributes."""
    known = (domain.size_key, domain.class_key)
    for key in attributes:
        if key not in known and not key.startswith(_FROM_KUBELET):
            raise Invalid(f"volumeAttributes: {unknown_key(key, known)}")
    text = attributes.get(domain.size_key, "1")
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(?:GiB?)?", text.strip())
    if not match or not Fraction(match[1]):
        raise Invalid(
            f'{domain.size_key} is {text[:64]!r}; write a number of GiB, such as "2" or "0.5"'
        )
    return max(math.ceil(Fraction(match[1]) * sizes.GIB), sizes.MINIMUM[sizes.filesystem(fs_type)])


def create_request(
    volume_id: str, attributes: Mapping[str, str], fs_type: str, domain: Domain
) -> CreateRequest:
    return CreateRequest(
        name=volume_id,
        own_tags=VolumeTags("inline", pod_uid(attributes), sizes.filesystem(fs_type)),
        device_class=attributes.get(domain.class_key, ""),
        size=size(attributes, fs_type, domain),
    )


def pod_is_gone(kubelet_dir: Path, uid: str) -> bool:
    """The kubelet keeps a pod's folder, across reboots, until its volumes are released."""
    pods = kubelet_dir / "pods"
    return pods.is_dir() and not (pods / uid).exists()
