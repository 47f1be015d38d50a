"""The lab's own promises, on which the other tests rest."""

import json

from lab.images import TOOLS
from lab.programs import wait_for


def test_pods_on_different_nodes_reach_each_other(ns, node1, node2):
    ns.pod("left", node=node1.name, image=TOOLS)
    ns.pod("right", node=node2.name)
    address = ns.wait_running("left", "right")["status"]["podIP"]
    assert "1 packets received" in ns.exec("left", "ping", "-c1", "-W20", address)
    assert "iperf 3" in ns.exec("left", "iperf3", "--version")


def test_a_volume_group_is_seen_by_its_own_node_alone(hardware, node1, node2):
    (device,) = hardware.volume_group(node2, "lab-own", "1G")
    node2.run("lvcreate", "-an", "-Zn", "-L8m", "lab-own")
    assert [device, "lab-own"] in map(str.split, node2.run("pvs", "-opv_name,vg_name").splitlines())
    assert "lab-own" not in node1.run("vgs")


def test_an_unplugged_nic_loses_its_carrier_and_gets_it_back(hardware, node2):
    nic = hardware.nic(node2, "lab-long-name-0")

    def has_carrier():
        return "LOWER_UP" in json.loads(node2.run("ip", "-j", "link", "show", nic))[0]["flags"]

    with hardware.unplugged(node2, nic):
        wait_for("the carrier to go", lambda: not has_carrier())
    wait_for("the carrier to come back", has_carrier)
