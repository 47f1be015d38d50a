"""Discovery of real links, as netlink tells of them."""

import json
import sys

import pytest

from cni.discovery import scan
from lab.programs import run
from tests.dra.rig import until

pytestmark = pytest.mark.root


def ip(line):
    run("ip", *line.split())


def offered(driver):
    return {
        device.label: device for device in driver.inventory.value.devices if not device.unhealthy
    }


def movable(driver):
    return [name for name, device in offered(driver).items() if device.attributes["movable"]]


@pytest.mark.parametrize(
    "change",
    [
        ["address add 10.1.0.1/24 dev nic0"],
        ["address add 2001:db8::1/64 dev nic0 nodad"],
        ["route add default dev nic0 table 7"],
        ["route add default nexthop dev far-nic1 nexthop dev nic0"],
        ["-6 route add default dev nic0"],
        ["link add br0 type bridge", "link set nic0 master br0"],
        ["link add child link nic0 type macvlan"],
        ["link set far-nic0 down"],
        ["link delete nic0"],
    ],
    ids=lambda change: change[-1],
)
async def test_a_nic_stops_being_movable_when_the_host_uses_it_or_it_is_lost(machine, change):
    async with machine.running() as driver:
        await until(lambda: movable(driver) == ["nic0", "nic1"])
        for line in change:
            ip(line)
        await until(lambda: movable(driver) == ["nic1"])


async def test_a_nic_with_twenty_addresses_and_one_that_is_plugged_in_later_are_offered(machine):
    async with machine.running() as driver:
        for number in range(20):
            ip(f"address add 10.1.{number}.1/24 dev nic0")
        machine.add_nic("nic2")
        await until(lambda: list(offered(driver)) == ["nic0", "nic1", "nic2"])


async def test_the_links_and_routes_of_pods_cause_no_look_at_the_host(machine, mocker):
    async with machine.running() as driver:
        await until(lambda: len(offered(driver)) == 2)
        look = mocker.spy(scan, "look")
        for number in range(5):
            ip(f"link add pod{number} up type veth peer in{number}")
            ip(f"route add 10.2.0.{number} dev pod{number}")
        ip("link set nic1 mtu 1400")
        await until(lambda: offered(driver)["nic1"].attributes["mtu"] == 1400)
        assert look.call_count == 1


def test_a_look_finds_each_local_address_without_importing_pyroute2():
    ip("link add read2 up type veth peer read3")
    ip("address add 10.3.0.1 peer 10.3.0.2 dev read2")
    ip("address add 2001:db8::3/64 dev read2 nodad")
    code = """import asyncio, sys
from cni.addresses.spans import parse
from cni.config import Config
from cni.discovery import scan
from dra.host.machine import Host
found = asyncio.run(scan.look(Host(), Config())).addresses
print([parse(text) in found for text in sys.argv[1:]], "pyroute2" in sys.modules)"""
    said = run(sys.executable, "-c", code, "10.3.0.1", "10.3.0.2", "2001:db8::3")
    ip("link delete read2")
    assert said == "[True, False, True] False\n"


def test_links_are_read_as_ip_reads_them():
    ip("link add read-br type bridge")
    ip("link add read0 mtu 1400 address 02:00:00:00:0a:0b type veth peer read1")
    ip("link set read1 master read-br up alias zwölf")
    ip("link add read-child link read0 type macvlan")
    ip("link add read-vx type vxlan id 70000 dev read0 remote 10.9.9.9 dstport 4789")
    links = {link.name: link for link in scan.all_links()}
    told = {link["ifname"]: link for link in json.loads(run("ip", "-j", "-d", "link"))}
    for name in ("read-vx", "read0", "read-br"):
        ip(f"link delete {name}")

    assert links.keys() == told.keys() - {"lo"}
    for name, link in links.items():
        other = told[name]
        assert (link.index, link.mac, link.mtu) == (
            other["ifindex"],
            other["address"],
            other["mtu"],
        )
        assert (link.up, link.carrier) == ("UP" in other["flags"], "LOWER_UP" in other["flags"])
        assert (link.kind, link.alias) == (other["linkinfo"]["info_kind"], other.get("ifalias", ""))
    assert links["read1"].master == links["read-br"].index
    assert links["read-child"].lower == links["read-vx"].lower == links["read0"].index
    assert (links["read-vx"].tag, links["read0"].lower) == (70000, 0)
