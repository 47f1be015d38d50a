"""Prepare of a volume by the VM's agent, against lvcreate, mkfs and mount run directly."""

import json
import random
import sys
import time
import uuid
from pathlib import Path

import grpc

from lab import layout, locks
from lab.bench import _figures, _plugins
from lab.kube import Kube
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import run

RUNS = 30
SIZE = "1Gi"
_DRIVER = "lvm.drayard.io"


def pause() -> None:
    """Lets udev and the agent's next report finish, and keeps out of step with the probes."""
    time.sleep(random.uniform(3, 5))


def allocated_claim(ns: Namespace, name: str) -> dict[str, str]:
    claim = ns.claim(name, [{"name": "disk", "exactly": {"deviceClassName": _DRIVER}}])
    result = {"request": "disk", "driver": _DRIVER, "pool": "vm/volume-group", "device": "bulk"}
    result |= {"shareID": str(uuid.uuid4()), "consumedCapacity": {"size": SIZE}}
    return _plugins.allocate(ns, claim, {"devices": {"results": [result]}})


def bare(point: Path) -> float:
    started = time.perf_counter()
    run("lvcreate", "--yes", "--name", "bench", "--size", SIZE.removesuffix("i"), "vg1")
    run("mkfs.ext4", "-qF", "-m0", "/dev/vg1/bench")
    run("mount", "-t", "ext4", "/dev/vg1/bench", point)
    seconds = time.perf_counter() - started
    run("umount", point)
    run("lvremove", "--yes", "vg1/bench")
    return seconds


def on_the_vm(claim: dict[str, str]) -> None:
    """Makes the kubelet's calls, over a channel that stays open as the kubelet's does."""
    point = Path("/run/bench-volume")
    point.mkdir(exist_ok=True)
    ours, baseline = [], []
    with _plugins.channel(_DRIVER) as channel:
        grpc.channel_ready_future(channel).result()
        for _ in range(RUNS):
            pause()
            ours.append(_plugins.prepare([channel], claim))
            pause()
            baseline.append(bare(point))
    _figures.compare("Prepare of a volume, in the VM", ours, baseline, target=1.15)


def main() -> None:
    with locks.held(shared=[layout.VM]), Namespace.temporary(Kube(), "bench") as ns:
        claim = json.dumps(allocated_claim(ns, "volume"))
        command = ("env", "-C", layout.CHECKOUT, sys.executable, "-m", "lab.bench.volume", claim)
        print(machine(layout.VM).run(*command, timeout=1200), end="")


if __name__ == "__main__":
    on_the_vm(json.loads(sys.argv[1])) if sys.argv[1:] else main()
