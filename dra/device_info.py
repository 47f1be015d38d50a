"""How a pod finds its PCI functions, as it would under the SR-IOV device plugin."""

from collections.abc import Mapping
from typing import Any

import msgspec

from dra.host import pci
from dra.host.tree import Tree

_VERSION = "1.1.0"
_FOLDER = "/var/run/k8s.cni.cncf.io/devinfo/dp"


def of(address: str, more: Mapping[str, str] | None = None) -> dict[str, Any]:
    """As the Network Plumbing Working Group's specification of device information has it."""
    return {"type": "pci", "version": _VERSION, "pci": {"pci-address": address, **(more or {})}}


def path(resource: str, address: str) -> str:
    return f"{_FOLDER}/{resource.replace('/', '-')}-{address}-device.json"


def resource_for(domain: str, request: str) -> str:
    """What stands for a resource's name where a claim has none. It makes a shell's variable."""
    return f"{domain}/{request.replace('-', '_')}"


def details(tree: Tree, address: str) -> dict[str, Any]:
    """A function's entry in `PCIDEVICE_*_INFO`."""
    found = {"generic": {"deviceID": address}}
    if tree.link_name(f"{pci.DEVICES}/{address}/driver") == pci.VFIO_DRIVER:
        group = tree.link_name(f"{pci.DEVICES}/{address}/iommu_group")
        found["vfio"] = {"mount": "/dev/vfio/vfio", "dev-mount": f"/dev/vfio/{group}"}
    return found


def variables(resource: str, functions: Mapping[str, object]) -> tuple[str, str]:
    """`PCIDEVICE_*` and its `_INFO` twin. `functions` has the details of each, by its address."""
    name = f"PCIDEVICE_{resource}".replace(".", "_").replace("/", "_").upper()
    info = msgspec.json.encode(functions, order="sorted").decode()
    return f"{name}={','.join(functions)}", f"{name}_INFO={info}"
