"""The CDI spec that lets a claim's containers be created. It exists only while it is attached.

While the agent is away or too slow, nobody removes it, so the spec also closes by itself, in two
ways. Its anchor fails the container's creation, which the kubelet always tries again. Its hook
catches what the anchor cannot see, but fails the container's start, which counts as a run.
"""

import ctypes
import logging
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cni.attach import job_files
from cni.journal import Entry, Interface
from cni.plan import Attachment
from dra.cdi import DeviceNode, Edits, Hook, Mount, Specs
from dra.host.machine import Host
from dra.nri.sandbox import Sandbox

log = logging.getLogger(__name__)

HOOK_PROGRAM = "test"
_ENV_PREFIX = "DRAYARD_SANDBOX_"
_libc = ctypes.CDLL(None)


async def edits(
    host: Host, specs: Specs, entry: Entry, of_pod: Sequence[Attachment]
) -> dict[str, Edits]:
    """By request. `of_pod` are the attachments of all the pod's claims."""
    env = f"{_ENV_PREFIX}{entry.uid.replace('-', '_')}={entry.sandbox.id}"
    anchor, hooks = await _anchor(host, entry.sandbox), _hooks(host, specs, entry)
    files = job_files.mounts(specs, entry)
    return {
        request: Edits(
            (env, *own.env), (*anchor, *own.device_nodes), (*files, *own.mounts), hooks=hooks
        )
        for request, own in device_edits(host, specs, entry.interfaces, of_pod).items()
    }


def device_edits(
    host: Host, specs: Specs, interfaces: Iterable[Interface], of_pod: Sequence[Attachment]
) -> dict[str, Edits]:
    """By request, what a container needs to find and to open the devices behind the interfaces."""
    env: dict[str, dict[str, None]] = {}
    nodes: dict[str, dict[str, DeviceNode]] = {}
    mounts: defaultdict[str, list[Mount]] = defaultdict(list)
    for interface in interfaces:
        attachment = interface.attachment
        device = _of_device(host, specs, interface)
        for allocation in attachment.allocations:
            request, is_function = allocation.main_request, allocation.type == "sriov"
            is_function |= attachment.vfio and allocation.type == "nic"
            variables, own = env.setdefault(request, {}), nodes.setdefault(request, {})
            if attachment.selection.resource_name and is_function:
                from cni.attach import pci_devices

                variables |= dict.fromkeys(pci_devices.variables(host, attachment, of_pod))
            # As under the device plugin, only the container that asks for the resource gets it.
            if is_function or not attachment.selection.resource_name:
                own |= {node.path: node for node in device.device_nodes}
                mounts[request] += device.mounts
    return {
        request: Edits(tuple(env[request]), tuple(nodes[request].values()), tuple(mounts[request]))
        for request in env
    }


def _of_device(host: Host, specs: Specs, interface: Interface) -> Edits:
    if interface.attachment.vfio:
        from cni.attach import vfio

        return vfio.edits(host, specs.folder, interface.attachment)
    present = filter(host.exists, interface.device_nodes)
    return Edits(device_nodes=tuple(map(DeviceNode, present)))


async def waive_names(host: Host, specs: Specs, uid: str) -> None:
    """Let the hook pass a pod that has renamed a link, or put it in a namespace of its own."""
    if not (waiver := _waiver(specs, uid)).exists():
        await host.write("gate-waiver", waiver, b"", durable=False)


async def require_names(host: Host, specs: Specs, uid: str) -> None:
    if (waiver := _waiver(specs, uid)).exists():
        await host.remove("gate-waiver", waiver, durable=False)


def opened_for_others(env: Iterable[str], sandbox: Sandbox) -> list[str]:
    """The UIDs of claims that a container names, but whose interfaces are in another sandbox."""
    pairs = (
        variable.removeprefix(_ENV_PREFIX).partition("=")
        for variable in env
        if variable.startswith(_ENV_PREFIX)
    )
    return [uid.replace("_", "-") for uid, _, owner in pairs if owner != sandbox.id]


async def _anchor(host: Host, sandbox: Sandbox) -> tuple[DeviceNode, ...]:
    """A device that can be found only while the sandbox's process lives.

    The runtime remembers every device that it has found, except one whose major number is 0. The
    real /dev/null then takes its place, so that no container sees it.
    """
    process = f"/proc/{sandbox.pid}"
    node = host.path(f"{process}/root/dev/null.{sandbox.id[:16]}")

    def make() -> None:
        # In a user namespace, only the owner of the sandbox's /dev can make a file there.
        owner = node.parent.stat()
        _libc.setfsgid(owner.st_gid)
        _libc.setfsuid(owner.st_uid)
        os.mknod(node, stat.S_IFCHR, os.makedev(0, 0))

    try:
        if not sandbox.pid or not host.path(f"{process}/ns/net").samefile(host.path(sandbox.netns)):
            return ()
        if not os.path.lexists(node):
            # With a namespace it gets a thread of its own, which ends with the identity it took.
            await host.change("gate-anchor", make, netns=sandbox.netns)
    except OSError as error:
        log.warning(
            "pod %s: cannot tie its CDI spec to its sandbox, so while the agent is away only a "
            "hook keeps its containers from starting with no interface: %s",
            sandbox,
            error,
        )
        return ()
    # A pod that shares its sandbox's processes could put another device there, so allow no access.
    return DeviceNode("/dev/null", str(node), permissions="m"), DeviceNode("/dev/null")


def _hooks(host: Host, specs: Specs, entry: Entry) -> tuple[Hook, ...]:
    """The container must be in the attached namespace, and find its interfaces there."""
    if not (program := host.which(HOOK_PROGRAM)):
        return ()
    args = [HOOK_PROGRAM, "/proc/self/ns/net", "-ef", entry.sandbox.netns]
    for interface in entry.interfaces:
        if (name := interface.attachment.if_name) in interface.indexes:
            link, waiver = f"/proc/sys/net/ipv4/conf/{name}", str(_waiver(specs, entry.uid))
            args += ["-a", "(", "-e", link, "-o", "-e", waiver, ")"]
    return (Hook("createContainer", program, tuple(args)),)


def _waiver(specs: Specs, uid: str) -> Path:
    return specs.path(uid).with_suffix(".renamed")
