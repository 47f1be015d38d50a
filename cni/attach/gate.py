"""The CDI spec that lets a claim's containers be created. It exists only while they are wired."""

from collections.abc import Iterable

from cni.attach.journal import Entry
from cni.nri.sandbox import Sandbox
from dra.cdi import DeviceNode, Edits
from dra.host.machine import Host

_MARK = "DRAYARD_SANDBOX_"


def edits(host: Host, entry: Entry) -> dict[str, Edits]:
    """By request."""
    env = (f"{_MARK}{entry.uid.replace('-', '_')}={entry.sandbox.id}",)
    anchor = _anchor(host, entry.sandbox)
    nodes: dict[str, dict[str, DeviceNode]] = {}
    for wire in entry.wires:
        present = {path: DeviceNode(path) for path in wire.device_nodes if host.exists(path)}
        for allocation in wire.attachment.allocations:
            nodes.setdefault(allocation.main_request, {}).update(present)
    return {request: Edits(env, (*anchor, *own.values())) for request, own in nodes.items()}


def opened_for_others(env: Iterable[str], sandbox: Sandbox) -> list[str]:
    """The UIDs of claims that a container names, but whose interfaces are in another sandbox."""
    marks = (one.removeprefix(_MARK).partition("=") for one in env if one.startswith(_MARK))
    return [uid.replace("_", "-") for uid, _, owner in marks if owner != sandbox.id]


def _anchor(host: Host, sandbox: Sandbox) -> tuple[DeviceNode, ...]:
    """A device that can be found only while the sandbox's process lives.

    If the sandbox is replaced while the agent is away, nobody removes the spec. The runtime then
    fails to look this device up, and so the gate closes by itself.
    """
    process = f"/proc/{sandbox.pid}"
    try:
        is_sandbox = host.path(f"{process}/ns/net").samefile(host.path(sandbox.netns))
        null = host.path(f"{process}/root/dev/null")
        return (DeviceNode("/dev/null", str(null)),) if is_sandbox and null.is_char_device() else ()
    except OSError:
        return ()
