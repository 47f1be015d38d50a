"""What the tests that run under `python -m lab.bare_vm` share."""

import itertools
import json
from pathlib import Path

from lab.programs import attempt, run, wait_for
from tests.faults import Fuse

_STEPS = (
    "rdma-move",
    "rdma-add",
    "ipoib-add",
    "link-move",
    "cni-add",
    "cni-del",
    "vf-guid",
    "vf-unbind",
    "vf-bind",
)


def set_mode(mode):
    """The kernel refuses while a namespace is left, and one dies some time after it is deleted."""
    assert Path("/run/bare-vm").exists(), "this changes the kernel; run it through lab.bare_vm"
    run("modprobe", "-a", "ib_uverbs", "ib_umad", "rdma_ucm")
    command = ("rdma", "system", "set", "netns", mode)
    wait_for(f"{mode} mode", lambda: attempt(*command).returncode == 0)


def inside(sandbox):
    return ("ip", "netns", "exec", sandbox.id) if sandbox else ()


def rdma_devices(sandbox=None):
    return sorted(
        device["ifname"] for device in json.loads(run(*inside(sandbox), "rdma", "-j", "dev"))
    )


def device_nodes(machine, claim):
    """Those that the claim's CDI spec gives to a container."""
    (device, *_) = json.loads(machine.driver.cdi.path(claim.uid).read_text())["devices"]
    paths = (node["path"] for node in device["containerEdits"].get("deviceNodes", ()))
    return sorted(path for path in paths if path.startswith("/dev/infiniband/"))


def opens(sandbox, node):
    return attempt(*inside(sandbox), "sh", "-c", f": <>{node}").returncode == 0


class _AfterRdmaSteps(Fuse):
    def _pass(self, point):
        if self.blown or point in (f"after {step}" for step in _STEPS):
            super()._pass(point)


def after_each_rdma_step():
    """As `every_point`, less the steps that other tests kill, since emulation is slow."""
    for number in itertools.count(1):
        yield (fuse := _AfterRdmaSteps(number))
        if not fuse.blown:
            assert fuse.passed
            return
