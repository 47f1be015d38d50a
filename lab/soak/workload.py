"""What the pods claim, how each checks that it got it, and how a node is audited afterwards."""

import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lab import layout
from lab.agents import NAMESPACE
from lab.kube import Kube, Object
from lab.machines import Machine
from lab.namespace import Namespace
from lab.programs import wait_for

STARTED_BARE = 42
"""The exit status of a container that lacks a device."""
WRONG_DATA = 43
"""And of one that reads other bytes than were written."""
_LINES = 16384

NETWORKS = {
    "networks": [
        {
            "name": "soak",
            "config": {"type": "macvlan"},
            "pool": {"ranges": [{"subnet": "198.19.240.0/25"}]},
        }
    ]
}


class Data(NamedTuple):
    """A file's content, which differs for each number and in each of its blocks."""

    number: int

    @property
    def _lines(self) -> range:
        first = 10**14 + self.number * _LINES
        return range(first, first + _LINES)

    def write(self, path: str) -> str:
        lines = self._lines
        return f"seq {lines[0]} {lines[-1]} >{path} && sync"

    def check(self, path: str) -> str:
        """It reads past the page cache, and compares with a checksum that no node has made."""
        digest = hashlib.sha256("".join(f"{line}\n" for line in self._lines).encode()).hexdigest()
        found = f"dd if={path} iflag=direct bs=64k | sha256sum"
        return f"{{ {found} | grep {digest} || exit {WRONG_DATA}; }}"


class Kind(NamedTuple):
    name: str
    features: Sequence[str]
    """What a pod that succeeds has shown to work."""
    check: str
    """A shell test that holds in a container which has the devices."""
    requests: Sequence[Object] = ()
    config: Sequence[Object] = ()
    pvcs: Mapping[str, str] = {}
    """By their folders under /mnt."""
    annotations: Mapping[str, str] = {}
    work: str = "true"

    def install(self, ns: Namespace) -> None:
        devices = {"requests": self.requests, "config": self.config}
        head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
        if self.requests:
            ns.apply(
                head | {"metadata": {"name": self.name}, "spec": {"spec": {"devices": devices}}}
            )

    def start(self, ns: Namespace, name: str, node: str, *, seconds: float) -> Object:
        script = f"{self.check} || exit {STARTED_BARE}; {self.work} && exec sleep {seconds:.1f}"
        mounts = [{"name": folder, "mountPath": f"/mnt/{folder}"} for folder in self.pvcs]
        return ns.pod(
            name,
            node,
            templates=[self.name] if self.requests else [],
            command=["sh", "-c", script],
            container={"volumeMounts": mounts},
            annotations=self.annotations,
            volumes=[
                {"name": folder, "persistentVolumeClaim": {"claimName": pvc}}
                for folder, pvc in self.pvcs.items()
            ],
            restartPolicy="Never",
        )


def request(name: str, device_class: str, selector: str = "", **amounts: str) -> Object:
    exactly: Object = {"deviceClassName": device_class}
    if selector:
        exactly["selectors"] = [{"cel": {"expression": selector}}]
    if amounts:
        exactly["capacity"] = {"requests": amounts}
    return {"name": name, "exactly": exactly}


def named(name: str) -> str:
    return f'device.attributes["cni.dra.networking.x-k8s.io"].name == "{name}"'


def is_mounted(path: str, *, encrypted: bool = False) -> str:
    return f"grep -q '{'^/dev/mapper/drayard:.*' if encrypted else ''} {path} ' /proc/mounts"


def _entry(name: str, driver: str, api_version: str, kind: str, **keys: object) -> Object:
    parameters = {"apiVersion": api_version, "kind": kind, **keys}
    return {"requests": [name], "opaque": {"driver": driver, "parameters": parameters}}


_WRITE_AND_READ = f"{Data(0).write('/volumes/disk/file')} && {Data(0).check('/volumes/disk/file')}"
_DISK = request("disk", "lvm.drayard.io", size="32Mi")
_HAS_VFIO = 'device.attributes["cni.dra.networking.x-k8s.io"].?vfio.orValue(false)'

NIC = Kind(
    "nic",
    ["shares of a NIC"],
    "ip -4 address show net1 | grep -q 198.19.240",
    [
        request("share", "cni.networking.x-k8s.io", named("eth2"), bandwidth="1M"),
        request("address", "network.drayard.io", named("soak")),
    ],
)
ANNOTATED = Kind(
    "annotated",
    ["annotated pods"],
    "ip -4 address show net1 | grep -q 198.19.243",
    annotations={"k8s.v1.cni.cncf.io/networks": "soak"},
)
EVERYTHING = Kind(
    "everything",
    [*NIC.features, "scratch volumes", "GPUs"],
    f"{NIC.check} && {is_mounted('/volumes/disk')} && ls /dev/dri/renderD*",
    [*NIC.requests, _DISK, request("gpu", "gpu.drayard.io")],
    work=_WRITE_AND_READ,
)
ENCRYPTED = Kind(
    "encrypted",
    ["encrypted scratch volumes"],
    is_mounted("/volumes/disk", encrypted=True),
    [_DISK],
    [_entry("disk", "lvm.drayard.io", "lvm.drayard.io/v1alpha1", "Volume", encrypted=True)],
    work=_WRITE_AND_READ,
)
VFIO = Kind(
    "vfio",
    ["functions through vfio", "GPUs through vfio"],
    # A group opens only while its device is bound to vfio-pci.
    "(set -- /dev/vfio/[0-9]*; [ $# = 2 ] && true <>$1 && true <>$2)",
    [
        request("port", "sriov.drayard.io", _HAS_VFIO, bandwidth="100M"),
        request("gpu", "vfio-gpu.drayard.io"),
    ],
    [
        _entry(
            *("port", "cni.dra.networking.x-k8s.io", "cni.networking.x-k8s.io/v1alpha1", "CNI"),
            config={"type": "vfio"},
        ),
        _entry("gpu", "gpu.drayard.io", "gpu.drayard.io/v1alpha1", "Gpu", vfio=True),
    ],
)


def exit_status(pod: Object) -> int | None:
    states = (status["state"] for status in pod["status"].get("containerStatuses", ()))
    return next(
        (state["terminated"]["exitCode"] for state in states if "terminated" in state), None
    )


def audit(node: Machine) -> list[str]:
    """What `drayard doctor --audit` finds wrong, whether or not an agent is running."""
    config = (Kube().get("configmap", "drayard-agent", NAMESPACE) or {})["data"]["config.yaml"]
    node.write("/run/audit.yaml", config)
    result = node.attempt(
        *(
            sys.executable,
            "-m",
            "drayard",
            "doctor",
            "--audit",
            "-ojson",
            "--config=/run/audit.yaml",
        ),
        *(f"--kubeconfig={layout.KUBECONFIG}", f"--node-name={node.name}"),
    )
    assert result.stdout, result.stderr
    return [
        finding["detail"]
        for finding in json.loads(result.stdout)["items"]
        if finding["status"] != "ok"
    ]


def recorded(node: Machine) -> set[str]:
    """The UIDs in the node's ledger."""
    found = node.attempt("find", "/var/lib/drayard/claims", "-type", "f", "-printf", r"%f\n")
    return {name.partition(".")[0] for name in found.stdout.split()}


def wait_until_clean(node: Machine, timeout: float = 300) -> None:
    def clean() -> bool:
        faults = audit(node)
        assert not faults, faults
        return True

    wait_for(f"the audit of {node.name} to pass", clean, timeout)
