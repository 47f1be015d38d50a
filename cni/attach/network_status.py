"""The pod's annotation `network-status`, in the form that Multus writes and KubeVirt reads.

A Multus that still runs has written it by the time that the agent hears of the sandbox, and does
not write it again. Its entries are kept, but not those that describe an earlier sandbox.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from cni.attach import pci_devices, routes
from cni.chain import Json
from cni.discovery import scan
from cni.invoke import result as results
from cni.journal import Interface
from dra.base.errors import Problem
from dra.host import netlink, threads
from dra.host.machine import Host
from dra.kube.client import Kube
from dra.kube.errors import Forbidden
from dra.kube.objects import PODS
from dra.nri.sandbox import Sandbox

log = logging.getLogger(__name__)

ANNOTATION = "k8s.v1.cni.cncf.io/network-status"
_OWN_INTERFACE = "eth0"
_RESULT_CACHE = "/var/lib/cni/results"


class Status(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One entry of the annotation."""

    name: str
    interface: str = ""
    ips: tuple[str, ...] = ()
    mac: str = ""
    mtu: int = 0
    default: bool = False
    dns: Json | None = None
    device_info: Json | None = msgspec.field(default=None, name="device-info")
    gateway: tuple[str, ...] = ()


async def write(host: Host, kube: Kube, sandbox: Sandbox, interfaces: Sequence[Interface]) -> None:
    """`interfaces` are all of the pod's that are to be listed, of whichever claim."""
    links = await threads.call(_links, netns=host.path(sandbox.netns))
    ordered = sorted(interfaces, key=lambda interface: interface.attachment.selection.position)
    ours = [_status(host, sandbox, interface) for interface in ordered]
    for status in ours:
        links.pop(status.interface, None)
    pod = await kube.get(PODS, sandbox.name, namespace=sandbox.namespace)
    if pod.metadata.uid != sandbox.pod_uid:
        raise Problem(f"the pod {sandbox} has been replaced, and its sandbox is about to end")
    kept = [
        (status, raw)
        for status, raw in _entries(pod.metadata.annotations.get(ANNOTATION, ""))
        if _describes(status, links)
    ]
    entries = [*(raw for _, raw in kept), *map(msgspec.to_builtins, ours)]
    if _OWN_INTERFACE in links and not any(status.default for status, _ in kept):
        name = _default_network(host, sandbox)
        default = msgspec.structs.replace(links[_OWN_INTERFACE], name=name, default=True)
        entries.insert(0, msgspec.to_builtins(default))
    text = f"[{','.join(json.dumps(entry, indent=4) for entry in entries)}]"
    patch = {"metadata": {"uid": sandbox.pod_uid, "annotations": {ANNOTATION: text}}}
    try:
        # As Multus does it. The status passes no webhook that changes pods, and has no spec.
        await kube.patch(
            PODS, sandbox.name, patch, namespace=sandbox.namespace, subresource="status"
        )
    except Forbidden as error:
        cause = (
            f"cannot write the network-status of the pod {sandbox}: {error}; "
            "the chart gives that right once the controller's config has multus.namespaces"
        )
        if any(interface.attachment.selection.name for interface in interfaces):
            raise Problem(cause) from error
        log.warning("%s; until then, Whereabouts' reconciler frees the pod's addresses", cause)


async def missing(kube: Kube, sandbox: Sandbox, interfaces: Sequence[Interface]) -> list[str]:
    """The names of those that the annotation does not list with their addresses."""
    pod = await kube.find(PODS, sandbox.name, namespace=sandbox.namespace)
    if not pod or pod.metadata.uid != sandbox.pod_uid:
        return []
    entries = _entries(pod.metadata.annotations.get(ANNOTATION, ""))
    listed = {(status.interface, status.ips) for status, _ in entries}
    return [
        interface.attachment.if_name
        for interface in interfaces
        if (interface.attachment.if_name, tuple(interface.addresses)) not in listed
    ]


def _status(host: Host, sandbox: Sandbox, interface: Interface) -> Status:
    attachment, result = interface.attachment, results.parse(interface.result)
    name, port = attachment.if_name, attachment.ports[0] if len(attachment.ports) == 1 else None
    network = f"{sandbox.namespace}/{attachment.network or attachment.chain.name}"
    return Status(
        name=attachment.selection.name or network,
        interface=name,
        ips=tuple(interface.addresses),
        mac=result.mac(name),
        mtu=result.mtu(name),
        dns=result.dns or {},
        device_info=pci_devices.described(host, port) if port and attachment.moves else None,
        gateway=tuple(routes.default_gateways(interface)),
    )


def _entries(text: str) -> Iterator[tuple[Status, Any]]:
    """Each as it is read and as it was written. The pod's owner may have put anything there."""
    try:
        entries = msgspec.json.decode(text, type=list[Any])
        yield from zip(msgspec.convert(entries, list[Status]), entries, strict=True)
    except (msgspec.DecodeError, RecursionError):
        return


def _describes(status: Status, links: Mapping[str, Status]) -> bool:
    # Some plugins' results name no interface, and then neither does Multus.
    if not (link := links.get(status.interface or (_OWN_INTERFACE if status.default else ""))):
        return False
    return set(status.ips) <= set(link.ips) and status.mac.lower() in (link.mac, "")


def _links() -> dict[str, Status]:
    """What this thread's namespace has, by name. It blocks."""
    addresses, gateways = defaultdict[int, list[str]](list), defaultdict[int, list[str]](list)
    for message in netlink.dump(netlink.GET_ADDRESS, scan.is_global_address):
        address = message.decode()
        addresses[address["index"]].append(
            address.get_attr("IFA_LOCAL") or address.get_attr("IFA_ADDRESS")
        )
    for route in routes.defaults():
        gateways[route.link] += filter(None, [route.gateway])
    links = map(scan.parse_link, netlink.dump(netlink.GET_LINK))
    return {
        link.name: Status(
            name="",
            interface=link.name,
            ips=tuple(addresses[link.index]),
            mac=link.mac,
            dns={},
            gateway=tuple(gateways[link.index]),
        )
        for link in links
    }


def _default_network(host: Host, sandbox: Sandbox) -> str:
    """Its name in the cluster's CNI config, after which the runtime names its cached result."""
    suffix = f"-{sandbox.id}-{_OWN_INTERFACE}"
    cached = (name for name in host.list(_RESULT_CACHE) if name.endswith(suffix))
    return next(cached, "default").removesuffix(suffix)
