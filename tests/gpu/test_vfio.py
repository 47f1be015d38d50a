import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from dra import passthrough
from dra.base.errors import Invalid, Problem
from dra.claim import Config
from dra.driver import Site
from dra.host import holders
from dra.host.machine import Host
from gpu.driver import GpuDriver
from gpu.parameters import API_VERSION
from tests.dra.rig import until
from tests.faults import every_point
from tests.gpu.machine import bus, config, name, write
from tests.pci_drivers import Drivers

AUDIO = "0000:01:00.1"
VFIO = (Config(False, (), {"apiVersion": API_VERSION, "kind": "Gpu", "vfio": True}),)


@pytest.fixture
def kernel(machine, monkeypatch):
    """An Intel card with its audio function, behind a bridge in the same IOMMU group."""
    monkeypatch.setattr(passthrough, "CLOSING_SECONDS", 0)
    drivers = Drivers(machine.root, "i915", "nvidia", "snd_hda_intel")
    folder = machine.intel(1, 0)
    machine.pci(AUDIO, 0x8086, 0x4F90, 0x040300, "snd_hda_intel")
    machine.pci("0000:00:01.0", 0x8086, 0x1901, 0x060400, "pcieport")
    drivers.group(7, bus(1), AUDIO, "0000:00:01.0")

    def remove_nodes(_):
        for node in folder.glob("drm/*"):
            (machine.root / "sys/class/drm" / node.name).unlink()
            (machine.root / "dev/dri" / node.name).unlink()
        shutil.rmtree(folder / "drm")

    drivers.on_unbind["i915"] = remove_nodes
    drivers.on_bind["i915"] = lambda _: machine.drm(folder, 0)
    machine.host = drivers.host()
    return drivers


async def lend(node, uid="a", *numbers):
    return await node.prepare(uid, configs=VFIO, gpu=[name(number) for number in numbers or [1]])


async def release(node, uid="a"):
    driver = node.driver
    async with driver.ledger.lock(uid):
        await driver.cdi.remove(uid)
        await driver.unprepare(uid, driver.ledger.records.get(uid))
        await driver.ledger.drop(uid)


async def audit(machine, node):
    held = list(node.driver.ledger.records.values())
    return await GpuDriver.audit(Site("node", machine.host, machine.folders, None), config(), held)


def files(machine):
    folders = (machine.folders.state, machine.folders.cdi)
    return [path for folder in folders for path in folder.rglob("*") if path.is_file()]


def hold(machine, pid, command):
    """A process with a device open, for which /dev/zero stands."""
    write(machine.root / f"proc/{pid}", comm=command)
    (machine.root / f"proc/{pid}/fd").mkdir()
    (machine.root / f"proc/{pid}/fd/3").symlink_to("/dev/zero")


async def test_a_gpu_goes_with_its_audio_function_stays_offered_and_comes_back(
    machine, kernel, running
):
    before = kernel.state()
    async with running(vfio=True) as node:
        offered = await node.until(bool)
        assert offered[name(1)].attributes["vfio"] is True
        await lend(node)
        assert [kernel.driver(address) for address in before] == ["pcieport", *["vfio-pci"] * 2]
        edits = node.edits("a")
        assert node.nodes("a") == {"gpu": ["/dev/vfio/vfio", "/dev/vfio/7"]}
        assert f"PCIDEVICE_GPU_DRAYARD_IO_GPU={bus(1)}" in edits["env"]
        (mount,) = edits["mounts"]
        assert json.loads(Path(mount["hostPath"]).read_text())["pci"] == {"pci-address": bus(1)}
        assert await audit(machine, node) == []
    async with running() as node:  # a restart, and the operator has withdrawn the right
        assert await node.until(bool) == offered
        await lend(node)
        with pytest.raises(Problem, match="is bound to vfio-pci"):
            await node.prepare("monitor", admin=True, gpu=[name(1)])
    async with running(vfio=True) as node:
        await node.until(bool)
        await release(node)
        assert (kernel.state(), files(machine)) == (before, [])
        await node.until(lambda devices: devices == offered)


@pytest.mark.parametrize("pod_survives", [True, False])
async def test_a_kill_at_any_step_leaves_it_with_the_pod_or_with_its_driver(
    machine, kernel, running, pod_survives
):
    before = kernel.state()

    async def lifetime(node):
        await lend(node)
        if not pod_survives:
            await release(node)

    for fuse in every_point():
        machine.host = kernel.host()
        async with running(vfio=True) as node:
            await node.until(bool)
            fuse.host(machine.host)
            await fuse.until_blown(lifetime(node))
        machine.host = kernel.host()
        async with running(vfio=True) as node:
            if pod_survives:
                await lend(node)
                assert {kernel.driver(bus(1)), kernel.driver(AUDIO)} == {"vfio-pci"}, fuse
                assert await audit(machine, node) == [], fuse
            await release(node)
        assert (kernel.state(), files(machine)) == (before, []), fuse


@pytest.mark.parametrize("lost", ["state", "cdi"])
async def test_it_comes_back_though_either_folder_is_lost(machine, kernel, running, lost):
    before = kernel.state()
    async with running(vfio=True) as node:
        await lend(node)
        kept = {path for path in files(machine) if "vfio" in path.parts[-3]}
        shutil.rmtree(getattr(machine.folders, lost))
        await node.driver.rewrite_state()
        assert kept <= set(files(machine))
    shutil.rmtree(getattr(machine.folders, lost))
    async with running(vfio=True) as node:
        assert await node.driver.traces() == {"a"}
        assert bool(await audit(machine, node)) == (lost == "state")
        await release(node)
    assert kernel.state() == before


async def test_a_note_of_an_earlier_boot_moves_nothing(machine, kernel, running):
    async with running(vfio=True) as node:
        await lend(node)
    reboot(machine)  # and the operator binds it
    async with running(vfio=True) as node:
        await lend(node)
        await release(node)
    assert (kernel.driver(bus(1)), files(machine)) == ("vfio-pci", [])


def reboot(machine):
    write(machine.root / "proc/sys/kernel/random", boot_id="second")


async def test_a_disk_that_has_its_address_after_a_reboot_is_left_alone(machine, kernel, running):
    async with running(vfio=True) as node:
        await lend(node)
    reboot(machine)
    machine.unplug(1)
    machine.pci(bus(1), 0x144D, 0xA808, 0x010802, "i915")
    kernel.group(9, bus(1))
    async with running(vfio=True) as node:
        with pytest.raises(Problem, match="gone"):
            await lend(node)
    assert kernel.driver(bus(1)) == "i915"


async def test_one_that_was_lent_before_its_driver_loaded_is_probed_afterwards(
    machine, kernel, running, monkeypatch
):
    monkeypatch.setattr("gpu.vfio.RETURN_SECONDS", 0)
    async with running(vfio=True) as node:
        await lend(node)
    reboot(machine)
    (kernel.folder(bus(1)) / "driver").unlink()
    write(kernel.folder(bus(1)), driver_override="")
    async with running(vfio=True) as node:
        await lend(node)
        await release(node)
    assert machine.host.read("/sys/bus/pci/drivers_probe") == bus(1)


async def test_two_cards_of_one_group_take_both_their_audio_functions(machine, kernel, running):
    machine.pci(bus(2), 0x10DE, 0x2204, 0x030000, "vfio-pci")
    machine.pci("0000:02:00.1", 0x10DE, 0x1AEF, 0x040300, "snd_hda_intel")
    kernel.group(7, bus(2), "0000:02:00.1")
    async with running(vfio=True) as node:
        await lend(node, "a", 1, 2)
        assert {kernel.driver(AUDIO), kernel.driver("0000:02:00.1")} == {"vfio-pci"}
        assert await audit(machine, node) == []


async def test_one_that_the_operator_has_bound_serves_vfio_alone_and_stays_bound(
    machine, kernel, running
):
    machine.pci(bus(2), 0x10DE, 0x2330, 0x030200, "vfio-pci")
    kernel.group(8, bus(2))
    before = kernel.state()
    async with running(vfio=True, share=[{"shares": 4, "match": {"vendor": "nvidia"}}]) as node:
        device = (await node.until(bool))[name(2)]
        assert (device.type, device.attributes["kernelDriver"]) == ("gpu", "vfio-pci")
        assert device.attributes["vfio"] is True
        with pytest.raises(Problem, match="select another GPU, or set vfio: true"):
            await node.prepare("plain", gpu=[name(2)])
        await lend(node, "a", 2)
        assert node.nodes("a") == {"gpu": ["/dev/vfio/vfio", "/dev/vfio/8"]}
        await release(node)
    assert kernel.state() == before


def share_the_group(machine, kernel):
    machine.pci(bus(2), 0x144D, 0xA808, 0x010802, "nvme")
    kernel.group(7, bus(2))


def plug_a_disk_into_its_usb_port(machine, kernel):
    port = machine.pci("0000:01:00.2", 0x8086, 0x1AD8, 0x0C0330, "xhci_hcd")
    kernel.group(7, port.name)
    machine.link("sys/block/sda", port / "usb1/block/sda")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, kernel: (kernel.folder(bus(1)) / "iommu_group").unlink(), "behind no IOMMU"),
        (lambda _, kernel: kernel.no_iommu_mode(), "no-IOMMU mode"),
        (lambda _, kernel: write(kernel.folder(bus(1)), sriov_numvfs=2), "virtual functions"),
        (share_the_group, f"group 7 also has {bus(2)}"),
        (plug_a_disk_into_its_usb_port, "group 7 also has 0000:01:00.2"),
    ],
)
async def test_a_gpu_that_is_not_isolated_is_refused_and_the_doctor_says_why(
    machine, kernel, running, change, cause
):
    change(machine, kernel)
    before = kernel.state()
    async with running(vfio=True) as node:
        assert (await node.until(bool))[name(1)].attributes["vfio"] is False
        with pytest.raises(Invalid, match=cause):
            await lend(node)
    assert (kernel.state(), files(machine)) == (before, [])
    findings = await GpuDriver.check(machine.host, config(vfio=True), machine.folders)
    assert [found.status for found in findings if cause in found.detail] == ["warning"]


async def test_it_takes_the_operators_word_and_parameters_that_are_spelled_right(kernel, running):
    typo = (Config(False, (), {"apiVersion": API_VERSION, "kind": "Gpu", "vfo": True}),)
    async with running() as node:
        assert "vfio" not in (await node.until(bool))[name(1)].attributes
        with pytest.raises(Invalid, match=r"an operator can set gpus\.vfio"):
            await lend(node)
        with pytest.raises(Invalid, match="did you mean 'vfio'"):
            await node.prepare("a", configs=typo, gpu=[name(1)])
    assert kernel.driver(bus(1)) == "i915"


async def test_two_gpus_of_one_group_go_only_together(machine, kernel, running):
    for number in (2, 3):
        machine.pci(bus(number), 0x10DE, 0x2330, 0x030200, "vfio-pci")
    kernel.group(8, bus(2), bus(3))
    async with running(vfio=True) as node:
        assert (await node.until(bool))[name(3)].attributes["iommuGroup"] == 8
        with pytest.raises(Invalid, match="claim all of it"):
            await lend(node, "a", 2)
        await lend(node, "a", 2, 3)
        assert f"PCIDEVICE_GPU_DRAYARD_IO_GPU={bus(2)},{bus(3)}" in node.edits("a")["env"]


async def test_a_holder_of_any_part_of_the_card_is_named_and_nothing_is_unbound(
    machine, kernel, running
):
    write(kernel.folder(AUDIO) / "sound/card0/controlC0", dev="1:5")
    hold(machine, 812, "pipewire")
    before = kernel.state()
    async with running(vfio=True) as node:
        with pytest.raises(Problem, match=r"in use by pipewire \(pid 812\)"):
            await lend(node)
        assert (kernel.state(), node.edits("a")) == (before, None)
        shutil.rmtree(machine.root / "proc/812")
        await lend(node)


def test_a_holder_is_found_by_the_devices_number():
    host = Host()
    with Path("/dev/full").open("rb"):
        found = holders.of(host, holders.numbers_of(host, ["/dev/full"]))
    assert any(f"(pid {os.getpid()})" in holder for holder in found)


def probes_of(address):
    def is_ours(process):
        return f"PPid:\t{os.getpid()}\n" in (Host().read(process / "status") or "")

    commands = (Host().read(path / "cmdline") for path in Path("/proc").iterdir() if is_ours(path))
    return [command for command in commands if address in (command or "")]


async def test_the_nvml_child_lets_go_before_the_unbind(machine, kernel, running, monkeypatch):
    monkeypatch.setattr(passthrough, "CLOSING_SECONDS", 120)
    for number in (2, 3):
        machine.nvidia(number)
        kernel.group(number, bus(number))
    machine.toolkit(2, 3)
    write(kernel.folder(bus(2)) / "nvidia", dev="1:5")
    hold(machine, 99, "probe")

    async def close_with_the_probe():
        await until(lambda: not probes_of(bus(2)))
        shutil.rmtree(machine.root / "proc/99")

    async with running(vfio=True) as node:
        offered = await node.until(lambda devices: len(devices) == 3)
        assert probes_of(bus(2))
        await asyncio.gather(close_with_the_probe(), lend(node, "a", 2))
        await until(lambda: probes_of(bus(3)))
        assert await node.until(bool) == offered
        await release(node)
        assert await node.prepare("b", gpu=[name(2)])


async def test_the_audit_and_the_slice_tell_of_one_that_is_taken_from_its_claim(
    machine, kernel, running
):
    async with running(vfio=True) as node:
        await lend(node)
        (kernel.folder(AUDIO) / "driver").unlink()
        assert await audit(machine, node) == [
            f"claim web/a: {AUDIO} is bound to no driver, not to vfio-pci"
        ]
    async with running(vfio=True) as node:
        offered = await node.until(bool)
        assert f"{AUDIO} is bound to no driver" in offered[name(1)].unhealthy
        machine.unplug(1)
        await node.until(lambda devices: "gone" in devices[name(1)].unhealthy)
        await release(node)
    assert (kernel.driver(AUDIO), files(machine)) == ("snd_hda_intel", [])
