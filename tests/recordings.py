"""Trees that other projects recorded on real machines. They lie beside the checkout."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HARDWARE = Path(__file__).resolve().parents[2] / "shared/hardware"
_KFD = "sys/class/kfd/kfd"

# The archive, the folder to take from it, and where that folder belongs under the root.
RECORDINGS = {
    "mi308": ("rocm-k8s-device-plugin/topology-parsing-mi308", "topology-parsing-mi308", _KFD),
    "mi210": (
        "rocm-k8s-device-plugin/topo-mi210-xgmi-pcie",
        "topo-mi210-xgmi-pcie",
        f"{_KFD}/topology",
    ),
    "mi25": ("rocm-k8s-device-plugin/topology-parsing", "topology-parsing", _KFD),
    "x722": ("hwloc/32intel64-2p8co2t+8ve", "32intel64-2p8co2t+8ve", ""),
    "i350": ("hwloc/32em64t-2n8c+dax+nvme+mic+dimms", "32em64t-2n8c+1mic", ""),
    "p100": ("ghw/linux-amd64-accel-nvidia", "", ""),
    "alder-lake": ("ghw/linux-amd64-415ee03b8c4d1c4f07ae2e9d8b3d3d6d", "", ""),
    "infiniband": ("gpud/sys-class-infiniband-h100", "", "sys/class"),
    "procfs": ("procfs/sys-subset", "", ""),
}
# Thousands of files that nothing reads.
_UNREAD = ("caches", "*_links", "system/memory", "cache/index*", "power", "msi_irqs")


def hardware(name):
    """A file or folder among the recordings."""
    if not HARDWARE.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{HARDWARE} is absent")
    return HARDWARE / name


@functools.cache
def recording(name):
    """A root for `Host(recording=...)` and `inspect --root`. Tests share it, so change nothing."""
    folder = Path(tempfile.mkdtemp(prefix=f"drayard-{name}-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    archive, inner, place = RECORDINGS[name]
    (folder / "archive").mkdir()
    unread = [f"--exclude={pattern}" for pattern in _UNREAD]
    command = ["tar", "-xmzf", hardware(f"{archive}.tar.gz"), "--no-same-owner", *unread]
    subprocess.run(command, cwd=folder / "archive", check=True)
    root = folder / "root"
    (root / place).parent.mkdir(parents=True, exist_ok=True)
    (folder / "archive" / inner).rename(root / place)
    return root
