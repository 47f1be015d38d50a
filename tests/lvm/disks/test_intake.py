"""Real lvm and real probes. Loop devices stand in for the disks that sysfs would list."""

import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from dra.base.errors import Problem
from dra.device import Topology
from lvm.disks import probes, survey
from lvm.disks.intake import Intake
from lvm.driver import StorageDriver
from tests.faults import every_point
from tests.lvm.disks.kills import fused
from tests.lvm.loops import MIB, run
from tests.lvm.rig import claim, config, prepare
from tests.lvm.test_discovery import running, sizes, until

pytestmark = pytest.mark.root


def ssd(name="ssd", match=None, **rule):
    return {"name": name, "spare-gb": 0, "disks": {"match": match or {"model": "Fast*"}, **rule}}


class Bay:
    def __init__(self, node):
        self.node = node
        self.disks = []
        node.config = config(ssd())

    def add(self, serial, *, root="pci0000:40", model="Fast 1"):
        device = self.node.disks.disk(100)
        name = Path(device).name
        number = Path("/sys/block", name, "dev").read_text().strip()
        topology = Topology(pcie_root=root)
        self.disks.append(
            survey.Disk(name, serial, 101 * MIB, number, (model,), serial, topology=topology)
        )
        return device

    def pull(self, serial):
        (disk,) = (disk for disk in self.disks if disk.serial == serial)
        self.disks.remove(disk)
        self.node.disks.lose(disk.device)

    async def start(self, host=None):
        """One pass of a freshly started agent. Gives its messages."""
        driver = self.node.driver(host)
        state = self.node.folders.state
        intake = Intake(driver.context.host, state, lambda: self.node.config, driver.volumes)
        return [notice.message async for notice in intake.reconcile()]

    def groups(self):
        serials = {disk.device: disk.serial for disk in self.disks}
        found = {}
        for line in self.node.disks.lvm(
            "pvs", "--noheadings", "-o", "pv_name,vg_name"
        ).splitlines():
            device, *group = line.split()
            found.setdefault("".join(group), set()).add(serials.get(device))
        return found

    async def inspect(self):
        node = self.node
        found = await StorageDriver.inspect(node.host(), node.config, [], node.folders)
        return {row.label: f"{row.status}: {row.reason}" for row in found.withheld}

    def wipe(self):
        for disk in self.disks:
            run("wipefs", "--all", "--force", disk.device)
        shutil.rmtree(self.node.folders.state, ignore_errors=True)


@pytest.fixture
def bay(bare_node, monkeypatch):
    bay = Bay(bare_node)
    monkeypatch.setattr(survey, "disks", lambda tree: list(bay.disks))
    monkeypatch.setattr(survey, "names", lambda tree: [disk.name for disk in bay.disks])
    monkeypatch.setattr(probes, "_PAUSE_SECONDS", 0)
    # In a sandbox even root may not see into every process, and then no disk counts as blank.
    monkeypatch.setattr(probes, "_processes", lambda: [Path("/proc", str(os.getpid()))])
    return bay


@pytest.mark.parametrize(
    ("group_by", "expected"),
    [
        ("node", ["abc"]),
        ("pcie-root", ["ac", "b"]),
        ("disk", ["a", "b", "c"]),
    ],
)
async def test_the_plan_touches_nothing_and_is_what_the_agent_then_does(bay, group_by, expected):
    node = bay.node
    for serial, root in zip("abc", ("pci0000:40", "pci0000:80", "pci0000:40"), strict=True):
        bay.add(serial, root=root)
    other = bay.add("d", model="Slow")
    node.config = config(ssd(**{"group-by": group_by}))
    labels = ["ssd", "ssd-group2", "ssd-group3"][: len(expected)]

    plan = await bay.inspect()

    assert all(file.stat().st_blocks == 0 for file in node.disks.files.values())
    assert not node.folders.state.exists()
    assert "withheld: it does not match the model of class ssd" in plan[Path(other).name]
    for label, serials in zip(labels, expected, strict=True):
        names = ", ".join(disk.name for disk in bay.disks if disk.serial in serials)
        assert plan[label].startswith(f"planned: drayard-{label}, of ")
        assert plan[label].endswith(f"from {names}")

    await bay.start()

    pairs = zip(labels, expected, strict=True)
    assert bay.groups() == {f"drayard-{label}": set(serials) for label, serials in pairs}
    devices = (await StorageDriver.discover(node.host(), node.config, [])).devices
    assert [(d.name, d.attributes["class"]) for d in devices] == [(n, "ssd") for n in labels]
    await prepare(node.driver(), claim("x", 32, device=labels[-1]))
    assert node.disks.lvm("lvs", "--noheadings", "-o", "vg_name") == f"drayard-{labels[-1]}"


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"lvcreate-options": ["--type=raid1"]}, "needs 2 disks"), ({"spare-gb": 1}, "spare of 1Gi")],
)
async def test_the_plan_says_when_a_group_would_offer_nothing(bay, keys, said):
    bay.add("a")
    bay.node.config = config(ssd() | keys)
    assert (await bay.inspect())["ssd"].endswith(said)


def backup_table_alone(device):
    run("sfdisk", "--no-reread", "--no-tell-kernel", device, input="label: gpt\n")
    run("dd", "if=/dev/zero", f"of={device}", "bs=1M", "count=1", "conv=fsync")


async def test_no_disk_that_is_not_blank_is_written_to(bay, tmp_path):
    disks = bay.node.disks
    spoilers = {
        "signature: ext4": lambda device: run("mkfs.ext4", "-q", device),
        "signature: swap": lambda device: run("mkswap", device),
        "signature: LVM2_member": lambda device: disks.lvm("pvcreate", device),
        "in volume group theirs": lambda device: disks.lvm("vgcreate", "theirs", device),
        f"open in process {os.getpid()}": lambda device: handles.append(os.open(device, 0)),
        "held by loop": lambda device: loops.append(run("losetup", "-f", "--show", device)),
    }
    if shutil.which("sfdisk"):
        spoilers["signature: gpt"] = backup_table_alone
    handles, loops = [], []
    try:
        for reason, spoil in spoilers.items():
            spoil(bay.add(reason))
        before = {file: file.stat().st_mtime_ns for file in disks.files.values()}

        messages = await bay.start()
    finally:
        for handle in handles:
            os.close(handle)
        for loop in loops:
            run("losetup", "--detach", loop)

    for reason, message in zip(spoilers, messages, strict=True):
        assert reason in message.partition("is not taken: ")[2]
    assert {file: file.stat().st_mtime_ns for file in before} == before


@pytest.mark.parametrize("wipefs", ["exit 1", "echo no json", "echo 'read error' >&2"])
async def test_a_probe_that_fails_means_not_blank(bay, tmp_path, monkeypatch, wipefs):
    bay.add("a")
    (tmp_path / "wipefs").write_text(f"#!/bin/sh\n{wipefs}\n")
    (tmp_path / "wipefs").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    (message,) = await bay.start()

    assert "a probe failed" in message
    assert bay.groups() == {}


async def test_a_disk_that_is_formatted_after_the_plan_is_left_alone(bay):
    bay.add("a")
    late, host = bay.add("b"), bay.node.host()
    plain_run = host.run

    async def run_and_format(argv, **options):
        if "vgcreate" in argv:
            run("mkfs.ext4", "-q", late)
        return await plain_run(argv, **options)

    host.run = run_and_format

    assert "signature: ext4" in (await bay.start(host))[1]
    assert bay.groups() == {"drayard-ssd": {"a"}}


async def test_a_disk_that_two_rules_match_goes_to_neither(bay):
    bay.add("a")
    bay.add("both")
    bay.node.config = config(ssd(), ssd("other", {"serial": "both"}))

    assert "the classes ssd and other each match it" in (await bay.start())[1]
    assert bay.groups() == {"drayard-ssd": {"a"}}


async def test_a_later_disk_is_taken_only_with_hot_add_even_if_the_state_is_lost(bay):
    bay.node.config = config(ssd(match={"model": "Slow"}))
    await bay.start()
    bay.add("a")
    bay.node.config = config(ssd())  # a new match takes what is there
    await bay.start()
    bay.add("b")
    assert "it came, or left its group, after" in (await bay.start())[0]
    shutil.rmtree(bay.node.folders.state)
    assert "disks.json was lost" in (await bay.start())[0]
    assert "disks.json was lost" in (await bay.start())[0]  # though the file is there again
    assert bay.groups() == {"drayard-ssd": {"a"}}

    bay.node.config = config(ssd(match={"model": "Fast 1"}, **{"hot-add": True}))
    await bay.start()
    assert bay.groups() == {"drayard-ssd": {"a", "b"}}


async def test_an_edit_of_the_match_takes_only_the_disks_that_it_newly_matches(bay):
    bay.add("a")
    removed = bay.add("removed")
    await bay.start()
    bay.add("late")
    bay.add("new", model="Slow")
    await bay.start()
    bay.node.disks.lvm("vgreduce", "drayard-ssd", removed)
    bay.node.disks.lvm("pvremove", removed)

    for match in ({"model": "Fast*", "min-size": "64Mi"}, {"model": ["Fast*", "Slow"]}):
        bay.node.config = config(ssd(match=match))
        await bay.start()

    assert bay.groups() == {"drayard-ssd": {"a", "new"}}


def written(device, data, offset):
    file = Path(device).open("r+b")  # noqa: SIM115
    os.pwrite(file.fileno(), data, offset)
    return file


@pytest.mark.parametrize("offset", [8192, 100 * MIB])
async def test_data_with_no_signature_is_safe_after_its_user_stops(bay, offset):
    with written(device := bay.add("a"), b"rows", offset):
        assert "it is open in" in (await bay.start())[0]

    for rule in (ssd(), ssd(match={"model": "Fast 1"}, **{"hot-add": True})):
        bay.node.config = config(rule)
        assert "was in use with no signature, and has data" in (await bay.start())[0]
    assert bay.groups() == {}

    written(device, bytes(4), offset).close()
    await bay.start()
    assert bay.groups() == {"drayard-ssd": {"a"}}


async def test_a_filesystem_that_was_in_use_needs_only_wipefs(bay, tmp_path):
    run("mkfs.ext4", "-q", device := bay.add("a"))
    run("mount", device, tmp_path)
    try:
        assert "it is mounted on" in (await bay.start())[0]
    finally:
        run("umount", tmp_path)

    run("wipefs", "--all", device)
    await bay.start()

    assert bay.groups() == {"drayard-ssd": {"a"}}


async def test_a_group_made_by_hand_is_not_written_to_while_it_gets_no_disk(bay):
    lvm = bay.node.disks.lvm
    lvm("vgcreate", "fast", bay.add("a"))
    bay.node.config = config(ssd() | {"volume-group": "fast"})

    await bay.start()

    assert lvm("vgs", "--noheadings", "-o", "vg_seqno,vg_tags") == "1"


async def test_a_disk_that_was_there_at_first_is_taken_once_it_is_wiped_and_never_twice(bay):
    bay.add("a")
    run("mkfs.ext4", "-q", used := bay.add("b"))
    await bay.start()

    run("wipefs", "--all", used)
    await bay.start()
    assert bay.groups() == {"drayard-ssd": {"a", "b"}}

    bay.node.disks.lvm("vgreduce", "drayard-ssd", used)
    bay.node.disks.lvm("pvremove", used)
    await bay.start()
    assert bay.groups() == {"drayard-ssd": {"a"}}


async def test_a_new_disk_takes_neither_the_name_of_a_lost_group_nor_a_lost_disks_place(bay):
    bay.node.config = config(ssd(**{"hot-add": True, "group-by": "pcie-root"}))
    bay.add("a")
    bay.add("b")
    bay.add("c", root="pci0000:80")
    await bay.start()
    bay.add("d")
    bay.add("e", root="pci0000:80")
    bay.pull("b")
    bay.pull("c")

    assert "is missing 1 of its disks" in (await bay.start())[0]
    assert bay.groups() == {"drayard-ssd": {"a", None}, "drayard-ssd-group3": {"e"}}


async def test_a_group_made_by_hand_gets_the_disks_and_removing_the_rule_keeps_all(bay):
    node = bay.node
    node.disks.lvm("vgcreate", "fast", bay.add("a"))
    bay.add("b")
    bay.add("c", root="pci0000:80")
    node.config = config(ssd(**{"group-by": "pcie-root"}) | {"volume-group": "fast"})
    await bay.start()

    node.config = config({"name": "ssd", "volume-group": "fast"})
    await bay.start()
    devices = (await StorageDriver.discover(node.host(), node.config, [])).devices
    node.config = config()
    await bay.start()

    assert [device.name for device in devices] == ["ssd", "ssd-group2"]
    assert bay.groups() == {"fast": {"a", "b"}, "fast-group2": {"c"}}
    assert list(node.folders.state.glob("disks*")) == []


async def test_a_disk_with_other_sectors_does_not_join(bay):
    bay.add("a")
    bay.add("b")
    bay.disks[1] = replace(bay.disks[1], sector=4096)
    assert "its sectors have 4096 bytes" in (await bay.start())[1]


@pytest.mark.parametrize("written", ["{", '{"version": 2}'])
async def test_no_disk_is_taken_while_the_history_cannot_be_read(bay, written):
    bay.add("a")
    bay.node.folders.state.mkdir()
    (bay.node.folders.state / "disks.json").write_text(written)

    with pytest.raises(Problem, match="no disk is taken"):
        await bay.start()
    assert bay.groups() == {}


async def test_a_kill_at_any_step_is_finished_at_the_next_start(bay):
    node = bay.node
    bay.add("a")
    bay.add("b")
    bay.add("c", root="pci0000:80")
    node.config = config(ssd(**{"group-by": "pcie-root"}))
    for fuse in every_point():
        await fuse.until_blown(bay.start(fused(node.host(), fuse)))

        await bay.start()

        assert bay.groups() == {"drayard-ssd": {"a", "b"}, "drayard-ssd-group2": {"c"}}, fuse
        assert await node.audit() == [], fuse
        bay.wipe()


async def test_a_running_agent_takes_disks_when_the_rule_comes_and_when_a_disk_does(bay, mocker):
    bay.add("a")
    bay.node.config = config()
    driver = bay.node.driver()
    async with running(driver, mocker):
        driver.config.set(config(ssd(**{"hot-add": True})))
        await until(driver, lambda found: sizes(found) == {"ssd": 100})

        disk = bay.add("b")
        Path("/sys/class/block", Path(disk).name, "uevent").write_text("add")
        await until(driver, lambda found: sizes(found) == {"ssd": 200})


@pytest.mark.parametrize("begun_by_us", [True, False])
async def test_a_label_that_a_killed_vgcreate_left_is_erased_only_if_it_is_ours(bay, begun_by_us):
    device, host = bay.add("a"), bay.node.host()
    plain_run = host.run

    async def run_and_tear(argv, **options):
        if "vgcreate" not in argv:
            return await plain_run(argv, **options)
        run("dd", f"if={device}", f"of={bay.node.disks.folder}/head", "bs=4k", "count=2")
        await plain_run(argv, **options)
        head = f"if={bay.node.disks.folder}/head"  # the label stays used, and the metadata goes
        run("dd", head, f"of={device}", "bs=4k", "skip=1", "seek=1", "conv=fsync")
        raise Problem("killed")

    host.run = run_and_tear
    await bay.start(host)
    assert bay.groups() == {"[unknown]": {"a"}}
    if not begun_by_us:
        shutil.rmtree(bay.node.folders.state)

    await bay.start()

    assert bay.groups() == {"drayard-ssd" if begun_by_us else "[unknown]": {"a"}}
