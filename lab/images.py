"""The images that every node holds from its boot."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from lab import layout, tools
from lab.oci import Image, Layer
from lab.programs import Word, background, run, wait_for

# Debian's busybox under the public image's name, so that an example runs here as it does anywhere.
BUSYBOX = "docker.io/library/busybox:1.37"
TOOLS = "localhost/tools:lab"
POSTGRES = "localhost/postgres:lab"
FAST_PATH = "localhost/fast-path:lab"
DRAYARD = "localhost/drayard:lab"

TOOL_PROGRAMS = ("iperf3", "ip", "tc", "ethtool", "fio")
POSTGRES_PROGRAMS = (
    *("postgres", "initdb", "pg_ctl", "pg_checksums"),
    *("psql", "pgbench", "pg_amcheck", "pg_isready"),
)
FAST_PATH_PROGRAMS = (
    *("dpdk-testpmd", "rdma", "ibv_devices", "ibv_devinfo"),
    *("ibv_rc_pingpong", "rping", "ib_write_bw"),
)
IMPORT: Sequence[Word] = ("-n", "k8s.io", "images", "import", "--local")


def _pack(root: Path) -> Layer:
    run("tar", "-C", root, "-cf", root.with_suffix(".tar"), ".")
    return Layer.of(root.with_suffix(".tar"))


def _busybox_layer(root: Path) -> Layer:
    for name in ("bin", "etc", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
    shutil.copy(layout.BIN / "busybox", root / "bin")
    for applet in set(run("busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    return _pack(root)


def _tools_layer(root: Path) -> Layer:
    (root / "usr/bin").mkdir(parents=True)
    for name in TOOL_PROGRAMS:
        program = shutil.which(name) or name
        shutil.copy(program, root / "usr/bin")
        for library in re.findall(r"/(\S+) \(0x", run("ldd", program)):
            (root / library).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"/{library}", root / library)
    return _pack(root)


def _copy_programs(
    packages: Path, root: Path, programs: Sequence[Path], plugins: Iterable[Path]
) -> None:
    """Copy programs out of unpacked packages, with their plugins and the libraries of both."""
    libraries = packages / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    files = {*programs, *plugins}
    for file in list(files):
        listed = run(loader, "--library-path", libraries, "--list", file)
        files.update(map(Path, re.findall(r"(/\S+) \(0x", listed)))
    for file in files:
        target = root / file.relative_to(packages)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    for folder in ("lib64", "usr/bin"):
        (root / folder).mkdir(exist_ok=True)
    (root / "lib64" / loader.name).symlink_to("/" / loader.relative_to(packages))
    for program in programs:
        if not (link := root / "usr/bin" / program.name).exists():
            link.symlink_to("/" / program.relative_to(packages))


def _postgres_layer(root: Path) -> Layer:
    """The server and its tools, without the JIT compiler, which is most of the package's weight."""
    (home,) = tools.POSTGRES.glob("usr/lib/postgresql/*")
    programs = [home / "bin" / name for name in POSTGRES_PROGRAMS]
    extensions = [home / f"lib/{name}.so" for name in ("plpgsql", "dict_snowball", "amcheck")]
    _copy_programs(tools.POSTGRES, root, programs, extensions)
    for data in ("usr/share/postgresql", "usr/share/zoneinfo/Etc"):
        shutil.copytree(tools.POSTGRES / data, root / data)
    return _pack(root)


def _fast_path_layer(root: Path) -> Layer:
    """DPDK's testpmd with the driver for igb, and the RDMA tools with the one for soft RoCE."""
    libraries = tools.FAST_PATH / "usr/lib/x86_64-linux-gnu"
    programs = [tools.FAST_PATH / "usr/bin" / name for name in FAST_PATH_PROGRAMS]
    drivers = [
        *libraries.glob("dpdk/pmds-*/librte_net_e1000.so.*.*"),
        *libraries.glob("dpdk/pmds-*/librte_mempool_ring.so.*.*"),
        *libraries.glob("libibverbs/librxe-*.so"),
        *libraries.glob("libibverbs/libsiw-*.so"),
    ]
    _copy_programs(tools.FAST_PATH, root, programs, drivers)
    (root / "etc/libibverbs.d").mkdir(parents=True)
    for name in ("rxe", "siw"):
        (root / f"etc/libibverbs.d/{name}.driver").write_text(f"driver {name}\n")
    return _pack(root)


def make_store(drayard: Image) -> Path:
    """Unpack the images once, into a containerd folder of which each node gets a copy."""
    store = layout.RUN / "store"
    with tempfile.TemporaryDirectory(dir="/run") as name:
        scratch = Path(name)
        settings = {
            "Cmd": ["sleep", "2147483647"],
            "Env": ["PATH=/usr/bin:/bin"],
            # A container's first process ignores SIGTERM, which would add 30 s to each delete.
            "StopSignal": "SIGKILL",
        }
        busybox = _busybox_layer(scratch / "busybox")
        wanted = {
            BUSYBOX: Image(settings, (busybox,)),
            TOOLS: Image(settings, (busybox, _tools_layer(scratch / "tools"))),
            POSTGRES: Image(settings, (busybox, _postgres_layer(scratch / "postgres"))),
            FAST_PATH: Image(settings, (busybox, _fast_path_layer(scratch / "fast-path"))),
            DRAYARD: drayard,
        }

        socket, config = scratch / "socket", scratch / "config.toml"
        unwanted = [
            "grpc.v1.cri",
            "cri.v1.images",
            "cri.v1.runtime",
            "nri.v1.nri",
            "internal.v1.opt",
        ]
        config.write_text(
            f"version = 3\ndisabled_plugins = {[f'io.containerd.{name}' for name in unwanted]}\n"
        )
        log = layout.LOGS / "store.log"
        folders = ("--root", store, "--state", scratch / "state")
        with background("containerd", "-c", config, "-a", socket, *folders, log=log):
            wait_for(f"containerd (see {log})", socket.exists)
            for name, image in wanted.items():
                run("ctr", "-a", socket, *IMPORT, image.save(scratch / "image.tar", name))
    return store
