"""Whether doctor runs on a node of the cluster, or on somebody's workstation."""

import os
from typing import NamedTuple

from msgspec import field

from dra.kube.client import Kube
from dra.kube.errors import ApiError, NotFound
from dra.kube.objects import NODES, Object, Struct
from drayard.doctor.node import Subject

_BOOT_ID = "/proc/sys/kernel/random/boot_id"


class _NodeInfo(Struct, frozen=True):
    container_runtime_version: str = ""
    boot_id: str = field(default="", name="bootID")


class _NodeStatus(Struct, frozen=True):
    node_info: _NodeInfo = _NodeInfo()


class _Node(Object, frozen=True):
    status: _NodeStatus = _NodeStatus()


class Place(NamedTuple):
    elsewhere: str = ""
    """Why this machine is not taken for a node; empty if it is."""
    runtime: str = ""


async def find(kube: Kube | None, here: Subject) -> Place:
    """A host name proves nothing, and nor does the kubelet of a local test cluster."""
    has_kubelet = os.access(here.folders.kubelet, os.F_OK)
    by_its_looks = Place("" if has_kubelet or here.is_described else "this machine has no kubelet")
    try:
        if not kube:
            return by_its_looks
        info = (await kube.get(NODES.read_as(_Node), here.name)).status.node_info
    except NotFound:
        is_meant = has_kubelet and here.is_described
        return Place("" if is_meant else f"{here.name} is not a node of this cluster")
    except ApiError:
        return by_its_looks
    # A Node keeps its last boot's id while its kubelet fails to start, which is when to look.
    if info.boot_id != here.host.read(_BOOT_ID) and not (has_kubelet and _was_here(here)):
        return Place(f"this machine is not the cluster's node {here.name}")
    return Place("", info.container_runtime_version)


def _was_here(here: Subject) -> bool:
    return here.is_described or os.access(here.folders.state, os.F_OK)
