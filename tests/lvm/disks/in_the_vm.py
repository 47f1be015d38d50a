"""What needs the VM's kernel and is too slow there for `make test`: every kind of disk that is not
blank, RAID's sizes, and the kills for thin pools and thin volumes.

It runs inside the VM, on SCSI disks that it makes in memory. docs/design/development.md has the
command.
"""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from dra.base.errors import Problem
from dra.host.machine import Host
from lab import layout
from lab.programs import attempt, run, wait_for
from lab.vm import LVM_CONFIG
from lvm.api.sizes import MIB
from lvm.backend import capacity
from lvm.disks.intake import Intake
from lvm.disks.pools import Pools
from lvm.driver import StorageDriver
from tests.faults import every_point
from tests.lvm import rig
from tests.lvm.disks.kills import fused
from tests.lvm.rig import Node, answer, claim, prepare, unprepare

pytestmark = pytest.mark.timeout(3600)

RULE = {"match": {"model": "scsi_debug"}}
THIN = {"name": "ssd", "default": True, "type": "thin", "disks": RULE}
THIN["thin-pool"] = {"name": "pool", "overprovision-ratio": 5}
THICK = {"name": "thick", "volume-group": "drayard-ssd", "spare-gb": 0}
POOL = "drayard-ssd/pool"
OWN_SYSTEM = 'global { system_id_source = "lvmlocal" } local { system_id = "tests" }'
"""So the VM's agent does not see these groups, and its sweep leaves their volumes alone."""


def config(*classes):
    lvm = ["env", f"LVM_SYSTEM_DIR={os.environ['LVM_SYSTEM_DIR']}", "lvm"]
    return rig.config(*classes, **{"lvm-command-prefix": lvm})


class RealNode(Node):
    def host(self):
        return Host()

    async def start(self, host=None):
        """One pass of a freshly started agent. Gives its messages."""
        driver = self.driver(host)
        host, volumes = driver.context.host, driver.volumes
        intake = Intake(host, self.folders.state, lambda: self.config, volumes)
        pools = Pools(host, volumes, mock.AsyncMock(return_value=0))
        return [notice.message for work in (intake, pools) async for notice in work.reconcile()]

    async def volumes(self):
        report = await self.driver().volumes.report_cache.fresh()
        return report.groups["drayard-ssd"].volumes


@pytest.fixture
def node(tmp_path, monkeypatch):
    assert layout.in_the_vm(), "this changes the machine's disks"
    (tmp_path / "lvm.conf").write_text(LVM_CONFIG + OWN_SYSTEM)
    monkeypatch.setenv("LVM_SYSTEM_DIR", str(tmp_path))
    with tempfile.TemporaryDirectory(prefix="lvm-") as folder:
        node = RealNode(Path(folder))
        node.config = config(THIN, THICK)
        yield node


@contextlib.contextmanager
def scsi_disks(count, *options):
    def found():
        disks = sorted(f"/dev/{path.name}" for path in Path("/dev").glob("sd?"))
        return disks if len(disks) == count else None

    run("modprobe", "sd_mod")
    run("modprobe", "scsi_debug", "dev_size_mb=320", f"add_host={count}", *options)
    try:
        disks = wait_for("the SCSI disks", found)
        attempt("udevadm", "settle")
        yield disks
    finally:
        attempt("vgremove", "--force", "--yes", "drayard-ssd")
        wait_for("the module to go", lambda: not attempt("rmmod", "scsi_debug").returncode)


@pytest.fixture
def device(node, request):
    with scsi_disks(1, *getattr(request, "param", ())) as (device,):
        yield device


async def verdict(node, device):
    found = await StorageDriver.inspect(node.host(), node.config, [], node.folders)
    row = next(row for row in found.withheld if row.label == Path(device).name)
    return f"{row.status}: {row.reason}"


def write(device, data):
    with Path(device).open("r+b") as file:
        file.write(data)
        os.fsync(file.fileno())


def spoilers(device, folder):
    """By what `inspect` must say: the commands that make a blank disk unfit, and that undo it."""
    return [
        ("signature: ext4", f"mkfs.ext4 -q {device}", ""),
        ("signature: xfs", f"mkfs.xfs -qf {device}", ""),
        ("signature: LVM2_member", f"pvcreate {device}", ""),
        ("in volume group theirs", f"vgcreate theirs {device}", "vgremove theirs"),
        ("signature: dos", rf"printf '\125\252' | dd of={device} bs=1 seek=510 conv=fsync", ""),
        ("signature: swap", f"mkswap {device}", ""),
        (
            "signature: crypto_LUKS",
            f"printf key | cryptsetup luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 {device} -",  # noqa: E501
            "",
        ),
        ("has partitions", f"addpart {device} 1 2048 2048", f"delpart {device} 1"),
        ("in use as swap", f"mkswap {device}; swapon {device}", f"swapoff {device}"),
        ("is mounted on", f"mkfs.ext4 -q {device}; mount {device} {folder}", f"umount {folder}"),
        (
            "is mounted on",
            f"touch {folder}/raw; mount --bind {device} {folder}/raw",
            f"umount {folder}/raw",
        ),
        ("held by loop", f"losetup -f {device}", f"losetup -d $(losetup -nO NAME -j {device})"),
        (
            "held by dm-",
            f"dmsetup create theirs --table '0 2048 linear {device} 0'",
            "dmsetup remove --retry theirs",
        ),
        ("read-only", f"blockdev --setro {device}", f"blockdev --setrw {device}"),
    ]


@contextlib.contextmanager
def held_open(device):
    with Path(device).open("rb") as handle:
        holder = subprocess.Popen(["sleep", "600"], stdin=handle)
    try:
        yield holder.pid
    finally:
        holder.kill()
        holder.wait()


async def test_every_kind_of_disk_that_is_not_blank_is_refused(node, device, tmp_path):
    assert (await verdict(node, device)).startswith("planned")
    for reason, spoil, undo in spoilers(device, tmp_path):
        run("sh", "-ec", spoil)
        try:
            (message,) = await node.start()
        finally:
            run("sh", "-ec", f"{undo or ':'}; wipefs -af {device}")
        assert reason in message.partition("is not taken: ")[2]

    with held_open(device) as pid:
        assert f"open in process {pid} (sleep)" in (await node.start())[0]
    assert "drayard" not in run("vgs")


@pytest.mark.parametrize(
    ("count", "options", "said"),
    [
        (2, ["vpd_use_hostno=0"], "one path of a multipath device"),
        (1, ["removable=1"], "it is removable"),
        (1, ["wp=1"], "it is read-only"),
        (1, ["opts=2", "medium_error_start=8"], "a probe failed"),
    ],
)
async def test_scsi_disks(node, count, options, said):
    with scsi_disks(count, *options) as disks:
        for disk in disks:
            assert said in await verdict(node, disk)


@pytest.mark.parametrize(
    "options", [["--type=raid1"], ["--type=raid10"], ["--type=raid5", "--stripes=3"]], ids=str
)
async def test_a_raid_class_can_make_what_it_publishes_and_no_more(node, options):
    node.config = config({"name": "ssd", "disks": RULE, "lvcreate-options": options, "spare-gb": 0})
    create = ["lvcreate", "-an", "-Zn", "drayard-ssd", *options, "--size"]
    with scsi_disks(4, "per_host_store=1", "dev_size_mb=80"):
        await node.start()
        report = await node.driver().volumes.report_cache.fresh()
        space = capacity.free_space(node.config.device_class("ssd"), report)

        assert "nsufficient" in attempt(*create, f"{space.available + 2 * space.step}b").stderr
        run(*create, f"{space.available}b")


async def test_a_disk_under_plain_device_mapper_is_safe_once_that_is_closed(node, device):
    run("dmsetup", "create", "theirs", "--table", f"0 2048 linear {device} 0")
    try:
        write("/dev/mapper/theirs", b"rows")
        assert "held by dm-" in (await node.start())[0]
    finally:
        run("dmsetup", "remove", "--retry", "theirs")

    assert "was in use with no signature" in (await node.start())[0]


async def test_a_kill_while_a_pool_is_made_is_finished_at_the_next_start(node, device):
    await node.start()
    for fuse in every_point():
        run("lvremove", "--yes", POOL)
        # As lvcreate leaves it when it is killed between its two writes.
        run("lvcreate", "-n", "pool", "-L4m", "--addtag=lvm.drayard.io/thin-pool=1", "drayard-ssd")
        await fuse.until_blown(node.start(fused(node.host(), fuse)))

        await node.start()

        (pool,) = (await node.volumes()).values()
        assert (pool.is_pool, pool.own_pool, pool.zeroes) == (True, True, True), fuse


@pytest.mark.parametrize("device", [["dev_size_mb=1000"]], indirect=True)  # the metadata doubles
async def test_a_kill_while_a_pool_grows_is_finished_and_keeps_the_data(node, device, monkeypatch):
    await node.start()
    await answer(node.driver(), "Create", 64)
    write(volume := "/dev/drayard-ssd/pvc-a", b"data")
    for fuse in every_point():
        before = (await node.volumes())["pool"]
        monkeypatch.setattr("lvm.disks.pool_sizes.GROWTH", 0.01)
        for name in ("GROW_AT_PERCENT", "GROW_METADATA_AT_PERCENT"):
            monkeypatch.setattr(f"lvm.disks.pool_sizes.{name}", 0)
        await fuse.until_blown(node.start(fused(node.host(), fuse)))

        monkeypatch.setattr("lvm.disks.pool_sizes.GROW_METADATA_AT_PERCENT", 100)
        await node.start()

        pool = (await node.volumes())["pool"]
        size = run("blockdev", "--getsize64", "/dev/mapper/drayard--ssd-pool_tdata")
        assert int(size) == pool.size > before.size, fuse
        assert run("head", "-c4", volume) == "data", fuse
    assert pool.metadata_size > before.metadata_size


@pytest.mark.parametrize("mode", ["Filesystem", "Block"])
async def test_a_kill_anywhere_in_a_thin_claims_life_leaks_nothing(node, device, mode):
    async def life(driver):
        await prepare(driver, claim("a", 32, volumeMode=mode))
        if mode == "Block":
            assert not node.device("a").read_bytes()[:MIB].strip(b"\0")
            write(node.device("a"), b"secret")
        await unprepare(driver, "a")

    await node.start()
    for fuse in every_point():
        await fuse.until_blown(life(node.driver(fused(node.host(), fuse))))

        await unprepare(node.driver(), "a")

        assert list(await node.volumes()) == ["pool"], fuse
    assert node.driver().volumes.init_markers.names() == set()


async def test_a_kill_anywhere_in_a_thin_pvcs_life_is_finished_by_the_next(node, device):
    steps = [("Create", 32, "Ready"), ("Keep", 64, "Ready"), ("Remove", 64, "Removed")]

    async def life(driver, left):
        while left:
            intent, size, phase = left[0]
            assert (await answer(driver, intent, size, content="ext4"))["phase"] == phase, fuse
            if phase == "Ready":
                assert "ext4" in run("blkid", "-p", "/dev/drayard-ssd/pvc-a"), fuse
            del left[0]

    await node.start()
    for fuse in every_point():
        left = list(steps)
        await fuse.until_blown(life(node.driver(fused(node.host(), fuse)), left))

        await life(node.driver(), left)

        assert list(await node.volumes()) == ["pool"], fuse


async def test_a_thin_volume_that_its_pool_was_never_told_of_is_made_again(node, device):
    await node.start()
    driver = node.driver()
    with mock.patch.object(driver.volumes.initializer, "finish", side_effect=Problem("killed")):
        assert (await answer(driver, "Create", 32, content="ext4"))["phase"] == "Failed"
    run("lvchange", "--activate=n", volume := "drayard-ssd/pvc-a")
    number = run("lvs", "--noheadings", "-othin_id", volume).strip()
    run("dmsetup", "message", "drayard--ssd-pool-tpool", "0", f"delete {number}")

    assert (await answer(node.driver(), "Create", 32, content="ext4"))["phase"] == "Ready"
    assert "ext4" in run("blkid", "-p", f"/dev/{volume}")
