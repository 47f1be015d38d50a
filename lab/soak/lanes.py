"""Which pods run where, and what the cluster needs for them."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from lab import datasets, layout
from lab.config import Overlay
from lab.hardware import Hardware
from lab.machines import machine
from lab.programs import wait_for
from lab.snapshots import Snapshots
from lab.soak import storage, workload
from lab.soak.churn import Churn, Lane
from lab.soak.sticky import StickySet
from lab.soak.workload import ANNOTATED, ENCRYPTED, EVERYTHING, NIC, VFIO

NAMESPACE_STEM, _PARENT = "multus-soak", "mulsoak"
"""The lab serves definitions in the namespaces `multus-*`, on the parents `mul*`."""
_VM_CONFIG = {
    "device-classes": [storage.THIN_CLASS],
    "nics": [{"match": {"name": "eth1", "driver": "igb"}, "sriov": {"vfs": 1}, "vfio": True}],
    "gpus": {"vfio": True},
}


@dataclass
class Work:
    lanes: list[Lane]
    features: list[str]
    """Each must have run by the end."""
    last: list[Callable[[], object]] = field(default_factory=list)
    """It reads the data once more, after the last mishap."""


@contextlib.contextmanager
def on_the_namespace_nodes(churn: Churn, *, seed: int) -> Iterator[Work]:
    ns = churn.ns
    with Hardware() as hardware:
        for node in layout.NAMESPACE_NODES:
            hardware.nic(machine(node), _PARENT)
        ipam = {"type": "whereabouts", "range": "198.19.243.0/28"}
        config = {"cniVersion": "0.3.1", "type": "macvlan", "master": _PARENT, "ipam": ipam}
        ns.apply(
            {
                "apiVersion": "k8s.cni.cncf.io/v1",
                "kind": "NetworkAttachmentDefinition",
                "metadata": {"name": "soak"},
                "spec": {"config": json.dumps(config)},
            }
        )
        served = f"multus.drayard.io/namespace={ns.name}"
        wait_for("the definition to be served", lambda: ns.kube.list("networks", labels=served))
        NIC.install(ns)
        sticky = StickySet(churn, _PARENT, seed=seed)
        lanes: list[Lane] = [
            [partial(churn.run, kind, node) for kind in (NIC, NIC, ANNOTATED)]
            for node in ("node1", "node2", "node2", "node2")
        ]
        features = [*NIC.features, *ANNOTATED.features, *sticky.features]
        yield Work([*lanes, [sticky.replace_a_pod]], features)


@contextlib.contextmanager
def on_the_vm(churn: Churn) -> Iterator[Work]:
    """One lane, since more pods at a time would starve the VM on a machine with two cores."""
    ns, kinds = churn.ns, (EVERYTHING, ENCRYPTED, VFIO)
    with contextlib.ExitStack() as stack:
        stack.enter_context(storage.thin_pool())
        stack.callback(machine(layout.VM).sh, "echo 0 >/sys/class/net/eth1/device/sriov_numvfs")
        config = stack.enter_context(Overlay([layout.VM]))
        config.agents(workload.NETWORKS | _VM_CONFIG)
        datasets.allow(ns, config)
        snapshots = stack.enter_context(Snapshots(ns))
        plain, locked = (storage.Volume(churn, snapshots, encrypted=e) for e in (False, True))
        dataset = storage.Dataset(churn)
        for kind in kinds:
            kind.install(ns)
        everything, encrypted, vfio = (partial(churn.run, kind, layout.VM) for kind in kinds)
        lane = [plain.copy, vfio, everything, dataset.fill, dataset.read]
        lane += [locked.copy, vfio, encrypted, everything, dataset.read]
        features = [name for used in (*kinds, plain, locked, dataset) for name in used.features]
        yield Work([lane], features, [plain.write, locked.write, dataset.read])
