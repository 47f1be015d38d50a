"""What a smoke test's container runs: `python3 -c SOURCE CHECK KEY=VALUE...`.

Its source travels in the pod's command, so the image needs Python and nothing of Drayard. Its last
line says what it found, or what is wrong. It sends no packet, and writes only to its own volume.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path

SYS, DEV = Path("/sys"), Path("/dev")
LINK_SECONDS = 30.0
"""A real port trains its link again after a move."""
_VFIO_GROUP_GET_STATUS, _VFIO_GROUP_VIABLE = 0x3B67, 1
_DRM_VERSION = struct.Struct("iiiNPNPNP")
_DRM_IOCTL_VERSION = 0xC0006400 | _DRM_VERSION.size << 16
_WRITTEN = 4 << 20


class Failed(Exception):
    pass


def link(name: str, mac: str = "", function_of: str = "") -> str:
    """`function_of` is the PCI address of the NIC that it must be a virtual function of."""
    folder = SYS / "class/net" / name
    if not folder.exists():
        raise Failed(f"there is no interface {name}")
    if mac and (found := _text(folder / "address")) != mac:
        raise Failed(f"{name} has the MAC address {found}, and should have {mac}")
    if function_of and (folder / "device/physfn").resolve().name != function_of:
        raise Failed(f"{name} is no virtual function of {function_of}")
    if not _comes_true(lambda: _text(folder / "operstate") in ("up", "unknown")):
        raise Failed(f"{name} is {_text(folder / 'operstate')} after {LINK_SECONDS:g} s")
    what = f", the function {(folder / 'device').resolve().name}," if function_of else ""
    return f"{name}{what} is up{' with the right MAC address' if mac else ''}"


def rdma() -> str:
    node = _only("infiniband/uverbs*")
    os.close(os.open(node, os.O_RDWR))
    name = _text(SYS / "class/infiniband_verbs" / node.name / "ibdev")
    states = list((SYS / "class/infiniband" / name).glob("ports/*/state"))
    if not _comes_true(lambda: any(_text(state).endswith(": ACTIVE") for state in states)):
        raise Failed(f"{name} has no active port after {LINK_SECONDS:g} s")
    return f"{node.name} opens, and {name} has an active port"


def vfio(variable: str) -> str:
    if not (address := os.environ.get(variable)):
        raise Failed(f"the container has no variable {variable}")
    function = SYS / "bus/pci/devices" / address
    if (function / "driver").resolve().name != "vfio-pci":
        raise Failed(f"{address} is not bound to vfio-pci")
    group = (function / "iommu_group").resolve().name
    os.close(os.open(DEV / "vfio/vfio", os.O_RDWR))
    with (DEV / "vfio" / group).open("r+b", buffering=0) as node:
        status = fcntl.ioctl(node, _VFIO_GROUP_GET_STATUS, struct.pack("II", 8, 0))
    if not struct.unpack("II", status)[1] & _VFIO_GROUP_VIABLE:
        raise Failed(f"the IOMMU group {group} has a device that a driver of the host holds")
    return f"{address} is on vfio-pci, and its IOMMU group {group} opens and is viable"


def volume(path: str, size: str) -> str:
    if not os.path.ismount(path):
        raise Failed(f"nothing is mounted at {path}")
    stats = os.statvfs(path)
    total, asked = stats.f_blocks * stats.f_frsize, int(size)
    if not asked / 2 < total <= asked:
        raise Failed(f"{path} holds {total >> 20}Mi, and the claim has {asked >> 20}Mi")
    data, file = os.urandom(_WRITTEN), Path(path, "smoke")
    with file.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream)
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # so the disk is read
    if file.read_bytes() != data:
        raise Failed(f"{file} reads back other bytes than were written")
    return f"{_WRITTEN >> 20}Mi were written to a volume of {asked >> 20}Mi, and read back"


def gpu(vendor: str) -> str:
    if vendor == "nvidia":
        return _cuda()
    if vendor == "amd":
        os.close(os.open(DEV / "kfd", os.O_RDWR))
    node, driver = _only("dri/renderD*"), ctypes.create_string_buffer(64)
    request = _DRM_VERSION.pack(0, 0, 0, len(driver) - 1, ctypes.addressof(driver), 0, 0, 0, 0)
    with node.open("r+b", buffering=0) as opened:
        fcntl.ioctl(opened, _DRM_IOCTL_VERSION, request)
    return f"{node.name} is the only render node, and {driver.value.decode()} answers on it"


def _cuda() -> str:
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        raise Failed(f"CUDA does not start: its error is {error}")
    if count.value != 1:
        raise Failed(f"CUDA sees {count.value} GPUs, and the claim has one")
    return "CUDA starts, and sees one GPU"


def _only(pattern: str) -> Path:
    nodes = list(DEV.glob(pattern))
    if len(nodes) != 1:
        raise Failed(f"the container has {len(nodes)} of {DEV / pattern}, and should have one")
    return nodes[0]


def _text(file: Path) -> str:
    return file.read_text().strip()


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + LINK_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


CHECKS: dict[str, Callable[..., str]] = {
    check.__name__: check for check in (link, rdma, vfio, volume, gpu)
}


def main(check: str, *pairs: str) -> None:
    try:
        found = CHECKS[check](**dict(pair.split("=", 1) for pair in pairs))
    except (Failed, OSError) as error:
        sys.exit(str(error))
    (DEV / "termination-log").write_text(found)


if __name__ == "__main__":
    main(*sys.argv[1:])
