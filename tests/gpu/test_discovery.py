import ctypes
import fcntl
import struct

import pytest

from gpu import annotations, products
from tests.gpu.machine import GI, bus, name, write


def reasons(inventory):
    return {device.topology.pci_address: device.reason for device in inventory.withheld}


async def test_what_is_not_offered_is_withheld_with_the_reason(machine):
    machine.pci(bus(1), 0x10DE, 0x2330, 0x030200)
    machine.pci(bus(2), 0x1002, 0x74A1, 0x120000, "vfio-pci")
    machine.drm(machine.pci(bus(3), 0x10DE, 0x1EB8, 0x030200, "nouveau"), 0)
    machine.pci(bus(4), 0x8086, 0x56C0, 0x038000, "i915")
    (machine.intel(5, 1) / "config").write_bytes(b"\xff" * 64)
    machine.intel(6, 2)
    found = await machine.discover(withhold=[{"pci-address": "06:00.0"}])
    assert found.devices == ()
    assert reasons(found) == {
        bus(1): "no driver is bound to it; load nvidia",
        bus(2): "vfio-pci keeps it for virtual machines; set gpus.vfio to offer it to them",
        bus(3): "its driver is nouveau; to offer it, add nouveau to gpus.render-drivers, "
        "or load nvidia",
        bus(4): "its driver has made no render node; see dmesg",
        bus(5): "it has fallen off the PCI bus; see dmesg",
        bus(6): "gpus.withhold names it",
    }


async def test_consoles_npus_and_a_gpus_audio_are_not_even_listed(machine):
    machine.drm(machine.pci(bus(1), 0x1002, 0x515E, 0x030000, "radeon"), 0)
    machine.drm(machine.pci(bus(2), 0x15AD, 0x0405, 0x030000, "vmwgfx"), 1)
    machine.pci(bus(3), 0x8086, 0x7D1D, 0x120000, "intel_vpu")
    machine.pci(bus(4), 0x10DE, 0x1AEF, 0x040300, "snd_hda_intel")
    found = await machine.discover()
    assert (found.devices, found.withheld) == ((), ())


async def test_other_drm_drivers_are_offered_once_the_config_lists_them(machine):
    transport = machine.pci(bus(1), 0x1AF4, 0x1050, 0x038000, "virtio-pci", numa_node=1)
    (transport / "virtio0").mkdir()
    (transport / "virtio0/driver").symlink_to("/sys/bus/virtio/drivers/virtio_gpu")
    machine.drm(transport, 0)
    machine.drm(machine.root / "sys/devices/platform/vgem", 1)
    assert len((await machine.discover()).withheld) == 2
    virtio, vgem = (await machine.discover(render_drivers=["virtio-gpu", "vgem"])).devices
    assert (virtio.name, virtio.attributes["vendor"]) == (name(1), "virtio")
    assert (virtio.topology.numa_node, vgem.name) == (1, "vgem")


async def test_virtual_functions_are_partitions_and_their_parent_is_withheld(machine):
    parent = machine.intel(1, 0)
    function = machine.pci("0000:01:00.1", 0x8086, 0x56C0, 0x038000, "i915")
    (function / "physfn").symlink_to(f"../{parent.name}")
    machine.drm(function, 1)
    found = await machine.discover()
    assert [(device.name, device.type) for device in found.devices] == [
        ("pci-0000-01-00-1", "partition")
    ]
    assert reasons(found) == {bus(1): "it is split into virtual functions"}


async def test_intel_memory_is_the_sum_of_the_tiles(machine):
    folder = machine.intel(1, 0, device=0x0BD5, driver="xe")
    for tile in ("tile0", "tile1"):
        write(folder / tile, physical_vram_size_bytes=hex(64 * GI))
    (device,) = (await machine.discover()).devices
    assert (device.attributes["model"], device.capacity["memory"].value) == ("Max 1550", 128 * GI)


def answer_memory_queries(monkeypatch, regions):
    """The kernel's side of both drivers' query, laid out as in xe_drm.h and i915_drm.h."""
    body = b"".join(
        struct.pack("=HHIQ", kind, 0, 4096, size).ljust(88, b"\0") for kind, size in regions
    )
    calls = []

    def ioctl(descriptor, request, query):
        calls.append(request)
        is_xe = request == 0xC0286440
        assert len(query) == request >> 16 & 0x3FFF
        answer = struct.pack("=I", len(regions)).ljust(8 if is_xe else 16, b"\0") + body
        if is_xe:
            _, kind, size, address = struct.unpack_from("=QIIQ", query)
            struct.pack_into("=I", query, 12, len(answer))
        else:
            item = (ctypes.c_char * 24).from_address(struct.unpack("=IIQ", query)[2])
            kind, size, _, address = struct.unpack("=QiIQ", item)
            struct.pack_into("=i", item, 8, len(answer))
        assert kind == (1 if is_xe else 4)
        ctypes.memmove(address, answer, size)

    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    return calls


@pytest.mark.parametrize("driver", ["xe", "i915"])
async def test_intel_memory_is_asked_of_the_driver_once(machine, monkeypatch, driver):
    calls = answer_memory_queries(monkeypatch, [(0, 512 * GI), (1, 12 * GI), (1, 12 * GI)])
    machine.intel(1, 0, driver=driver)
    for _ in range(2):
        (device,) = (await machine.discover()).devices
        assert device.capacity["memory"].value == 24 * GI
    assert len(calls) == 2


async def test_an_integrated_intel_gpu_has_no_memory(machine, monkeypatch):
    answer_memory_queries(monkeypatch, [(0, 32 * GI)])
    machine.intel(1, 0, driver="xe")
    (device,) = (await machine.discover()).devices
    assert device.capacity == {}


async def test_amd_partitions_that_each_report_all_the_memory_publish_none(machine):
    machine.amd(1, 0, partitions=2, each=32 * GI, current_compute_partition="DPX")
    machine.amd(2, 2, partitions=2, each=64 * GI)
    devices = (await machine.discover()).devices
    assert [device.name for device in devices] == [
        f"{name(n)}-p{p}" for n in (1, 2) for p in (0, 1)
    ]
    memory = [device.capacity["memory"].value if device.capacity else None for device in devices]
    assert memory == [32 * GI, 32 * GI, None, None]
    assert devices[0].attributes["profile"] == "DPX"


async def test_the_hosts_pci_database_names_a_gpu_that_drayard_does_not_know(machine):
    machine.intel(1, 0, device=0x56A0)
    ids = "10de  NVIDIA\n\t56a0  Wrong\n8086  Intel\n# a comment\n\t56a0  DG2 [Arc A770]\n"
    write(machine.root / "usr/share/misc", **{"pci.ids": ids})
    (device,) = (await machine.discover()).devices
    assert device.attributes["model"] == "Arc A770"


@pytest.mark.parametrize(
    ("product", "model"),
    [
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA L40S", "L40S"),
        ("Tesla V100-SXM2-32GB", "V100"),
        ("NVIDIA RTX A6000", "RTX A6000"),
        ("AMD INSTINCT MI250 (MCM) OAM AC MBA", "MI250"),
        ("Radeon RX 7900 XTX", "RX 7900 XTX"),
        ("Intel(R) Data Center GPU Flex 170", "Flex 170"),
    ],
)
def test_a_model_is_the_short_name_that_people_say(product, model):
    assert products.model(product) == model


@pytest.mark.parametrize(
    ("cpuinfo", "firmware", "expected"),
    [
        ("flags\t\t: fpu hypervisor sse", None, ["virtualized"]),
        ("flags\t\t: fpu sse", "Amazon EC2", ["baremetal"]),
        ("Features\t: fp asimd", "QEMU", ["virtualized"]),
        ("Features\t: fp asimd", "Supermicro", ["baremetal"]),
        ("Features\t: fp asimd", None, []),
    ],
)
def test_a_node_says_whether_it_is_virtual_where_it_can_tell(machine, cpuinfo, firmware, expected):
    write(machine.root / "proc", cpuinfo=cpuinfo)
    write(machine.root / "sys/class/dmi/id", sys_vendor=firmware)
    assert list(annotations.virtualization(machine.host).values()) == expected
