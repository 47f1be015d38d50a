import json

import pytest

from cni.sriov_resources import capacity_name
from dra.base.errors import Invalid, Problem
from tests.cni.authoring import allocated, own, share
from tests.cni.hosts import config, nic, offer_of, planned

VFS = [f"vf{number}" for number in range(4)]
LINKS = (nic("eth1", vfs=VFS), *(nic(name, pf="eth1", driver="iavf") for name in VFS))
A, B = "intel.com/a", "intel.com/b"


def plugin(**selectors):
    entries = [{"resourceName": name, "selectors": each} for name, each in selectors.items()]
    return {"sriov-device-plugin": {"config": {"resourceList": entries}}}


def capacities(*links, **keys):
    devices = offer_of(*(links or LINKS), **keys).inventory.devices
    return {name: amount.value for device in devices for name, amount in device.capacity.items()}


def function(name, resource=None):
    asked = {resource: 1} if resource else {}
    return allocated(
        name, share("vf", "eth1", type="sriov", vfs=1, **asked), own("vf", {"type": "sriov"})
    )


def given_to(records):
    return [record.state.attachments[0].ports[0].vf.name for record in records]


@pytest.mark.parametrize(
    ("selectors", "count"),
    [
        ({}, 4),
        ({"vendors": ["15b3", "8086"], "devices": ["159B"], "drivers": ["iavf"]}, 4),
        ({"vendors": ["8086"], "drivers": ["ice"]}, None),
        ({"pfNames": ["ETH1#0,2-7"]}, 3),
        ({"pfNames": ["eth1#0", "eth1#1"]}, 1),
        ({"pfNames": ["eth2"]}, None),
        ({"rootDevices": ["pci:eth1#1-2"], "linkTypes": ["ether"]}, 2),
        ({"pciAddresses": ["pci:vf3"]}, 1),
        ({"linkTypes": ["infiniband"]}, None),
        ({"isRdma": True}, None),
        ([{"pfNames": ["eth1#0"]}, {"pfNames": ["eth1#0-1"]}], 2),
        ({"ddpProfiles": ["GTP"]}, None),
    ],
)
def test_a_resource_has_the_functions_that_the_device_plugin_would_select(selectors, count):
    assert capacities(**plugin(a=selectors)).get(A) == count


def test_a_function_belongs_to_the_first_resource_that_selects_it_and_no_other_is_offered():
    found = capacities(**plugin(a={"pfNames": ["eth1#0-1"]}, b={"pfNames": ["eth1#1-2"]}))
    assert (found["vfs"], found[A], found[B]) == (3, 2, 1)


def test_a_rule_need_not_have_sriov_but_may_withhold_the_nic():
    found = capacities(nics=[{"bandwidth": "2G"}], **plugin(a={"pfNames": ["eth1#0-1"]}))
    assert found == {"vfs": 2, A: 2, "bandwidth": 2 * 10**9}
    assert not capacities(nics=[{"withhold": True}], **plugin(a={}))


def test_the_file_is_read_as_the_operator_writes_it():
    selectors = {"pfNames": ["eth1"], "vendors": None, "IsRdma": False, "NeedVhostNet": False}
    entry = {"resourceName": "a-1", "selectors": selectors, "SelectorObj": None}
    text = "\ufeff" + json.dumps({"resourceList": [entry]}, indent=2).replace("\n", "\r\n")
    keys = {"sriov-device-plugin": {"config": text, "resource-prefix": "openshift.io"}}
    assert capacities(**keys)[capacity_name("openshift.io/a-1")] == 4


@pytest.mark.parametrize(
    ("selectors", "message"),
    [
        ({"pfName": ["eth1"]}, "did you mean 'pfNames'"),
        ({"pfNames": ["eth1#1-"]}, "as in eth1#0,2-5"),
        ([], "has no selectors"),
    ],
)
def test_a_selector_that_would_be_passed_over_is_refused(selectors, message):
    with pytest.raises(Invalid, match=message):
        config(**plugin(a=selectors))


def test_a_resource_that_cannot_be_served_is_named_and_its_network_is_not_ready():
    network = {"name": "blue", "config": {"type": "sriov"}, "resource-name": A}
    offer = offer_of(*LINKS, networks=[network], **plugin(a={"drivers": ["vfio-pci"]}))
    assert "no rule has `vfio: true`" in offer.obstacles["blue"]
    assert any(A in note for note in offer.inventory.notes)


def test_each_claim_gets_a_function_of_its_resource_and_the_counts_stay():
    keys = plugin(a={"pfNames": ["eth1#2-3"]}, b={"pfNames": ["eth1#0"]})
    held = planned([function("x", A), function("y", B), function("z", A)], *LINKS, **keys)
    assert given_to(held) == ["vf2", "vf0", "vf3"]
    on_host = (LINKS[0], LINKS[2])
    assert capacities(*on_host, held=held, **keys) == capacities(**keys)
    with pytest.raises(Problem, match=f"no free virtual function of {A}"):
        planned([function("w", A)], *on_host, held=held, **keys)


def test_a_plain_claim_takes_a_resources_function_last_and_the_resource_shrinks():
    keys = plugin(a={"pfNames": ["eth1#0-2"]}) | {"nics": [{"sriov": {"vfs": 4}}]}
    held = planned([function("x"), function("y")], *LINKS, **keys)
    assert given_to(held) == ["vf3", "vf0"]
    assert capacities(held=held, **keys)[A] == 2


def test_a_plain_claim_gets_no_function_of_a_closed_network():
    closed = {"namespace-selector": {"match-labels": {"team": "db"}}}
    network = {"name": "blue", "config": {"type": "sriov"}, "resource-name": A, **closed}
    with pytest.raises(Problem, match="outside closed networks"):
        planned([function("x")], *LINKS, networks=[network], **plugin(a={}))
