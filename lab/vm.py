"""The node that is a QEMU guest: two PCIe roots, each with an SR-IOV NIC, a GPU and disks."""

import json
import shutil
import socket
from pathlib import Path

from lab import guestkernel, layout, nodes, tools
from lab.machines import CONTROL, VirtualMachine
from lab.programs import LabError, Word, run, say, wait_for

GUEST = VirtualMachine(layout.VM)
QEMU = CONTROL.service("qemu")
CONSOLE = layout.LOGS / "vm-console.log"
MONITOR = "/run/qemu.sock"
DISK_SIZE = "8G"
BLANK_SIZE = "2G"
BLANK_DISKS = (("blank0a", "blank0b"), ("blank1a", "blank1b"))
"""The serial numbers of the disks that have no volume group, on each PCIe root."""

LVM_CONFIG = """\
activation { monitoring = 0 }
backup { backup = 0 archive = 0 }
"""
# Not the rules that rename NICs or change their addresses behind a test's back.
UDEV_RULES = ("50-udev-default", "60-block", "60-persistent-storage")


def define(store: Path) -> None:
    kernel = guestkernel.prepare()
    _make_root_disk(kernel, store)
    for number in range(3):
        run("ip", "tuntap", "add", f"vm-eth{number}", "mode", "tap")
        nodes.plug_in(GUEST.name, f"eth{number}")
    for side in (0, 1):
        run("truncate", "-s", DISK_SIZE, GUEST.folder / f"nvme{side}.img")
        for serial in BLANK_DISKS[side]:
            run("truncate", "-s", BLANK_SIZE, GUEST.folder / f"{serial}.img")
    options = [
        "console=ttyS0 quiet panic=-1 maxcpus=1 net.ifnames=0 intel_iommu=on iommu=pt",
        # Checks and defences that cost much under emulation.
        "mitigations=off cryptomgr.notests no_timer_check tsc=reliable init_on_alloc=0 audit=0",
        "nowatchdog apparmor=0 cgroup_disable=rdma,misc",
        f'GUEST="{layout.SCRIPTS}/guest" FOLDER="{GUEST.folder}"',
    ]
    QEMU.define(
        [
            # Its two threads run a whole node, and would starve among those of a hundred pods.
            *("nice", "-n", "-8", *qemu()),
            *("-M", "q35", "-accel", "tcg", "-smp", "2,sockets=2"),
            *("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"),  # the least that DPDK runs on
            *("-device", "intel-iommu,intremap=on"),
            *("-m", "4G", "-nodefaults", "-display", "none", "-no-reboot"),
            *("-qmp", f"unix:{MONITOR},server=on,wait=off"),
            *("-serial", f"file:{CONSOLE}", "-append", " ".join(options)),
            *("-kernel", kernel / "vmlinuz", "-initrd", kernel / "initramfs"),
            *share("root", "/", "readonly=on"),
            *share("checkout", layout.CHECKOUT, "readonly=on"),
            *share("logs", layout.LOGS, "readonly=off"),
            *_drive("root"),
            *("-device", "virtio-blk-pci,bus=pcie.0,drive=root"),
            *_cable(0),
            *("-device", "virtio-net-pci,bus=pcie.0,netdev=eth0,romfile="),
            *_pcie_root(0),
            *_pcie_root(1),
        ]
    )


def qemu() -> list[Word]:
    """It is from another release of Debian, so it runs on that one's libraries."""
    usr = tools.QEMU / "usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    return [
        *("env", f"QEMU_MODULE_DIR={libraries}/qemu"),
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        *(usr / "bin/qemu-system-x86_64", "-L", usr / "share/qemu", "-L", usr / "share/seabios"),
    ]


def share(tag: str, path: Word, access: str) -> list[str]:
    return [
        *("-fsdev", f"local,id={tag},path={path},security_model=none,multidevs=remap,{access}"),
        *("-device", f"virtio-9p-pci,bus=pcie.0,fsdev={tag},mount_tag={tag}"),
    ]


def _drive(name: str) -> list[str]:
    path = GUEST.folder / f"{name}.img"
    speed = "cache=unsafe,discard=unmap,detect-zeroes=unmap"
    return ["-drive", f"file={path},id={name},if=none,format=raw,{speed}"]


def _cable(number: int) -> list[str]:
    return ["-netdev", f"tap,id=eth{number},ifname=vm-eth{number},script=no,downscript=no"]


def _pcie_root(side: int) -> list[str]:
    devices = [
        f"igb,netdev=eth{side + 1},romfile=",
        "virtio-gpu-pci",
        f"nvme,drive=nvme{side},serial=vg{side}",
        *(f"nvme,drive={serial},serial={serial}" for serial in BLANK_DISKS[side]),
    ]
    options = [
        *("-object", f"memory-backend-ram,id=ram{side},size=2G"),
        *("-numa", f"node,cpus={side},memdev=ram{side}"),
        *("-device", f"pxb-pcie,id=root{side},bus=pcie.0,bus_nr={64 + 64 * side},numa_node={side}"),
        *_cable(side + 1),
        *(word for name in (f"nvme{side}", *BLANK_DISKS[side]) for word in _drive(name)),
    ]
    for chassis, device in enumerate(devices, start=1 + side * len(devices)):
        options += ["-device", f"pcie-root-port,id=port{chassis},bus=root{side},chassis={chassis}"]
        options += ["-device", f"{device},bus=port{chassis}"]
    return options


def _make_root_disk(kernel: Path, store: Path) -> None:
    """Fill the disk here, because the VM would take minutes to unpack the images."""
    tree = GUEST.folder / "tree"
    upper = tree / "upper"
    nodes.define(
        GUEST,
        upper,
        # That rule would ask systemd to activate volume groups.
        {"etc/lvm/lvmlocal.conf": LVM_CONFIG, "etc/udev/rules.d/69-lvm.rules": ""},
        CHECKOUT=layout.CHECKOUT,
        LOGS=layout.LOGS,
        MODULES=" ".join(guestkernel.AT_BOOT),
    )
    _add_udev(upper)
    (upper / "usr/lib/modules").symlink_to(kernel / "lib/modules")
    for name in ("work", "var/lib", "var/log"):
        (tree / name).mkdir(parents=True)
    run("cp", "-al", store, tree / "var/lib/containerd")
    lazy = "lazy_itable_init=0,lazy_journal_init=0"
    run("mkfs.ext4", "-q", "-E", lazy, "-d", tree, GUEST.folder / "root.img", "16G")
    shutil.rmtree(tree)


def _add_udev(root: Path) -> None:
    package = tools.UDEV if (tools.UDEV / "bin").exists() else tools.UDEV / "usr"
    for name in ("usr/bin", "usr/lib/systemd", "etc/udev/rules.d"):
        (root / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(package / "bin/udevadm", root / "usr/bin")
    (root / "usr/lib/systemd/systemd-udevd").symlink_to("/usr/bin/udevadm")
    for rule in (package / "lib/udev/rules.d").iterdir():
        text = rule.read_text() if rule.stem in UDEV_RULES else ""
        (root / "etc/udev/rules.d" / rule.name).write_text(text)


def _answers() -> bool:
    try:
        return GUEST.attempt("true", timeout=30).returncode == 0
    except (OSError, LabError):
        return False


def wait_until_booted() -> None:
    """A boot under emulation hangs now and then, so start again if it takes far too long."""
    try:
        wait_for("the VM to boot", _answers, 150)
    except LabError:
        say(f"the VM hangs; booting it again. Its console ended:\n{CONSOLE.read_text()[-500:]}")
        QEMU.restart()
        wait_for(f"the VM to boot (see {CONSOLE})", _answers, 300)


def reset() -> None:
    """Cut the VM's power, and wait until its kubelet is back. What it had synced stays."""
    QEMU.restart()
    wait_until_booted()
    boot = GUEST.read("/proc/sys/kernel/random/boot_id").strip()
    reported = ("kubectl", "get", "node", GUEST.name, "-ojsonpath={.status.nodeInfo.bootID}")
    wait_for("the VM's kubelet to report the new boot", lambda: run(*reported) == boot, 600)
    nodes.wait_until_ready(GUEST.name)


def set_link(nic: str, *, up: bool) -> None:
    """Pull a NIC's cable, or plug it in again."""
    # The guest's names do not follow the order of the PCIe roots.
    set_cable(int(GUEST.read(f"/sys/class/net/{nic}/device/numa_node")), up=up)


def set_cable(side: int, *, up: bool) -> None:
    """The same by NUMA node, for a NIC that is inside a pod."""
    commands = {"qmp_capabilities": {}, "set_link": {"name": f"eth{side + 1}", "up": up}}
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(MONITOR)
        messages = map(json.loads, monitor.makefile())
        for command, arguments in commands.items():
            monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            reply = next(m for m in messages if "return" in m or "error" in m)
            if "error" in reply:
                raise LabError(f"QEMU refused {command}: {reply['error']['desc']}")
