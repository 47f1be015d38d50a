"""The use cases that need the VM's kernel and its two SR-IOV NICs."""

import json

import pytest

from lab.programs import run, wait_for
from lab.vm import set_cable
from tests.cni.authoring import entry, request, static
from tests.cni.cluster.examples import (
    Example,
    device,
    reaches,
    statuses,
    wait_offered,
    waits_for_room,
)

pytestmark = pytest.mark.exclusive("vm")

VLAN = Example("net-private-vlan.yaml")
BOND = Example("net-bond.yaml")
SRIOV = Example("net-sriov.yaml")
PEER = 250
OWN = {"driver": "igb"}  # the other nodes read the same config, and have an eth1 too


@pytest.fixture(scope="module")
def peer(kube):
    """The lab's switch answers at .250 of each subnet."""
    own = [f"198.19.{subnet}.{PEER}/24" for subnet in (8, 12)]
    for address in own:
        run("ip", "address", "replace", address, "dev", "fabric")
    yield
    for address in own:
        run("ip", "address", "delete", address, "dev", "fabric")


def link(vm, name):
    (found,) = json.loads(vm.run("ip", "-j", "-d", "link", "show", name))
    return found


def identity(vm, name):
    found = link(vm, name)
    return found["address"], found["mtu"], found["parentdev"], "UP" in found["flags"]


def assert_fails_over(ns, pod, set_link):
    assert reaches(ns, pod, f"198.19.8.{PEER}")
    active = "cat /sys/class/net/net1/bonding/active_slave"
    lost = ns.sh(pod, active).strip()
    side = int(ns.sh(pod, f"cat /sys/class/net/{lost}/device/numa_node"))
    try:
        set_link(side, up=False)
        wait_for("a failover", lambda: ns.sh(pod, active).strip() not in (lost, ""), 60)
        assert reaches(ns, pod, f"198.19.8.{PEER}")
    finally:
        set_link(side, up=True)


@pytest.mark.slow
def test_a_bond_of_two_nics_survives_the_loss_of_one_and_both_come_back_from_a_dead_namespace(
    kube, ns, vm, peer
):
    before = [identity(vm, name) for name in ("eth1", "eth2")]
    wait_offered(kube, "vm", "eth1", "eth2")
    BOND.start(ns, "first", "vm", 1, {"mode: active-backup": "mtu: 1400"})
    ns.wait_running("first")
    assert_fails_over(ns, "first", set_cable)
    BOND.start(ns, "second", "vm", 2)
    assert "cannot allocate" in ns.wait_unschedulable("second")
    (claim,) = ns.claims_of("first")
    journal = json.loads(vm.read(f"/var/lib/drayard/attachments/{claim['metadata']['uid']}.json"))
    vm.run("umount", "--lazy", journal["sandbox"]["netns"])
    ns.delete("pod", "first")
    ns.wait_running("second")
    ns.delete("pod", "second")
    assert [identity(vm, name) for name in ("eth1", "eth2")] == before


@pytest.fixture
def tagged_peer(vm):
    """Answers on a VLAN through eth2, from a namespace in which the agent does not see it."""

    def add(vlan, subnet):
        vm.sh(
            f"ip link add link eth2 name v{vlan} netns tagged type vlan id {vlan};"
            f"ip -n tagged address add 198.19.{subnet}.{PEER}/24 dev v{vlan};"
            f"ip -n tagged link set v{vlan} up"
        )
        return f"198.19.{subnet}.{PEER}"

    vm.run("ip", "netns", "add", "tagged")
    yield add
    vm.run("ip", "netns", "delete", "tagged")


@pytest.mark.slow
def test_a_private_vlan_is_one_pods_and_the_one_that_a_host_uses_is_withheld(
    kube, ns, vm, config, tagged_peer
):
    config.agents(VLAN.config)
    wait_offered(kube, None, "vlan-101")
    vm.sh("ip link add link eth2 name hosts type vlan id 101")
    try:
        wait_for("the host's id to be withheld", lambda: not device(kube, None, "vlan-101"))
        ns.wait_running(VLAN.start(ns, "first", "vm", 1))
        assert reaches(ns, "first", tagged_peer(100, 4))
        assert "cannot allocate" in ns.wait_unschedulable(VLAN.start(ns, "second", "vm", 2))
    finally:
        vm.sh("ip link delete hosts")
    ns.wait_running("second")
    assert "VID: 101" in ns.exec("second", "cat", "/proc/net/vlan/net1")


@pytest.mark.slow
def test_twenty_interfaces_share_a_networks_vlan_which_goes_with_the_last(
    kube, ns, vm, config, tagged_peer
):
    """In two pods, since twenty take the emulated machine four minutes."""
    pool = {"ranges": [{"node": "vm", "subnet": "198.19.13.0/24", "include": ["198.19.13.0/27"]}]}
    network = {"name": "tagged", "parent": OWN | {"name": "eth1"}, "vlan": 200, "pool": pool}
    config.agents({"networks": [network | {"config": {"type": "macvlan"}}]})
    peer = tagged_peer(200, 13)
    wait_offered(kube, "vm", "tagged")
    for pod in ("one", "two"):
        ns.claim(pod, [request(f"r{n}", "tagged", of="network.drayard.io") for n in range(10)])
        ns.pod(pod, "vm", claims=[pod])
    ns.wait_running("one", "two")
    found = [status["networkData"] for pod in ("one", "two") for status in statuses(ns, pod)]
    assert len({data["ips"][0] for data in found}) == 20
    assert vm.run("ip", "-br", "link").count("dray-") == 1
    ns.delete("pod", "one")
    assert reaches(ns, "two", peer)
    ns.delete("pod", "two")
    assert "dray-" not in vm.run("ip", "-br", "link")


def test_ipvlan_works_but_not_beside_macvlan_and_a_whole_nic_brings_its_rdma_device(ns, vm, peer):
    def start(name, nic, config, bandwidth=None):
        ns.claim(name, [request("nic", nic, bandwidth=bandwidth)], [entry("nic", config)])
        ns.pod(name, "vm", claims=[name])

    vm.run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "eth2")
    try:
        start("ipvlan", "eth1", {"type": "ipvlan", "ipam": static("198.19.12.1")}, "100M")
        start("rdma", "eth2", {"type": "macvlan"})
        ns.wait_running("ipvlan", "rdma")
        start("macvlan", "eth1", {"type": "macvlan"}, "100M")
        assert reaches(ns, "ipvlan", f"198.19.12.{PEER}")
        assert ns.attempt("rdma", "sh", "-c", ": <>/dev/infiniband/uverbs0").returncode == 0
        assert ns.attempt("ipvlan", "ls", "/dev/infiniband").returncode != 0
        ns.wait_event("macvlan", "the kernel cannot mix the two on one parent")
    finally:
        vm.run("rdma", "link", "delete", "rxe0")


@pytest.mark.slow
def test_a_hosts_bond_is_a_parent_that_cannot_move_and_its_member_is_not_offered(
    kube, ns, vm, config, peer
):
    config.agents({"nics": [{"match": {"name": "team0"}, "bandwidth": "1G"}]})
    vm.sh(
        "ip link add team0 type bond mode active-backup miimon 100; ip link set eth2 down;"
        "ip link set eth2 master team0; ip link set team0 up"
    )
    try:
        wait_offered(kube, "vm", "team0")
        assert not device(kube, "vm", "eth2")
        ns.claim("whole", [request("nic", "team0")], [entry("nic", {"type": "host-device"})])
        ns.pod("whole", "vm", claims=["whole"])
        ns.wait_event("whole", "can be a parent but cannot move")
        ns.delete("pod", "whole")
        macvlan = entry("nic", {"type": "macvlan", "ipam": static("198.19.12.2")})
        ns.claim("child", [request("nic", "team0", bandwidth="100M")], [macvlan])
        ns.pod("child", "vm", claims=["child"])
        ns.wait_running("child")
        assert reaches(ns, "child", f"198.19.12.{PEER}")
    finally:
        ns.empty()
        vm.sh("ip link delete team0; ip link set eth2 up")


@pytest.fixture
def make_vfs(kube, ns, vm, config):
    def count(nic):
        return (device(kube, "vm", nic) or {"capacity": {}})["capacity"].get("vfs", {}).get("value")

    def make(*nics, **more):
        (rule,) = SRIOV.config["nics"]
        rules = [rule | {"match": OWN | {"name": nic}} for nic in nics]
        config.agents({"nics": rules, "vlans": [{"ids": 300}]} | more)
        wait_for("the VFs to be made", lambda: all(count(nic) == "2" for nic in nics))

    yield make
    ns.empty()
    config.undo()
    vm.sh("echo 0 | tee /sys/class/net/eth[12]/device/sriov_numvfs")


@pytest.mark.slow
def test_a_vf_is_set_carries_traffic_and_is_reset_and_a_bond_of_two_waits_for_it(
    ns, vm, peer, make_vfs, tagged_peer
):
    def settings():
        vfs = link(vm, "eth1")["vfinfo_list"]
        return {
            (vf["address"] == mac, vf["rate"]["max_tx"], vf["vlan_list"][0].get("vlan"))
            for vf in vfs
        }

    def set_pf(side, *, up):
        """An emulated VF keeps its carrier when the cable is pulled."""
        (name,) = vm.sh(f"grep -lx {side} /sys/class/net/eth[12]/device/numa_node").split()
        vm.run("ip", "link", "set", name.split("/")[4], "up" if up else "down")

    make_vfs("eth1")  # with VFs of its own, the emulated eth2 would drop the peer's tagged frames
    mac = "02:00:00:00:09:01"
    an_id = "      - {name: id, exactly: {deviceClassName: vlan.drayard.io}}\n"
    tagged = {
        "    config:\n      - requests: [vf]": f"{an_id}    config:\n      - requests: [vf, id]"
    }
    ns.wait_running(SRIOV.start(ns, "first", "vm", 1, tagged))
    assert ns.exec("first", "cat", "/sys/class/net/net1/address").strip() == mac
    assert settings() == {(True, 100, 300), (False, 0, None)}
    answering = tagged_peer(300, 9)
    assert reaches(ns, "first", answering)

    index = ns.exec("first", "cat", "/sys/class/net/net1/ifindex")
    vm.sh("echo 0 >/sys/class/net/eth1/device/sriov_numvfs")  # as a reload of the driver does
    wait_for(
        "the function to be made again, and to return to its pod",
        lambda: ns.attempt("first", "cat", "/sys/class/net/net1/ifindex").stdout not in ("", index),
    )
    assert reaches(ns, "first", answering)
    assert settings() == {(True, 100, 300), (False, 0, None)}

    make_vfs("eth1", "eth2")
    most = "sriov.drayard.io\n          capacity: {requests: {bandwidth: 950M}}"
    BOND.start(ns, "bonded", "vm", 1, {"movable-nic.drayard.io": most})
    waits_for_room(ns, "bonded", held_by="first")
    assert_fails_over(ns, "bonded", set_pf)
    ns.delete("pod", "bonded")
    assert settings() == {(False, 0, None)}
    names = sorted(vm.sh("ls /sys/class/net/eth1/device/virtfn?/net | grep -v /").split())
    assert [name.rstrip("0123456789") for name in names] == ["eth", "vf"], "eth2's took a name"


@pytest.mark.slow
def test_a_vf_gets_the_settings_of_its_network_and_the_pod_finds_it(kube, ns, vm, config, make_vfs):
    """The emulated NIC has no 802.1ad, lowest rate or link state. A pod that needs one is told."""
    sriov = {"type": "sriov", "vlanQoS": 5, "max_tx_rate": 200, "link_state": "auto"}
    configs = {"fast": sriov, "stacked": sriov | {"vlanProto": "802.1ad"}}
    networks = [{"name": name, "vlan": 301, "config": configs[name]} for name in configs]
    make_vfs("eth1", networks=networks)
    wait_offered(kube, "vm", *configs)

    def tagged():
        vfs = link(vm, "eth1")["vfinfo_list"]
        tags = ((vf["vlan_list"][0], vf["rate"]["max_tx"]) for vf in vfs)
        return [(tag["vlan"], tag.get("qos"), rate) for tag, rate in tags if tag.get("vlan")]

    def start(name):
        function = request("vf", "eth1", of="sriov.drayard.io", bandwidth="400M")
        requests = [request("if", name, of="network.drayard.io"), function]
        ns.claim(name, requests, [entry("if vf", selection={"resourceName": "example.com/vf"})])
        ns.pod(name, "vm", claims=[name])

    for name in configs:
        start(name)
    ns.wait_running("fast")
    ns.wait_event("stacked", "Protocol not supported")
    assert tagged() == [(301, 5, 200)]
    found = ns.sh("fast", "echo $PCIDEVICE_EXAMPLE_COM_VF; readlink /sys/class/net/net1/device")
    address, device_path = found.split()
    assert device_path.endswith(f"/{address}")
    ns.empty()
    assert tagged() == []
