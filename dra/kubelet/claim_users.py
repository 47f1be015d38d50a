"""Which pods use which claims on this node, as the kubelet has it now."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import grpc

from dra.base import rpc
from dra.kubelet import pod_resources_pb2 as pb

Users = Mapping[tuple[str, str], set[str]]
"""Pods' names, by a claim's namespace and name."""

_LIST = pb.DESCRIPTOR.services_by_name["PodResourcesLister"].methods_by_name["List"]
_PATIENCE_SECONDS = 2


async def ask(kubelet_dir: Path) -> Users:
    """Empty if the kubelet does not answer."""
    socket = kubelet_dir / "pod-resources" / "kubelet.sock"
    try:
        answer = await rpc.call(socket, _LIST, pb.PodResourcesRequest(), timeout=_PATIENCE_SECONDS)
    except grpc.aio.AioRpcError:
        return {}
    users = defaultdict(set)
    for pod in answer.pod_resources:
        for container in pod.containers:
            for claim in container.dynamic_resources:
                users[pod.namespace, claim.claim_name].add(pod.name)
    return users
