"""One command in a throwaway VM that has no Kubernetes and no network, and needs no lab.

    python -m lab.bare_vm [--testing] .venv/bin/pytest tests/cni/attach/soft_roce_in_a_bare_vm.py

It is for tests that change the whole kernel, such as its RDMA mode, or that need a newer one. With
the lab's kernel it has the module fake_hca, which makes InfiniBand cards of its two SR-IOV NICs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lab import debian, guestkernel, layout, tools, vm
from lab.programs import quoted, run

_STATUS = "bare-vm: exit status "
_BUILD_TOOLS = (
    "make",
    "base-files",
    "dash",
    "coreutils",
    "sed",
    "grep",
    "findutils",
    "diffutils",
    "mawk",
)


def main(arguments: Sequence[str]) -> int:
    testing = arguments[:1] == ["--testing"]
    kernel = guestkernel.prepare_testing() if testing else guestkernel.prepare()
    with tempfile.TemporaryDirectory() as scratch:
        tree, disk = Path(scratch, "tree"), Path(scratch, "root.img")
        for name in ("upper/usr/lib", "work", "var/lib", "var/log"):
            (tree / name).mkdir(parents=True)
        (tree / "upper/usr/lib/modules").symlink_to(kernel / "lib/modules")
        if not testing:
            shutil.copy(_fake_hca(kernel), tree / "var/lib")
        settings = [f"{name}={os.environ[name]}" for name in ("PATH", "HOME")]
        command = ["env", "-C", Path.cwd(), *settings, *arguments[testing:]]
        (tree / "var/lib/command").write_text(quoted(command))
        run("mkfs.ext4", "-q", "-d", tree, disk, "1G")
        return _boot(kernel, disk)


def _boot(kernel: Path, disk: Path) -> int:
    options = "console=ttyS0 loglevel=3 panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0"
    command = [
        *("setpriv", "--pdeathsig=KILL", *vm.qemu(), "-M", "q35", "-accel", "tcg", "-m", "1500M"),
        *("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"),
        *("-device", "intel-iommu,intremap=on"),
        *("-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio"),
        *("-kernel", kernel / "vmlinuz", "-initrd", kernel / "initramfs"),
        *("-append", f'{options} intel_iommu=on iommu=pt GUEST="{layout.SCRIPTS}/bare-guest"'),
        *vm.share("root", "/", "readonly=on"),
        *("-drive", f"file={disk},if=virtio,format=raw,cache=unsafe"),
    ]
    for number in (1, 2):
        command += ["-device", f"pcie-root-port,id=port{number},chassis={number}"]
        command += ["-device", f"igb,bus=port{number},romfile="]
    status = 1
    with subprocess.Popen(
        list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace"
    ) as process:
        for line in process.stdout or ():
            sys.stdout.write(line)
            sys.stdout.flush()
            if line.startswith(_STATUS):
                status = int(line.removeprefix(_STATUS))
    return status


def _fake_hca(kernel: Path) -> Path:
    """Built with the compiler and the headers of the kernel's own release."""
    source = layout.SCRIPTS / "fake_hca.c"
    (version,) = (path.name for path in (kernel / "lib/modules").iterdir())
    packages = [f"{name}+" for name in (f"linux-headers-{version}", *_BUILD_TOOLS)]
    root = tools.once(
        layout.CACHE / "kernel-headers",
        packages,
        lambda into: debian.unpack("trixie", packages, into),
    )

    def build(folder: Path) -> None:
        shutil.rmtree(work := root / "tmp/module", ignore_errors=True)
        work.mkdir()
        shutil.copy(source, work)
        (work / "Kbuild").write_text("obj-m := fake_hca.o\n")
        (work / "awk").symlink_to("/usr/bin/mawk")  # which only its installation would link
        make = ("make", "-C", f"/usr/src/linux-headers-{version}", "M=/tmp/module")
        run("chroot", root, "env", "PATH=/usr/bin:/tmp/module", *make)
        shutil.copy(work / "fake_hca.ko", folder)

    return (
        tools.once(layout.CACHE / "fake-hca", (version, source.read_text()), build) / "fake_hca.ko"
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
