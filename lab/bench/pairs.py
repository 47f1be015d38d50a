"""Many GPUs and functions for one pod, against one of each. The VM has two GPUs and 14 functions.

Each claim first serves real pods, whose attach the agent times: a function moves only once it has a
sandbox. Its allocation is then prepared many times over, with the calls that the kubelet makes.
"""

import contextlib
import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import grpc
import msgspec

import cni
import gpu
from drayard.scheduling.claim_builder import claim_spec
from lab import layout, locks
from lab.agents import Agent
from lab.bench import _figures, _plugins
from lab.config import Overlay
from lab.kube import Kube, Object
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import wait_for

PODS, PREPARES = 3, 20
# Best-effort, or a function that names no bandwidth would take all of its NIC's.
_NICS = {"match": {"driver": "igb", "name": "eth[12]"}, "sriov": {"vfs": 4}, "best-effort": 4}
_POOL = {"ranges": [{"subnet": "198.19.62.0/24"}]}
_NETWORK = {"name": "bench-pairs", "config": {"type": "sriov"}, "pool": _POOL}


class Size(NamedTuple):
    gpus: int
    functions: int
    pooled: bool = False

    def __str__(self) -> str:
        addresses = "addresses from a pool" if self.pooled else "static addresses"
        return f"{self.gpus} GPUs and {self.functions} functions, with {addresses}"

    @property
    def baseline(self) -> "Size":
        return Size(1, 1, self.pooled)

    def claim(self, ns: Namespace, name: str) -> Object:
        nics = [
            f"sriov,network={_NETWORK['name']}" if self.pooled else f"sriov,ip=198.19.61.{host}/24"
            for host in range(1, self.functions + 1)
        ]
        spec = msgspec.to_builtins(claim_spec(gpu=[str(self.gpus)], nic=nics, nccl=True).devices)
        return ns.claim(name, spec["requests"], spec["config"])


SIZES = (Size(1, 1), Size(2, 8), Size(1, 1, pooled=True), Size(2, 8, pooled=True))


@contextlib.contextmanager
def functions(kube: Kube) -> Iterator[None]:
    def offered() -> int:
        specs = (found["spec"] for found in kube.slices(driver=cni.DRIVER))
        devices = (spec["devices"][0] for spec in specs if spec["pool"]["name"] == "vm/sriov")
        return sum(int(device["capacity"]["vfs"]["value"]) for device in devices)

    try:
        with Overlay([layout.VM]) as config:
            config.agents({"nics": [_NICS], "networks": [_NETWORK]})
            wait_for("eight functions", lambda: offered() == 8)
            yield
    finally:
        machine(layout.VM).sh("echo 0 | tee /sys/class/net/eth[12]/device/sriov_numvfs")


def start(ns: Namespace, size: Size) -> tuple[float, Object]:
    """The seconds that one pod's attach took, and its claim's allocation."""

    def spent() -> float:
        return Agent(layout.VM).metric("drayard_operation_seconds_sum", operation="attach")

    before = spent()
    size.claim(ns, "pairs")
    ns.pod("pairs", node=layout.VM, claims=["pairs"])
    ns.wait_running("pairs")
    seconds, claim = spent() - before, ns.get("resourceclaim", "pairs") or {}
    ns.empty()
    wait_for("the claim to go", lambda: not ns.get("resourceclaim", "pairs"))
    return seconds, claim["status"]["allocation"]


def prepare(channels: Sequence[grpc.Channel], claim: dict[str, str]) -> float:
    time.sleep(random.uniform(0.5, 1))  # for the last release's effects to settle
    return _plugins.prepare(channels, claim)


def on_the_vm(claims: Sequence[dict[str, str]]) -> None:
    with contextlib.ExitStack() as stack:
        channels = [stack.enter_context(_plugins.channel(each.DRIVER)) for each in (gpu, cni)]
        _, *rounds = ([prepare(channels, claim) for claim in claims] for _ in range(PREPARES + 1))
    report("Prepare", rounds, target=3)


def report(what: str, rounds: Sequence[Sequence[float]], *, target: float | None) -> None:
    measured = dict(zip(SIZES, zip(*rounds, strict=True), strict=True))
    for size in (size for size in SIZES if size != size.baseline):
        title = f"{what} of {size}"
        _figures.compare(title, measured[size], measured[size.baseline], target=target)


def main() -> None:
    kube = Kube()
    with functions(kube), Namespace.temporary(kube, "bench") as ns:
        start(ns, Size(1, 2, pooled=True))  # the first pod pays for imports
        rounds = [[start(ns, size) for size in SIZES] for _ in range(PODS)]
        report("Attach", [[seconds for seconds, _ in pods] for pods in rounds], target=None)
        claims = [
            _plugins.allocate(ns, size.claim(ns, f"pairs-{number}"), allocation)
            for number, (size, (_, allocation)) in enumerate(zip(SIZES, rounds[0], strict=True))
        ]
        module = (sys.executable, "-m", "lab.bench.pairs", json.dumps(claims))
        print(machine(layout.VM).run("env", "-C", layout.CHECKOUT, *module, timeout=1200), end="")


if __name__ == "__main__":
    if sys.argv[1:]:
        on_the_vm(json.loads(sys.argv[1]))
    else:
        with locks.held(exclusive=[layout.VM]):
            main()
