"""Which of Drayard's devices a DeviceClass stands for, when there is no device to try it on."""

from collections.abc import Mapping

from cni import DRIVER as NETWORK_DRIVER
from dra.kube import resources as api
from drayard.scheduling.devices import RESERVED_CLASS
from gpu import DRIVER as GPU_DRIVER
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset

DRIVERS = (NETWORK_DRIVER, STORAGE_DRIVER, GPU_DRIVER)
SHIPPED = {
    "cni.networking.x-k8s.io": (NETWORK_DRIVER, "nic"),
    "movable-nic.drayard.io": (NETWORK_DRIVER, "nic"),
    "vfio-nic.drayard.io": (NETWORK_DRIVER, "nic"),
    **{
        f"{kind}.drayard.io": (NETWORK_DRIVER, kind)
        for kind in ("sriov", "network", "vlan", "vxlan")
    },
    RESERVED_CLASS: (NETWORK_DRIVER, "network"),
    "lvm.drayard.io": (STORAGE_DRIVER, "volume-group"),
    dataset.DEVICE_CLASS: (STORAGE_DRIVER, dataset.DEVICE_TYPE),
    "gpu.drayard.io": (GPU_DRIVER, "gpu"),
    "vfio-gpu.drayard.io": (GPU_DRIVER, "gpu"),
    "gpu-partition.drayard.io": (GPU_DRIVER, "partition"),
    "shared-gpu.drayard.io": (GPU_DRIVER, "shared-gpu"),
}
"""The driver and the type of each of the chart's classes."""


def driver_and_type(name: str, classes: Mapping[str, api.DeviceClass]) -> tuple[str, str]:
    """Each is empty where it cannot be told, and both are for another driver's class."""
    if name in SHIPPED:
        return SHIPPED[name]
    selectors = classes[name].spec.selectors if name in classes else ()
    text = " ".join(entry.cel.expression for entry in selectors if entry.cel)
    named = [driver for driver in DRIVERS if driver in text]
    return named[0] if len(named) == 1 else "", ""
