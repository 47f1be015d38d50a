"""Starts the cluster. Runs inside the sandbox."""

import os
import subprocess

from lab import build, cgroups, controlplane, images, layout, nodes, release, sync, vm
from lab.machines import CONTROL, machine
from lab.programs import run, say
from lab.sandbox import Sandbox


def boot(*, install: bool) -> None:
    groups = Sandbox(layout.RUN).cgroups()
    for group in groups:
        cgroups.create(group / CONTROL.name)
        (group / CONTROL.name / "cgroup.procs").write_text(str(os.getpid()))
    layout.LOGS.mkdir()
    _make_networks()
    say("unpacking the images")
    store = images.make_store(build.image())

    say(f"starting the control plane and the nodes {', '.join(layout.NODES)}; logs: {layout.LOGS}")
    controlplane.define()
    vm.define(store)
    subprocess.Popen(
        ["sh", layout.SCRIPTS / "supervise", CONTROL.folder / "services"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    controlplane.wait_until_ready()
    controlplane.let_nodes_read_claims()
    for name in layout.NAMESPACE_NODES:
        nodes.start_in_namespaces(machine(name), store, groups)
    sync.stage_checkout()
    if install:
        say("installing deploy/chart")
        release.install()
    say("waiting for the VM, which is emulated")
    vm.wait_until_booted()
    for name in layout.NODES:
        nodes.wait_until_ready(name)
    if install:
        say("waiting for the agents and the controller")
        release.wait_ready()


def _make_networks() -> None:
    for bridge in ("control", "fabric"):
        run("ip", "link", "add", bridge, "up", "type", "bridge", "mcast_snooping", "0")
    # A bridge otherwise takes the lowest address of its ports, which changes as nodes join.
    run("ip", "link", "set", "control", "address", "02:00:00:00:00:01")
    run("ip", "address", "add", f"{layout.CONTROL_ADDRESS}/24", "dev", "control")
    # With the API server's Service address on this machine, pods need no kube-proxy to reach it.
    run("ip", "address", "add", f"{layout.API_SERVICE_ADDRESS}/32", "dev", "control")
    run("sysctl", "net.ipv4.ip_forward=1", "net.ipv4.conf.control.send_redirects=0")
