"""Everything that the lab runs, fetched once into the user's cache folder."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from lab import debian
from lab.layout import BIN, CACHE
from lab.programs import LabError, run, say, side_by_side

KUBERNETES_VERSION = "1.34.3"
KUBERNETES = ("kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelet", "kubectl")

SYSTEM_PACKAGES = (
    *("iproute2", "iputils-ping", "iperf3", "ethtool", "util-linux", "procps", "openssl"),
    *("lvm2", "thin-provisioning-tools", "xfsprogs", "e2fsprogs", "kmod", "cpio"),
    *("buildah", "mmdebstrap"),
)
TEST_PACKAGES = ("chromium", "fonts-dejavu-core", "gcc", "libc6-dev", "git")

STABLE = CACHE / "trixie"
TESTING = CACHE / "forky"
PROMETHEUS = CACHE / "prometheus"
UDEV = CACHE / "udev"
CNI_PLUGINS = TESTING / "usr/lib/cni"


def once(folder: Path, recipe: object, fill: Callable[[Path], object]) -> Path:
    """Fill a folder, unless it was last filled, to the end, by the same recipe."""
    stamp = folder.with_name(f"{folder.name}.stamp")
    wanted = hashlib.sha256(repr(recipe).encode()).hexdigest()
    if not (folder.exists() and stamp.exists() and stamp.read_text() == wanted):
        stamp.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        stamp.write_text(wanted)
    return folder


def install(*, for_tests: bool) -> None:
    debian.release()
    BIN.mkdir(parents=True, exist_ok=True)
    side_by_side(lambda: _system(for_tests), lambda: _unpacked(for_tests), lambda: _from_conda(for_tests))


def _system(for_tests: bool) -> None:
    debian.install(SYSTEM_PACKAGES + (TEST_PACKAGES if for_tests else ()))
    debian.install_at_least("qemu-system-x86", "1:8")  # the first that emulates SR-IOV


def _unpacked(for_tests: bool) -> None:
    def fetch(folder: Path, suite: str, *packages: str) -> None:
        once(folder, (suite, packages), lambda into: debian.unpack(suite, packages, into))

    fetch(STABLE, "trixie", "etcd-server", "busybox-static", "linux-image-amd64>")
    # Only Debian's testing release has a containerd with NRI and CDI on, and plugins for CNI 1.1.
    fetch(TESTING, "forky", "containerd", "containernetworking-plugins")
    # For the VM alone: installing it would start a udevd on this machine.
    fetch(UDEV, debian.release(), "udev")
    _link(STABLE / "usr/bin" / name for name in ("etcd", "busybox"))
    _link(TESTING / "usr/bin" / name for name in ("containerd", "containerd-shim-runc-v2", "ctr"))
    if for_tests:
        # Installing it would start a server. conda-forge's is years old and has no promtool.
        fetch(PROMETHEUS, "trixie", "prometheus", "promtool")
        _link(PROMETHEUS / "usr/bin" / name for name in ("prometheus", "promtool"))


def _from_conda(for_tests: bool) -> None:
    parts = (f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client"))
    _provide("kubernetes", KUBERNETES, *parts)
    _provide("runc", ("runc",), "runc")
    _provide("helm", ("helm",), "kubernetes-helm")
    if for_tests:
        _provide("grpcurl", ("grpcurl",), "grpcurl")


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
    for program in programs:
        link = BIN / program.name
        if link.resolve() != program.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(program)
