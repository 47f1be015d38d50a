"""Calling this node's agent as its kubelet does."""

import time
from collections.abc import Sequence
from pathlib import Path

import grpc

from dra.device import digest
from dra.kubelet import plugin_pb2
from lab.bench._stage import GATED
from lab.kube import Object
from lab.namespace import Namespace

_REGISTRY = Path("/var/lib/kubelet/plugins_registry")
_SERVICE = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"


def channel(driver: str) -> grpc.Channel:
    """The socket has another name if the kubelet was slow to register the first one."""
    renewed = _REGISTRY.glob(f"{digest(driver)}-*-drayard.sock")
    return grpc.insecure_channel(f"unix:{next(renewed, _REGISTRY / f'{driver}-drayard.sock')}")


def allocate(ns: Namespace, claim: Object, allocation: Object) -> dict[str, str]:
    """Reserve it for a pod that never starts. Gives the claim as the kubelet names it."""
    name = claim["metadata"]["name"]
    holder = {"resource": "pods", "name": name, "uid": ns.pod(name, **GATED)["metadata"]["uid"]}
    status = {"allocation": allocation, "reservedFor": [holder]}
    ns.patch("resourceclaim", name, {"status": status}, subresource="status")
    return {"namespace": ns.name, "name": name, "uid": claim["metadata"]["uid"]}


def prepare(channels: Sequence[grpc.Channel], claim: dict[str, str]) -> float:
    """The seconds that the drivers take, called in turn. The claim is then unprepared."""
    request = plugin_pb2.Claims(claims=[claim]).SerializeToString()
    started = time.perf_counter()
    answers = [each.unary_unary(f"{_SERVICE}/NodePrepareResources")(request) for each in channels]
    seconds = time.perf_counter() - started
    for each, answer in zip(channels, answers, strict=True):
        each.unary_unary(f"{_SERVICE}/NodeUnprepareResources")(request)
        prepared = plugin_pb2.PrepareResponse.FromString(answer).claims[claim["uid"]]
        assert prepared.devices, prepared.error
    return seconds
