"""Whether this node can run the agent. Each driver adds the checks of its own."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import grpc

from agent import config, listening
from agent.registry import DriverType
from dra.base import rpc
from dra.base.errors import Invalid
from dra.driver import Finding, Folders
from dra.host.machine import Host
from dra.kubelet import registration_pb2 as pb
from drayard.doctor.checks import together
from drayard.doctor.cluster import TOPOLVM_DOMAINS
from drayard.doctor.runtime import check_cdi
from lvm import DRIVER as STORAGE_DRIVER

_GET_INFO = pb.DESCRIPTOR.services_by_name["Registration"].methods_by_name["GetInfo"]


@dataclass(frozen=True)
class Subject:
    """The node, as an agent with the same flags would see it."""

    name: str
    host: Host
    drivers: Sequence[DriverType]
    folders: Folders
    config_file: Path | None
    listen: str
    is_described: bool = False
    """Whether a flag or a variable says that this machine is a node, as in an agent's pod."""


async def examine(node: Subject, runtime: str) -> list[Finding]:
    try:
        sections = config.load(node.config_file)
        read = Finding(
            "config", "ok", str(node.config_file or "no config file is given, and none is needed")
        )
    except Invalid as error:
        sections = config.load(None)
        cure = (
            "fix the file: a running agent keeps its last good config, but a new one will not start"
        )
        read = Finding("config", "failed", str(error), cure)
    checks = {
        "agent": _readiness(node.listen),
        "other plugins": other_plugins(node.folders, [driver.name for driver in node.drivers]),
        **{d.name: d.check(node.host, sections[d.name], node.folders) for d in node.drivers},
    }
    return [
        read,
        _privileges(node.folders),
        _kubelet(node.folders),
        check_cdi(node.host, runtime, node.folders.cdi),
        *await together(checks),
    ]


def _privileges(folders: Folders) -> Finding:
    if os.geteuid() != 0:
        detail = "not running as root, so the other checks see less than the agent would"
        return Finding("privileges", "failed", detail, "use sudo, or run doctor in the agent's pod")
    for folder in (folders.state, folders.cdi):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not os.access(nearest, os.W_OK):
            cure = "make it writable, or set host.stateDir and host.cdiDir"
            return Finding("privileges", "failed", f"cannot write in {nearest}", cure)
    return Finding("privileges", "ok", f"root, and can write {folders.state} and {folders.cdi}")


def _kubelet(folders: Folders) -> Finding:
    registry = folders.kubelet / "plugins_registry"
    if os.access(registry, os.F_OK):
        return Finding("kubelet", "ok", f"its folder is {folders.kubelet}")
    cure = "start the kubelet, or set host.kubeletDir (--kubelet-dir) to its --root-dir"
    return Finding("kubelet", "failed", f"{registry} is missing", cure)


async def _readiness(listen: str) -> list[Finding]:
    """The kubelet's probe drops the body of /readyz, which holds the reasons."""
    host, port = listening.parse_address(listen)
    url = f"http://[{host}]" if host and ":" in host else f"http://{host or '127.0.0.1'}"
    try:
        async with aiohttp.request("GET", f"{url}:{port}/readyz") as response:
            reasons = (await response.text(errors="replace")).splitlines()
    except aiohttp.ClientError:
        cure = "if one should run here, see whether agent.nodeSelector matches this node"
        return [Finding("agent", "warning", f"no agent answers on port {port}", cure)]
    if response.ok:
        return [Finding("agent", "ok", "running and ready")]
    if response.status != 503:
        cure = "set agent.port (--listen) to a free port"
        return [Finding("agent", "failed", f"another program has port {port}", cure)]
    cure = "see the agent's log, and docs/guides/troubleshooting.md"
    return [Finding("agent", "failed", f"not ready: {reason}", cure) for reason in reasons]


async def other_plugins(folders: Folders, drivers: Sequence[str]) -> list[Finding]:
    """Ask the kubelet's other plugins for their names, as it does. A dead socket is ignored."""

    async def name_of(socket: Path) -> str:
        try:
            return str((await rpc.call(socket, _GET_INFO, pb.InfoRequest(), timeout=10)).name)
        except grpc.aio.AioRpcError:
            return ""

    sockets = [
        path
        for path in sorted((folders.kubelet / "plugins_registry").rglob("*"))
        if path.is_socket() and not path.name.endswith("-drayard.sock")
    ]
    findings = []
    for socket, name in zip(sockets, await asyncio.gather(*map(name_of, sockets)), strict=True):
        if name in drivers:
            cure = "remove it from this node, or turn off Drayard's driver of that name"
            detail = f"another driver has registered as {name}, at {socket}"
            findings.append(Finding("other plugins", "failed", detail, cure))
        elif name in TOPOLVM_DOMAINS and STORAGE_DRIVER in drivers:
            cure = "move over in the order of docs/guides/topolvm.md, or set drivers.storage=false"
            detail = f"TopoLVM runs on this node ({socket}), so Drayard serves no PVC here"
            findings.append(Finding("other plugins", "warning", detail, cure))
    return findings or [
        Finding("other plugins", "ok", "no other plugin has a name that Drayard uses")
    ]
