"""A pod's start with a small Dataset and with a large one, against one with an empty volume.

An argument sets the number of runs.
"""

import random
import sys
import time
from collections import defaultdict

from lab import datasets, layout, locks
from lab.bench import _figures
from lab.config import Overlay
from lab.kube import Kube, Object
from lab.namespace import PATIENCE, Namespace
from lab.programs import wait_for
from lab.soak.workload import request

RUNS = 20
DATASETS = {
    "small": ("32Mi", "echo weights >/data/0"),
    # Its cost to a pod could grow only with what is in it: the size and the number of its files.
    "large": (
        "6Gi",
        "fallocate -l 5000000000 /data/weights; cd /data; seq 10000 | xargs touch",
    ),
}
SCRATCH = "scratch"


def install_template(ns: Namespace, name: str, wanted: Object) -> None:
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    spec = {"spec": {"devices": {"requests": [wanted]}}}
    ns.apply(template | {"metadata": {"name": name}, "spec": spec})


def start(ns: Namespace, template: str) -> float:
    """The seconds from a pod's creation until it runs."""
    time.sleep(random.uniform(3, 5))  # lets udev finish, and keeps out of step with the kubelet
    started = time.perf_counter()
    ns.pod("timed", layout.VM, templates=[template])
    while (ns.get("pod", "timed") or {})["status"]["phase"] != "Running":
        assert time.perf_counter() - started < PATIENCE, ns.describe()
        time.sleep(0.05)
    seconds = time.perf_counter() - started
    ns.delete("pod", "timed")
    wait_for("its claim to go", lambda: not ns.list("resourceclaims"))
    return seconds


def main(ns: Namespace, runs: int) -> None:
    install_template(ns, SCRATCH, request("data", "lvm.drayard.io", size="32Mi"))
    for name, (size, script) in DATASETS.items():
        ns.apply(datasets.manifest(name, script, size=size, deviceClass="bulk"))
        install_template(ns, name, datasets.request(ns.name, name))
    for name in DATASETS:
        datasets.wait_for_phases(ns, name, "Ready")
    times = defaultdict(list)
    for _ in range(runs):
        for name in (*DATASETS, SCRATCH):
            times[name].append(start(ns, name))
    for name, (size, _) in DATASETS.items():
        what = f"Pod created to running in the VM, with a Dataset of {size}"
        _figures.compare(what, times[name], times[SCRATCH], target=1.0)


if __name__ == "__main__":
    with (
        locks.held(exclusive=[layout.VM]),
        Namespace.temporary(Kube(), "bench") as namespace,
        Overlay() as config,
    ):
        datasets.allow(namespace, config)
        main(namespace, int(sys.argv[1]) if sys.argv[1:] else RUNS)
