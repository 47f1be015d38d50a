"""Everything that the lab runs, fetched once into the user's cache folder."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lab import debian
from lab.layout import BIN, CACHE, CHECKOUT
from lab.programs import LabError, run, say, side_by_side

KUBERNETES_VERSION = "1.34.3"
KUBERNETES = (
    *("kube-apiserver", "kube-scheduler", "kube-controller-manager"),
    *("kubelet", "kube-proxy", "kubectl"),
)

SYSTEM_PACKAGES = (
    *("iproute2", "iputils-ping", "iperf3", "ethtool", "util-linux", "procps", "openssl"),
    *("lvm2", "thin-provisioning-tools", "xfsprogs", "e2fsprogs", "kmod", "cpio"),
    *("cryptsetup-bin", "btrfs-progs", "fio", "iptables"),
    *("buildah", "mmdebstrap", "git"),
)
# Of dpdk-dev, only testpmd is wanted, with the libraries that it links to and the driver for igb.
FAST_PATH_PACKAGES = (
    *("dpdk-dev", "librte-net-e1000-25+", "librte-mempool-ring25", "librte-net-bond25+"),
    *("librte-net-bnxt25+", "librte-net-dpaa25+", "librte-net-i40e25+", "librte-net-ice25+"),
    *(
        "librte-net-ixgbe25+",
        "librte-net-iavf25+",
        "librte-net-mlx5-25+",
        "librte-crypto-scheduler25+",
    ),
    *("librte-bitratestats25+", "librte-bpf25+", "librte-gro25+", "librte-gso25+"),
    *("librte-latencystats25+", "librte-pdump25+", "librte-cmdline25+", "libjansson4"),
    *("perftest+", "rdmacm-utils", "ibverbs-utils", "ibverbs-providers+", "iproute2+"),
)
TEST_PACKAGES = ("chromium", "fonts-dejavu-core", "gcc", "libc6-dev")

STABLE = CACHE / "trixie"
TESTING = CACHE / "forky"
PROMETHEUS = CACHE / "prometheus"
WHEELS = CACHE / "wheels"
UDEV = CACHE / "udev"
QEMU = CACHE / "qemu"
POSTGRES = CACHE / "postgres"
FAST_PATH = CACHE / "fast-path"
CNI_PLUGINS = TESTING / "usr/lib/cni"


def once(folder: Path, inputs: object, fill: Callable[[Path], object]) -> Path:
    """Fill a folder, unless it was last filled, to the end, from the same inputs."""
    stamp = folder.with_name(f"{folder.name}.stamp")
    wanted = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not (folder.exists() and stamp.exists() and stamp.read_text() == wanted):
        stamp.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        stamp.write_text(wanted)
    return folder


def install_for_lab() -> None:
    debian.release()
    side_by_side(lambda: _system(SYSTEM_PACKAGES), _for_nodes, _kubernetes)


def install_for_tests() -> None:
    debian.release()
    packages = SYSTEM_PACKAGES + TEST_PACKAGES
    side_by_side(lambda: _system(packages), _for_nodes, _kubernetes, _prometheus, _wheels)
    _provide("grpcurl", ("grpcurl",), "grpcurl")


def install_without_root() -> None:
    """What the tests that need no root run."""
    side_by_side(_helm, _prometheus)


def _system(packages: Sequence[str]) -> None:
    debian.install(packages)
    # Before 10.0.6, which Debian 12 has not, a virtual function gets no carrier.
    _unpack(QEMU, "trixie", "qemu-system-x86+")


def _unpack(folder: Path, suite: str, *packages: str) -> None:
    once(folder, (suite, packages), lambda into: debian.unpack(suite, packages, into))


def _for_nodes() -> None:
    _unpack(STABLE, "trixie", "etcd-server", "busybox-static", "linux-image-amd64>")
    # Only Debian's testing release has a containerd with NRI and CDI on, and plugins for CNI 1.1.
    _unpack(TESTING, "forky", "containerd", "containernetworking-plugins")
    # For the VM alone: installing it would start a udevd on this machine.
    _unpack(UDEV, debian.release(), "udev")
    _unpack(POSTGRES, "trixie", "postgresql+")
    _unpack(FAST_PATH, "trixie", *FAST_PATH_PACKAGES)
    _link(STABLE / "usr/bin" / name for name in ("etcd", "busybox"))
    _link(TESTING / "usr/bin" / name for name in ("containerd", "containerd-shim-runc-v2", "ctr"))


def _prometheus() -> None:
    """Unpacked, because installing it would start a server. conda-forge's has no promtool."""
    programs = ("prometheus", "promtool")
    if not all(map(shutil.which, programs)):
        _unpack(PROMETHEUS, "trixie", *programs)
        _link(PROMETHEUS / "usr/bin" / name for name in programs)


def _kubernetes() -> None:
    parts = (f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client"))
    _provide("kubernetes", KUBERNETES, *parts)
    _provide("runc", ("runc",), "runc")
    _helm()


def _helm() -> None:
    _provide("helm", ("helm",), "kubernetes-helm")


def _wheels() -> None:
    """For the test that installs the package, inside a lab that reaches no index."""
    lock = CHECKOUT / "requirements.lock"

    def download(folder: Path) -> None:
        say(f"downloading the wheels of {lock.name} and hatchling into {folder}")
        for wanted in (("-r", lock), ("hatchling",)):
            run(sys.executable, "-m", "pip", "download", "--dest", folder, *wanted)

    once(WHEELS, (lock.read_text(), sys.version_info[:2]), download)


def _provide(group: str, programs: tuple[str, ...], *packages: str) -> None:
    """Take a group of programs from PATH only if all are there, so that their versions agree."""
    found = [Path(path) for name in programs if (path := shutil.which(name))]
    if len(found) == len(programs):
        _link(path for path in found if path.parent != BIN)
        return

    def create(prefix: Path) -> None:
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if conda is None:
            raise LabError(
                f"the lab needs {', '.join(programs)}. Put them on PATH, or install micromamba, "
                f"mamba or conda, and the lab will get {' '.join(packages)} from conda-forge"
            )
        say(f"installing from conda-forge into {prefix}: {' '.join(packages)}")
        prefix.rmdir()
        run(conda, "create", "-qy", "-p", prefix, "--override-channels", "-cconda-forge", *packages)

    prefix = once(CACHE / "conda" / group, packages, create)
    _link(prefix / "bin" / name for name in programs)


def _link(programs: Iterable[Path]) -> None:
    BIN.mkdir(parents=True, exist_ok=True)
    for program in programs:
        link = BIN / program.name
        if link.resolve() != program.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(program)
