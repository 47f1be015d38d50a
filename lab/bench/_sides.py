"""The kinds of pod whose starts `lab.bench.pods` compares."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lab.bench import _peers
from lab.bench._stage import CHAIN
from lab.images import BUSYBOX
from lab.kube import Object
from lab.machines import machine
from lab.namespace import Namespace

NODE = "node2"
PARENT = "mul9"
"""The lab serves the definitions of the namespaces `multus-*`, on the parents `mul*`."""
_DRIVER = "cni.dra.networking.x-k8s.io"


@dataclass(frozen=True)
class Side:
    ns: Namespace
    create: Callable[[str], object]
    prefix: str = ""
    """How the addresses of its pool begin, if it has one."""
    leases: Callable[[], int] = lambda: 0
    setting: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    """What the node needs while these pods live."""

    def addresses(self) -> list[str]:
        """Of its pool, as the kernel has them in the node's pods."""
        listed = machine(NODE).attempt("ip", "-all", "netns", "exec", "ip", "-br", "-4", "address")
        return [word for word in listed.stdout.split() if word.startswith(self.prefix)]


def plain(ns: Namespace) -> Side:
    return Side(ns, lambda name: ns.pod(name, NODE))


def share(ns: Namespace) -> Side:
    parameters = {"apiVersion": "cni.networking.x-k8s.io/v1alpha1", "kind": "CNI", "config": CHAIN}
    exactly = {
        "deviceClassName": "cni.networking.x-k8s.io",
        "capacity": {"requests": {"bandwidth": "1M"}},
    }
    config = [{"opaque": {"driver": _DRIVER, "parameters": parameters}}]
    _template(ns, "share", exactly, config=config)
    return Side(ns, lambda name: ns.pod(name, NODE, templates=["share"]))


def pool(ns: Namespace) -> Side:
    prefix = "198.19.243."
    ranges = [{"subnet": f"{prefix}0/24"}]
    spec = {"config": {"type": "macvlan"}, "parent": PARENT, "pool": {"ranges": ranges}}
    network = {"apiVersion": "network.drayard.io/v1alpha1", "kind": "Network"}
    ns.apply(network | {"metadata": {"name": ns.name}, "spec": spec})
    selectors = [{"cel": {"expression": f'device.attributes["{_DRIVER}"].name == "{ns.name}"'}}]
    _template(ns, "pool", {"deviceClassName": "network.drayard.io", "selectors": selectors})
    return Side(
        ns, lambda name: ns.pod(name, NODE, templates=["pool"]), prefix, partial(_held, ns, prefix)
    )


def annotation(ns: Namespace) -> Side:
    prefix = "198.19.242."
    return Side(ns, _annotated(ns, prefix), prefix, partial(_held, ns, prefix))


def multus(ns: Namespace) -> Side:
    """The same manifests as `annotation`, in a namespace that Drayard does not serve."""
    prefix = "198.19.244."
    setting = partial(_peers.in_charge, machine(NODE))
    return Side(ns, _annotated(ns, prefix), prefix, partial(_peers.leases, ns), setting)


def _template(ns: Namespace, name: str, exactly: Object, **more: object) -> None:
    devices = {"requests": [{"name": "net", "exactly": exactly}], **more}
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    ns.apply(template | {"metadata": {"name": name}, "spec": {"spec": {"devices": devices}}})


def _annotated(ns: Namespace, prefix: str) -> Callable[[str], object]:
    ipam = {"type": "whereabouts", "range": f"{prefix}0/24"}
    config = {"cniVersion": "1.0.0", "type": "macvlan", "master": PARENT, "ipam": ipam}
    definition = {"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition"}
    ns.apply(definition | {"metadata": {"name": "net"}, "spec": {"config": json.dumps(config)}})
    spec = {
        "containers": [{"name": "main", "image": BUSYBOX}],
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
    }

    def create(name: str) -> None:
        metadata = {"name": name, "annotations": {"k8s.v1.cni.cncf.io/networks": "net"}}
        ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, node=NODE)

    return create


def _held(ns: Namespace, prefix: str) -> int:
    held = ns.kube.list("ipaddresses")
    return sum(found["metadata"]["name"].startswith(prefix) for found in held)
