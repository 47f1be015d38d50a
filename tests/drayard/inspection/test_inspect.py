import json
import socket
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from dra.base.errors import Invalid
from dra.device import Device, Inventory, Topology, Withheld
from drayard.cli.inspect import command
from drayard.inspection import tree
from tests.drayard.scheduling.running import PROGRAM
from tests.recordings import RECORDINGS, recording


def inspect(*arguments):
    return CliRunner().invoke(command, map(str, arguments), catch_exceptions=False)


@pytest.mark.parametrize("name", RECORDINGS)
def test_every_recording_shows_the_same_devices_as_a_tree_and_as_slices(name):
    wide = inspect("--root", recording(name), "-o", "wide").stdout
    slices = json.loads(inspect("--root", recording(name), "-o", "json").stdout)
    devices = [
        device["name"]
        for resource_slice in slices["items"]
        for device in resource_slice["spec"]["devices"]
    ]
    assert len(devices) == wide.count(" offered ") + wide.count(" unhealthy ")
    assert all(f"device={device}" in wide for device in devices)


def test_yaml_is_a_list_of_the_slices_of_the_named_node():
    found = yaml.safe_load(inspect("--root", recording("mi210"), "--node-name=a", "-oyaml").stdout)
    assert found["kind"] == "List"
    assert [
        (resource_slice["kind"], resource_slice["spec"]["nodeName"])
        for resource_slice in found["items"]
    ] == [("ResourceSlice", "a")]


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_the_config_is_read_from_standard_input_where_no_file_leads_to_that(name):
    """A socket cannot be opened through /dev/stdin, as in a pod whose host has no such link."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"nicz: []")
        ours.shutdown(socket.SHUT_WR)
        line = [*PROGRAM, "inspect", "--config", name]
        result = subprocess.run(line, stdin=theirs, capture_output=True, text=True)
    assert result.stderr.startswith("error: stdin: ")
    assert "did you mean 'nics'" in result.stderr


def test_a_folder_that_is_no_recording_is_refused(tmp_path):
    with pytest.raises(Invalid, match="holds neither sys/ nor proc/"):
        inspect("--root", tmp_path)


def test_devices_hang_under_their_numa_node_and_pcie_root_and_long_runs_fold():
    near = Topology(pcie_root="pci0000:40", numa_node=1)
    ids = (Device(f"vlan-{number}", "vlan") for number in range(100, 200))
    inventory = Inventory(
        devices=(Device("gpu", "gpu", topology=near), *ids),
        withheld=(Withheld("eth0", "nic", "it is the uplink", near),),
    )
    assert [title for title, _ in tree.draw(tree.rows([inventory], wide=False))] == [
        "NUMA node 1",
        "└─ pci0000:40",
        "   ├─ gpu",
        "   └─ eth0",
        "No NUMA node",
        "└─ no PCIe root",
        "   └─ vlan-100 … vlan-199 (100)",
    ]
