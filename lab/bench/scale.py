"""The controller, `why`, the console and kube-scheduler on a large cluster, against a larger one.

Each node has 10 slices, 5 claims, 10 PVCs and, unless told, 10 pods. The control plane is real and
is the benchmark's own, so it needs root and 10 GB but no lab. Name sizes as NODES or NODESxPODS.
"""

import contextlib
import os
import re
import signal
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from cni.controller.endpoints.objects import NETWORK
from cni.ipam import objects as addresses
from lab import layout
from lab.bench import _figures, _fleet
from lab.bench._control_plane import ControlPlane
from lab.bench.explain import job
from lab.isolation import isolated
from lab.programs import background, run, wait_for

SIZES = ("1000", "5000", "1000x100")
_TARGETS_MIB = {"the controller": 120, "why": 130, "why, with a new PVC": 130}
"""At 1,000 nodes."""
_PATIENCE_SECONDS = 1800
_STARVED_SHARE = 0.02
_EVERY_WATCH = "the controller, with every watch"
_LOST = "may have lost the Lease"
_DRAYARD = (sys.executable, "-m", "drayard")
_WITH_ITS_COST = """import atexit, runpy, time
atexit.register(lambda: print(open("/proc/self/status").read(), time.process_time()))
runpy.run_module("drayard", run_name="__main__")"""


class Cost(NamedTuple):
    seconds: float
    """Of CPU."""
    mebibytes: float
    """The most that the process has held."""


Costs = Iterator[tuple[str, Cost]]


def cost_of(pid: int) -> Cost:
    seconds = sum(psutil.Process(pid).cpu_times()[:2])
    return Cost(seconds, _peak(Path(f"/proc/{pid}/status").read_text()))


def since(before: Cost, pid: int, times: int = 1) -> Cost:
    now = cost_of(pid)
    return Cost((now.seconds - before.seconds) / times, now.mebibytes)


def _peak(status: str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def settled(pid: int) -> Cost:
    """Once it has used next to no CPU for some seconds."""
    while True:
        before = cost_of(pid)
        time.sleep(6)
        if since(before, pid).seconds < 0.03:
            return before


def why(nodes: int) -> Costs:
    for what, pod in (("why", "job"), ("why, with a new PVC", "stateful")):
        answer = run(sys.executable, "-c", _WITH_ITS_COST, "why", f"{_fleet.SITE}/{pod}")
        assert f"fits on 0 of {nodes} nodes" in answer, answer
        yield what, Cost(float(answer.split()[-1]), _peak(answer))


def console(plane: ControlPlane, nodes: int) -> Costs:
    (log := plane.folder / "console.log").write_text("")
    with background(*_DRAYARD, "console", log=log) as process:
        ((url, token),) = wait_for(
            "the console",
            lambda: re.findall(r"(http://\S+)#token=(\S+)", log.read_text()),
            _PATIENCE_SECONDS,
        )
        yield "the console's start", (started := cost_of(process.pid))
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(f"{url}api/page/nodes", headers=headers)
        with urllib.request.urlopen(request) as response:
            assert b"node-0001" in response.read()
        yield "its list of nodes", since(started, process.pid)


def scheduler(plane: ControlPlane) -> Costs:
    def place(name: str) -> None:
        """A pod with a GPU and a virtual function."""
        for body in job(_fleet.SITE, name, 1):
            _fleet.write(plane, body)
        path = f"/api/v1/namespaces/{_fleet.SITE}/pods/{name}"
        wait_for(
            f"a node for {name}",
            lambda: plane.request("GET", path)["spec"].get("nodeName"),
            _PATIENCE_SECONDS,
        )

    with plane.scheduler() as process:
        place("first")
        yield "the scheduler, until its first pod", (started := cost_of(process.pid))
        for number in range(pods := 5):
            place(f"next-{number}")
        yield "each further pod", since(started, process.pid, pods)


@contextlib.contextmanager
def leader(plane: ControlPlane) -> Iterator[tuple[int, Path]]:
    """With the features that the chart runs. Gives its process and its log."""
    (config := plane.folder / "agent.json").write_text("{}")
    flags = (f"--agent-config={config}", "--namespace=drayard")
    (log := plane.folder / "controller.log").write_text("")
    with background(*_DRAYARD, "controller", *flags, log=log) as process:
        wait_for("a leader", lambda: "holds the Lease" in log.read_text())
        yield process.pid, log


def _at_work(plane: ControlPlane, nodes: int) -> None:
    """It publishes capacities only once it has listed all that the provisioner needs."""
    path = "/apis/storage.k8s.io/v1/csistoragecapacities"

    def published() -> bool:
        found = plane.request("GET", f"{path}?limit=1")
        return len(found["items"]) + found["metadata"].get("remainingItemCount", 0) == nodes

    wait_for("the controller's capacities", published, _PATIENCE_SECONDS)


def controller(plane: ControlPlane, nodes: int) -> Costs:
    with leader(plane) as (pid, log):
        _at_work(plane, nodes)
        started = settled(pid)
        # After any outage it lists everything again, while it holds what it listed before.
        run("ss", "--kill", "dport = :6443")
        again = "watching logicalvolumes again"
        wait_for("new lists", lambda: again in log.read_text(), _PATIENCE_SECONDS)
        yield "the controller", Cost(started.seconds, settled(pid).mebibytes)
        assert _LOST not in log.read_text(), log.read_text()


def controller_with_every_watch(plane: ControlPlane) -> Costs:
    """Most features follow the cluster only once something asks for them."""
    _use_features(plane)
    quota = f"/apis/drayard.io/v1alpha1/namespaces/{_fleet.TEAMS[0]}/devicequotas/shop"
    with leader(plane) as (pid, log):
        wait_for("a count", lambda: plane.request("GET", quota).get("status"), _PATIENCE_SECONDS)
        yield _EVERY_WATCH, settled(pid)
        assert _LOST not in log.read_text(), log.read_text()


def _use_features(plane: ControlPlane) -> None:
    for body in _fleet.from_the_chart("ValidatingWebhookConfiguration"):
        _fleet.write(plane, body)
    pool = {"ranges": [{"subnet": "10.0.0.0/8"}], "sticky": True}
    network = {"config": {"type": "macvlan"}, "pool": pool}
    service = {"clusterIP": "None", "ports": [{"port": 80}]}
    selecting = {"annotations": {NETWORK: "storage", "drayard.io/selector": "app=shop"}}
    team = {"name": "shop", "namespace": _fleet.TEAMS[0]}
    replica = addresses.Parent.of_pod(_fleet.TEAMS[0], "node-0000-0")
    sticky = {
        "name": "10.0.0.9",
        "labels": addresses.MANAGED | {addresses.RESERVED_FOR: replica.digest},
        "annotations": {
            "drayard.io/stateful-set": "node-0000",
            "drayard.io/node-name": "node-0000",
        },
    }
    parent = {"parentRef": {"resource": "pods", **team, "name": replica.name}}
    for version, kind, metadata, spec in (
        ("network.drayard.io/v1alpha1", "Network", {"name": "storage"}, network),
        ("v1", "Service", team | selecting, service),
        ("drayard.io/v1alpha1", "DeviceQuota", team, {"hard": {"size": "100Ti"}}),
        ("networking.k8s.io/v1", "IPAddress", sticky, parent),
    ):
        body = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
        _fleet.write(plane, body)


def starved(plane: ControlPlane, work: float) -> None:
    """It gets a small share of a core, for as long as `work` seconds of CPU take at that share."""
    with leader(plane) as (pid, log):
        before, started = cost_of(pid), time.monotonic()
        while (allowed := (time.monotonic() - started) * _STARVED_SHARE) < work:
            if since(before, pid).seconds > allowed:
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.5)
                os.kill(pid, signal.SIGCONT)
            time.sleep(0.005)
        said = log.read_text()
    title = f"with {_STARVED_SHARE:.0%} of a core, while it lists and counts everything"
    _figures.limit(f"Leases lost {title}", said.count(_LOST), target=0)


def measure(nodes: int, pods: int = 10) -> dict[str, Cost]:
    costs: dict[str, Cost] = {}

    def note(found: Costs) -> None:
        for what, cost in found:
            costs[what] = cost
            print(f"  {what}: {cost.mebibytes:.0f} MiB, {cost.seconds:.2f} s of CPU", flush=True)

    print(f"{nodes} nodes with {pods} pods each", flush=True)
    with tempfile.TemporaryDirectory(dir=layout.CACHE) as folder:
        plane = ControlPlane(Path(folder))
        # With bytecode, as pip leaves it, whatever this environment has or forbids.
        os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        os.environ["KUBECONFIG"] = str(plane.kubeconfig)
        run(sys.executable, "-c", _COMPILE)
        with plane.etcd():
            _fleet.fill(plane, nodes=nodes, pods=pods)
            with plane.api_server():
                note(why(nodes))
                note(console(plane, nodes))
                note(controller(plane, nodes))
                note(scheduler(plane))
                note(controller_with_every_watch(plane))
                if (nodes, pods) == (1000, 10):
                    starved(plane, costs[_EVERY_WATCH].seconds)
    return costs


_COMPILE = """import drayard.cli.main, drayard.cli.why, drayard.console.server
import drayard.controller.process, drayard.controller.registry as registry
registry.choose(list(registry.FEATURES), ())"""


def main(sizes: list[str]) -> None:
    costs = {size: measure(*map(int, size.split("x"))) for size in sizes}
    for what, target in _TARGETS_MIB.items() if "1000" in costs else ():
        _figures.limit(
            f"MiB of {what} at 1,000 nodes", costs["1000"][what].mebibytes, target=target
        )
    for what, large in costs["5000"].items() if {"1000", "5000"} <= costs.keys() else ():
        for name, more, less in zip(("CPU", "Memory"), large, costs["1000"][what], strict=True):
            _figures.limit(f"{name} of {what}, at 5,000 nodes over 1,000", more / less, target=5)


if __name__ == "__main__":
    with isolated():
        main(sys.argv[1:] or list(SIZES))
