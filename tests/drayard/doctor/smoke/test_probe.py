"""Each check passes on a sound device and fails on each fault. Only the kernel is made up."""

import ctypes
import os
import struct
import types

import pytest

from drayard.doctor.smoke import probe

MAC, PF, VF = "02:00:00:00:00:01", "0000:81:00.0", "0000:81:10.0"
SOUND = {
    "sys/class/net/net1/address": MAC,
    "sys/class/net/net1/operstate": "up",
    "sys/class/infiniband_verbs/uverbs3/ibdev": "mlx5_3",
    "sys/class/infiniband/mlx5_3/ports/1/state": "4: ACTIVE",
    **dict.fromkeys(
        ("dev/infiniband/uverbs3", "dev/vfio/vfio", "dev/vfio/14", "dev/kfd", "dev/dri/renderD128"),
        "",
    ),
}
FUNCTION = f"sys/bus/pci/devices/{VF}"
LINKS = {
    "sys/class/net/net1/device": FUNCTION,
    f"{FUNCTION}/physfn": PF,
    f"{FUNCTION}/driver": "vfio-pci",
    f"{FUNCTION}/iommu_group": "14",
}
LINK = f"link name=net1 mac={MAC} function_of={PF}"
VFIO = "vfio variable=ADDRESS"


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name, text in (SOUND | LINKS).items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(tmp_path / text) if name in LINKS else path.write_text(text)
    monkeypatch.setattr(probe, "SYS", tmp_path / "sys")
    monkeypatch.setattr(probe, "DEV", tmp_path / "dev")
    monkeypatch.setattr(probe, "LINK_SECONDS", 0)
    monkeypatch.setenv("ADDRESS", VF)
    return tmp_path


def passes(line):
    probe.main(*line.split())
    return (probe.DEV / "termination-log").read_text()


def fails(line):
    with pytest.raises(SystemExit) as ending:
        probe.main(*line.split())
    assert not (probe.DEV / "termination-log").exists()
    return ending.value.code


def test_a_sound_function_and_a_sound_rdma_device_pass(root):
    assert passes(LINK) == f"net1, the function {VF}, is up with the right MAC address"
    assert passes("rdma") == "uverbs3 opens, and mlx5_3 has an active port"


@pytest.mark.parametrize(
    ("line", "file", "text", "said"),
    [
        ("link name=net2", "dev/kfd", "", "there is no interface net2"),
        (LINK, "sys/class/net/net1/address", "02:00:00:00:00:02", f"should have {MAC}"),
        (LINK, "sys/class/net/net1/operstate", "lowerlayerdown", "net1 is lowerlayerdown"),
        (LINK, f"{FUNCTION}/physfn", None, f"no virtual function of {PF}"),
        ("rdma", "dev/infiniband/uverbs3", None, "has 0 of"),
        ("rdma", "dev/infiniband/uverbs4", "", "has 2 of"),
        ("rdma", "sys/class/infiniband/mlx5_3/ports/1/state", "5: ACTIVE_DEFER", "no active port"),
        ("vfio variable=OTHER", "dev/kfd", "", "no variable OTHER"),
        (VFIO, f"{FUNCTION}/driver", None, "not bound to vfio-pci"),
        (VFIO, "dev/vfio/vfio", None, "No such file"),
        (VFIO, "dev/vfio/14", None, "No such file"),
        (VFIO, "dev/vfio/14", "a plain file", "Inappropriate ioctl"),
        ("gpu vendor=amd", "dev/kfd", None, "kfd"),
        ("gpu vendor=intel", "dev/dri/renderD129", "", "has 2 of"),
        ("gpu vendor=intel", "dev/dri/renderD128", "a plain file", "Inappropriate ioctl"),
    ],
)
def test_each_fault_fails_with_its_cause(root, line, file, text, said):
    (root / file).unlink() if text is None else (root / file).write_text(text)
    assert said in fails(line)


def test_an_iommu_group_must_be_viable(root, monkeypatch):
    monkeypatch.setattr(probe.fcntl, "ioctl", lambda *_: struct.pack("II", 8, 0))
    assert "a driver of the host holds" in fails(VFIO)


def test_a_volume_must_be_mounted_have_its_size_and_keep_its_bytes(root, monkeypatch):
    stats = os.statvfs(root)
    size = stats.f_blocks * stats.f_frsize
    assert "nothing is mounted" in fails(f"volume path={root} size={size}")
    monkeypatch.setattr(os.path, "ismount", lambda path: True)
    for wrong in (size - 1, size * 2):
        assert "and the claim has" in fails(f"volume path={root} size={wrong}")
    with monkeypatch.context() as disk:
        disk.setattr(os, "posix_fadvise", lambda file, *_: os.pwrite(file, bytes(512), 0))
        assert "other bytes" in fails(f"volume path={root} size={size}")
    assert "read back" in passes(f"volume path={root} size={size}")


def test_cuda_must_start_and_see_one_gpu(root, monkeypatch):
    def library(error, gpus):
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))
        def count(into):
            into[0] = gpus
            return 0

        cuda = types.SimpleNamespace(cuInit=lambda flags: error, cuDeviceGetCount=count)
        monkeypatch.setattr(ctypes, "CDLL", lambda name: cuda)

    library(803, 1)
    assert "its error is 803" in fails("gpu vendor=nvidia")
    library(0, 8)
    assert "sees 8 GPUs" in fails("gpu vendor=nvidia")
    library(0, 1)
    assert passes("gpu vendor=nvidia") == "CUDA starts, and sees one GPU"
