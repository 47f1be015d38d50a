import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent import holders
from dra.host.machine import Host
from gpu import metrics, sensors
from tests.dra.rig import until
from tests.gpu.machine import GI, LOST, MI, bus, name, uuid, write
from tests.recordings import recording


async def scrape(node):
    """Values by device, and then by the metric's name and its label `type`."""
    found = {}
    for family in await node.driver.metrics():
        for sample in family.samples:
            key = f"{sample.name.removeprefix('drayard_gpu_')} {sample.labels.get('type', '')}"
            found.setdefault(sample.labels["device"], {})[key.strip()] = sample.value
    return found


async def answering(node):
    return {device for device, values in (await scrape(node)).items() if values.get("up")}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(metrics, "PATIENCE_SECONDS", 60)


async def test_nvml_is_read_at_each_scrape_and_what_it_lacks_is_left_out(machine, running):
    ecc = {"corrected": 7, "uncorrected": 0, "replays": 2}
    machine.nvidia(1, busy=37, used=5 * GI, power=310500, limit=700000, heat=61, **ecc)
    machine.nvidia(2, memory=None)
    machine.toolkit(1, 2)
    async with running() as node:
        await node.until(len)
        found = await scrape(node)
        assert found[name(1)] == {
            "info": 1,
            "up": 1,
            "utilization_ratio": 0.37,
            "memory_used_bytes": 5 * GI,
            "memory_total_bytes": 81559 * MI,
            "power_watts": 310.5,
            "power_limit_watts": 700,
            "temperature_celsius": 61,
            "errors_total ecc_corrected": 7,
            "errors_total ecc_uncorrected": 0,
            "errors_total pcie_replay": 2,
            "errors_total xid": 0,
        }
        assert found[name(2)] == {"info": 1, "up": 1, "errors_total xid": 0}
        machine.answer(1, busy=100)
        assert (await scrape(node))[name(1)]["utilization_ratio"] == 1

        async def xids():
            return (await scrape(node))[name(1)]["errors_total xid"]

        machine.answer(1, xid=13)
        assert await until(xids) == 1
        machine.answer(1, all=LOST)
        assert await answering(node) == {name(2)}


async def test_a_mig_device_has_its_memory_and_its_holder_has_dcgms_labels(machine, running):
    machine.nvidia(1, power=90000, used=3 * GI)
    migs = [machine.mig(1, index, 7 + index, used=(1 + index) * GI) for index in range(2)]
    machine.toolkit(1, migs=dict.fromkeys(migs, 0))
    async with running() as node:
        await node.until(len)
        found = await scrape(node)
        assert [found[mig]["memory_used_bytes"] for mig in migs] == [GI, 2 * GI]
        assert [device for device in found if "power_watts" in found[device]] == [name(1)]
        await node.prepare("a", kind="partition", gpu=migs[1:])
        await node.prepare("watcher", kind="partition", admin=True, gpu=migs)
        (sample,) = (await holders.collect([node])).samples
        assert sample.labels == {
            "driver": "gpu.drayard.io",
            "device": migs[1],
            "uuid": uuid(1),
            "gpu_instance": "8",
            "namespace": "web",
            "pod": "",
            "claim": "a",
        }


async def test_gpus_that_hang_hold_up_no_scrape_and_hide_no_other(machine, running, monkeypatch):
    machine.nvidia(1, busy="!hang")
    machine.nvidia(2, busy=1)
    machine.toolkit(1, 2)
    stuck = machine.amd(3, 0) / "gpu_busy_percent"
    os.mkfifo(stuck)
    machine.amd(4, 1, gpu_busy_percent=1)
    monkeypatch.setattr(metrics, "PATIENCE_SECONDS", 0.2)
    async with running() as node:
        devices = await node.until(len)

        async def only(*numbers):
            return await answering(node) == set(map(name, numbers))

        await until(lambda: only(2, 4))
        # A later scrape does not wait for them at all, however patient it is.
        monkeypatch.setattr(metrics, "PATIENCE_SECONDS", 3600)
        async with asyncio.timeout(20):
            assert await only(2, 4)
        assert not any(device.unhealthy for device in devices.values())
        with stuck.open("w") as pipe:
            write(stuck.parent, gpu_busy_percent=5)
            pipe.write("5")
        await until(lambda: only(2, 3, 4))


async def test_amds_sysfs_is_read_once_for_a_card_and_its_partitions(machine, running):
    files = {"gpu_busy_percent": 80, "mem_info_vram_used": GI, "serial_number": "692247001282"}
    card = machine.amd(1, 0, partitions=2, each=32 * GI, **files)
    write(card / "hwmon/hwmon4", power1_input=450000000, power1_cap=750000000, temp2_input=71000)
    write(card / "ras", umc_err_count="ue: 1\nce: 12\n")
    async with running() as node:
        await node.until(len)
        assert await scrape(node) == {
            f"{name(1)}-p0": {"info": 1},
            f"{name(1)}-p1": {"info": 1},
            name(1): {
                "info": 1,
                "up": 1,
                "utilization_ratio": 0.8,
                "memory_used_bytes": GI,
                "memory_total_bytes": 64 * GI,
                "power_watts": 450,
                "power_limit_watts": 750,
                "temperature_celsius": 71,
                "errors_total ecc_corrected": 12,
                "errors_total ecc_uncorrected": 1,
            },
        }
        info, *_ = await node.driver.metrics()
        keys = ("gpu_instance", "serial_number", "pci_bus_id")
        assert [tuple(map(sample.labels.get, keys)) for sample in info.samples] == [
            (instance, "692247001282", bus(1)) for instance in ("", "0", "1")
        ]


def test_a_recorded_amd_card_is_read():
    reading = sensors.amd(Host(recording=recording("procfs")), Path("/sys/class/drm/card0/device"))
    assert (reading.utilization, reading.memory.total) == (0.04, 8573157376)


@pytest.mark.parametrize(
    ("driver", "counter"),
    [("i915", "drm/card0/gt/gt0/rc6_residency_ms"), ("xe", "tile0/gt0/gtidle/idle_residency_ms")],
)
async def test_intels_counters_become_use_and_power(machine, running, monkeypatch, driver, counter):
    card, now = machine.intel(1, 0, driver=driver), [0]

    def pass_time(seconds):
        now[0] += seconds
        write((card / counter).parent, **{(card / counter).name: int(now[0] * 750)})
        write(card / "hwmon/hwmon2", energy1_input=int(now[0] * 40e6), temp2_input=50000)

    pass_time(100)
    monkeypatch.setattr(sensors, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=pass_time))
    async with running() as node:
        await node.until(len)
        expected = {"utilization_ratio": 0.25, "power_watts": 40, "temperature_celsius": 50}
        assert (await scrape(node))[name(1)] == pytest.approx(
            {"info": 1, "up": 1, **expected}, abs=0.01
        )
        write(card / "power", runtime_status="suspended")
        assert (await scrape(node))[name(1)] == {"info": 1, "up": 1, "utilization_ratio": 0}
