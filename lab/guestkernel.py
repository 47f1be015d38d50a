"""The VM's kernel, made ready to boot: its modules indexed, and an initramfs."""

import lzma
import shutil
from collections.abc import Sequence
from pathlib import Path

from lab import debian, layout, tools
from lab.programs import attempt, run

FOR_THE_ROOT = (
    "virtio_pci",
    "virtio_blk",
    "9pnet_virtio",
    "9p",
    "crc32c_generic",
    "ext4",
    "overlay",
)
AT_BOOT = (
    *("igb", "igbvf", "nvme", "virtio-gpu"),
    *("dm-thin-pool", "dm-raid", "raid1", "loop", "xfs", "btrfs"),
    *("dm-crypt", "xts", "gf128mul", "crypto_simd"),
    *("bridge", "veth", "macvlan"),
    *("vfio-pci", "vfio_iommu_type1"),
)
# The kernel loads these when they are first used.
ON_DEMAND = (
    *("8021q", "bonding", "ipvlan", "vxlan", "dummy"),
    *("rdma_rxe", "ib_uverbs", "ib_umad", "ib_ipoib", "rdma_ucm"),
    *("ifb", "sch_tbf", "sch_ingress", "cls_u32", "act_mirred"),
    *("algif_skcipher", "dm-snapshot", "dm-multipath", "dm-round-robin", "scsi_debug", "sd_mod"),
)


def prepare() -> Path:
    """A folder with `vmlinuz`, `initramfs` and `lib/modules`."""
    (kernel,) = tools.STABLE.glob("boot/vmlinuz-*")
    init = (layout.SCRIPTS / "initramfs").read_text()
    inputs = (kernel.name, init, FOR_THE_ROOT, AT_BOOT, ON_DEMAND)
    return tools.once(
        layout.CACHE / "kernel", inputs, lambda folder: _fill(folder, kernel, tools.STABLE)
    )


def prepare_testing() -> Path:
    """The same for the kernel of Debian's testing release, whose soft RoCE works in pods."""

    def fill(folder: Path) -> None:
        packages = folder / "packages"
        debian.unpack("forky", ["linux-image-amd64+"], packages)
        (kernel,) = packages.glob("usr/lib/modules/*/vmlinuz")
        _fill(folder, kernel, packages)
        shutil.rmtree(packages)

    inputs = ((layout.SCRIPTS / "initramfs").read_text(), FOR_THE_ROOT)
    return tools.once(layout.CACHE / "kernel-testing", inputs, fill)


def _fill(folder: Path, kernel: Path, packages: Path) -> None:
    shutil.copy(kernel, folder / "vmlinuz")
    (folder / "lib").mkdir()
    run("cp", "-al", packages / "usr/lib/modules", folder / "lib")
    (version,) = (path.name for path in (folder / "lib/modules").iterdir())

    def files_of(modules: Sequence[str]) -> list[Path]:
        """A newer kernel may have done away with some."""
        steps = attempt(
            "modprobe", "-d", folder, "-S", version, "-a", "--show-depends", *modules
        ).stdout
        words = (line.split() for line in steps.splitlines())
        return list(dict.fromkeys(Path(step[1]) for step in words if step[0] == "insmod"))

    run("depmod", "-b", folder, version)
    # Decompress them here, once, and not under emulation at each boot.
    for packed in files_of((*FOR_THE_ROOT, *AT_BOOT, *ON_DEMAND, "virtio_net")):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    run("depmod", "-b", folder, version)

    root = folder / "initramfs.d"
    for name in ("bin", "modules"):
        (root / name).mkdir(parents=True)
    shutil.copy(layout.BIN / "busybox", root / "bin")
    shutil.copy(layout.SCRIPTS / "initramfs", root / "init")
    for order, module in enumerate(files_of(FOR_THE_ROOT)):
        shutil.copy(module, root / "modules" / f"{order:02}-{module.name}")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    run("cpio", "-o", "-H", "newc", "-O", folder / "initramfs", stdin=names, cwd=root)
