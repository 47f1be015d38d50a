import pytest

from agent.audit import abandoned, overbooked, still_offered
from cni.driver import NetworkDriver
from dra.claim import Allocation, Claim
from dra.kube.resources import Attribute, DeviceCapacity, SliceDevice
from dra.slices import CORDONED

DEVICES = {("n/nic", "eth1"): SliceDevice("eth1", capacity={"bandwidth": DeviceCapacity("1G")})}


def claim(name, megabits=None, *, device="eth1", admin=False):
    share = (name, {"bandwidth": megabits * 10**6}) if megabits else (None, {})
    return Claim(name, "web", name, (Allocation("net", "n/nic", device, *share, admin),))


def test_shares_that_fit_are_no_fault_however_often_they_are_listed():
    claims = [claim("a", 500), claim("b", 500), claim("watcher", admin=True)]
    assert list(overbooked(claims, claims, DEVICES)) == []


def test_shares_beyond_the_capacity_are_named():
    (fault,) = overbooked([claim("a", 500)], [claim("b", 600)], DEVICES)
    assert fault == "n/nic/eth1 has bandwidth 1G, but 1100M is held by web/a, web/b"


@pytest.mark.parametrize("devices", [DEVICES, {}], ids=["published", "in no slice"])
def test_a_whole_device_with_a_second_holder_is_named(devices):
    elsewhere = [claim("c", device="eth9"), claim("d", device="eth9")]
    (fault,) = overbooked([claim("a")], [claim("b", 1), *elsewhere], devices)
    assert "handed out whole, and also to others: web/a, web/b" in fault


def test_a_record_is_abandoned_if_its_claim_is_gone_or_has_other_devices():
    held = [claim("kept"), claim("gone"), claim("moved")]
    gone, moved = abandoned(held, {"kept": claim("kept"), "moved": claim("moved", device="eth2")})
    assert "web/gone" in gone
    assert "web/moved is in the ledger with other devices" in moved


def test_only_its_own_driver_exempts_a_device_from_the_sum():
    sticky = SliceDevice(
        "eth1", {"sticky": Attribute(bool=True)}, {"bandwidth": DeviceCapacity("1G")}
    )
    asked = [claim("a", 600), claim("b", 600)], [], {("n/nic", "eth1"): sticky}
    assert len(list(overbooked(*asked))) == 1
    assert list(overbooked(*asked, NetworkDriver.audits_capacity)) == []


def test_a_cordoned_device_must_be_tainted_or_in_no_slice():
    cordoned = [("net", "nic", "eth1")]
    for fine in ({}, {("n/nic", "eth1"): SliceDevice("eth1", taints=(CORDONED,))}):
        assert list(still_offered("n", "net", cordoned, fine)) == []
    (fault,) = still_offered("n", "net", cordoned, DEVICES)
    assert fault == "n/nic/eth1 is cordoned, but its slice still offers it"
