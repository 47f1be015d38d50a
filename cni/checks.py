"""What `drayard doctor` asks about networks: does the node have what this driver needs?"""

import asyncio
from collections.abc import AsyncIterator, Iterator

from cni.attach.gate import HOOK_PROGRAM
from cni.chain import BUILT_IN
from cni.config import Config
from cni.discovery import rdma, readiness, scan
from cni.invoke.plugins import Plugins
from dra.driver import Finding
from dra.host.machine import Host
from dra.nri.plugin import CURE

_RDMA_MODULES = ("ib_uverbs", "rdma_ucm", "ib_umad")


async def prerequisites(host: Host, config: Config) -> AsyncIterator[Finding]:
    socket = config.cni.nri_socket
    try:
        _, writer = await asyncio.open_unix_connection(host.path(socket))
        writer.close()
        yield Finding("NRI", "ok", f"the container runtime listens at {socket}")
    except PermissionError:
        yield Finding("NRI", "skipped", f"only root can reach {socket}", "run this as root")
    except OSError as error:
        yield Finding("NRI", "failed", f"{socket}: {error.strerror}", CURE)
    if not host.which(HOOK_PROGRAM):
        yield Finding(
            "container gate",
            "warning",
            f"the host has no `{HOOK_PROGRAM}` program, so while the agent is away a second pod on "
            "a claim, or a pod whose NIC was lost, can start a container without its interface",
            "install coreutils if the host allows it; all else works without it",
        )
    ready = await readiness.probe(host, Plugins(host, lambda: config.cni), config)
    folders = ", ".join(config.cni.bin_dirs)
    if missing := [name for name in ("macvlan", "host-device") if name not in ready.plugins]:
        cure = "install the CNI reference plugins, or set cni.bin-dirs"
        yield Finding("CNI plugins", "warning", f"{folders} lacks {' and '.join(missing)}", cure)
    else:
        yield Finding("CNI plugins", "ok", f"{folders} has {', '.join(ready.plugins)}")
    for name in dict.fromkeys((*config.cni.plugins, *config.cni.allow)):
        if name not in ready.plugins and name not in BUILT_IN:
            detail = f"the config names it, but it is not in {folders}, or is not ready"
            yield Finding(f"CNI plugin {name}", "warning", detail, "install it on the node")
    if config.allows_vfio:
        from cni.discovery import vfio
        from dra import passthrough

        obstacles = vfio.survey(config, await scan.look(host, config))
        for finding in passthrough.findings(host, "NICs", obstacles):
            yield finding
    for finding in _of_rdma(host):
        yield finding
    for name, obstacle in ready.networks.items():
        if obstacle:
            cure = "ignore this on a node that is not meant to have the network"
            yield Finding(f"network {name}", "warning", obstacle, cure)


def _of_rdma(host: Host) -> Iterator[Finding]:
    if not (devices := host.list(rdma.DEVICES)):
        return
    mode = "exclusive" if rdma.is_exclusive(host) else "shared"
    yield Finding("RDMA", "ok", f"the kernel is in {mode} mode, and has {', '.join(devices)}")
    if unloaded := [name for name in _RDMA_MODULES if not host.exists(f"/sys/module/{name}")]:
        cure = f"load {' and '.join(unloaded)} at boot"
        yield Finding("RDMA modules", "warning", "pods lack some of their device nodes", cure)
