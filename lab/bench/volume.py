"""Prepare of a volume by the VM's agent, against lvcreate, mkfs and mount run directly."""

import json
import random
import sys
import time
import uuid
from pathlib import Path

import grpc

from dra.kubelet import plugin_pb2
from lab import layout, locks
from lab.bench import _figures
from lab.kube import Kube
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import run

RUNS = 30
SIZE = "1Gi"
_DRIVER = "lvm.drayard.io"
_SOCKET = f"/var/lib/kubelet/plugins_registry/{_DRIVER}-drayard.sock"


def pause() -> None:
    """Lets udev and the agent's next report finish, and keeps out of step with the probes."""
    time.sleep(random.uniform(3, 5))


def allocated_claim(ns: Namespace, name: str) -> dict[str, str]:
    claim = ns.claim(name, [{"name": "disk", "exactly": {"deviceClassName": _DRIVER}}])
    result = {"request": "disk", "driver": _DRIVER, "pool": "vm/volume-group", "device": "bulk"}
    result |= {"shareID": str(uuid.uuid4()), "consumedCapacity": {"size": SIZE}}
    # The cluster takes a claim back from a pod that does not exist, but not from another kind.
    holder = {"apiGroup": "lab.drayard.io", "resource": "pods", "name": name, "uid": "bench"}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [holder]}
    ns.patch("resourceclaim", name, {"status": status}, subresource="status")
    return {"namespace": ns.name, "name": name, "uid": claim["metadata"]["uid"]}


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
    request = plugin_pb2.Claims(claims=[claim]).SerializeToString()
    point = Path("/run/bench-volume")
    point.mkdir(exist_ok=True)
    ours, baseline = [], []
    with grpc.insecure_channel(f"unix:{_SOCKET}") as channel:
        grpc.channel_ready_future(channel).result()
        service = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
        for _ in range(RUNS):
            pause()
            started = time.perf_counter()
            answer = channel.unary_unary(f"{service}/NodePrepareResources")(request)
            ours.append(time.perf_counter() - started)
            channel.unary_unary(f"{service}/NodeUnprepareResources")(request)
            prepared = plugin_pb2.PrepareResponse.FromString(answer).claims[claim["uid"]]
            assert prepared.devices, prepared.error
            pause()
            baseline.append(bare(point))
    _figures.compare("Prepare of a volume, in the VM", ours, baseline, target=1.2)


def main() -> None:
    with locks.held(shared=[layout.VM]), Namespace.temporary(Kube(), "bench") as ns:
        claim = json.dumps(allocated_claim(ns, "volume"))
        command = ("env", "-C", layout.CHECKOUT, sys.executable, "-m", "lab.bench.volume", claim)
        print(machine(layout.VM).run(*command, timeout=1200), end="")


if __name__ == "__main__":
    on_the_vm(json.loads(sys.argv[1])) if sys.argv[1:] else main()
