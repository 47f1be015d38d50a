import pytest
from hypothesis import given
from hypothesis import strategies as st

from cni.claims import planner
from cni.links import Link
from dra.base.errors import Problem
from dra.ledger import Record
from tests.cni.authoring import allocated, exclusive, own, share, static, trusted
from tests.cni.hosts import GIGABIT, nic, offer_of, planned

TENTH = GIGABIT // 10
MACVLAN, MOVE = {"type": "macvlan"}, {"type": "host-device"}
VLAN = {"type": "vlan", "ipam": static("10.7.0.1")}
SRIOV = {"nics": [{"match": {"name": "pf?"}, "sriov": {"vfs": 2}}]}
PF = (nic("pf0", vfs=("vf0", "vf1")), nic("vf0", pf="pf0"), nic("vf1", pf="pf0"))


def on_eth1(name, config, bandwidth=TENTH, pod=None, **more):
    return allocated(name, share("nic", "eth1", bandwidth), own("nic", config, **more), pod=pod)


def vf_claim(name, *parts):
    return allocated(name, share("vf", "pf0", TENTH, type="sriov", vfs=1), *parts)


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ([on_eth1("db", MOVE)], "eth1: claim web/db asks for host-device but holds 100M of 1G"),
        ([on_eth1("db", MACVLAN | {"mode": "passthru"})], "asks for passthru but holds"),
        ([on_eth1("db", MACVLAN | {"master": "eth0"})], "master: the claim holds eth1, not eth0"),
        ([on_eth1("db", MOVE | {"device": "eth0"}, GIGABIT)], "device: the claim holds eth1"),
        ([on_eth1("db", MACVLAN | {"ipam": static("192.0.2.11")})], "the node's own address"),
        ([on_eth1("a", MACVLAN), on_eth1("b", {"type": "ipvlan"})], "cannot mix the two"),
        ([on_eth1("a", MACVLAN), on_eth1("b", MOVE, GIGABIT)], "claim web/a uses it"),
        ([on_eth1(n, MACVLAN, pod="p", ifName="x") for n in "ab"], "ifName: the pod already has"),
    ],
)
def test_a_claim_that_this_node_cannot_serve_is_told_why(claims, message):
    with pytest.raises(Problem, match=message):
        planned(claims, nic("eth1"))


def test_a_bond_can_be_a_parent_but_cannot_be_claimed_whole():
    bond, rules = Link(1, "eth1", kind="bond", speed=GIGABIT), [{"match": {"name": "eth1"}}]
    assert planned([on_eth1("db", MACVLAN, GIGABIT)], bond, nics=rules)
    with pytest.raises(Problem, match="can be a parent but cannot move"):
        planned([on_eth1("db", MOVE, GIGABIT)], bond, nics=rules)


def test_the_allocation_fills_in_the_id_and_a_claim_can_name_no_other():
    parts = share("nic", "eth1", TENTH), exclusive("id", "vlan-7", "vlan")
    (record,) = planned([allocated("db", *parts, own("", VLAN))], nic("eth1"))
    assert record.state.attachments[0].chain.main["vlanId"] == 7
    with pytest.raises(Problem, match="vlanId: the claim does not hold the id 8"):
        planned([allocated("db", *parts, own("", VLAN | {"vlanId": 8}))], nic("eth1"))
    with pytest.raises(Problem, match="vlan: the claim does not hold the id 8"):
        planned([vf_claim("db", own("", {"type": "sriov", "vlan": 8}))], *PF, **SRIOV)


def test_each_share_gets_another_vf_and_only_trusted_config_lifts_the_spoof_check():
    lax = trusted("vf", {"type": "sriov", "spoofchk": "off", "vlan": 9})
    claims = [vf_claim("a", own("", {"type": "sriov"})), vf_claim("b", lax)]
    ports = [record.state.attachments[0].ports[0] for record in planned(claims, *PF, **SRIOV)]
    assert [(port.vf.name, port.spoof_check) for port in ports] == [("vf0", True), ("vf1", False)]
    with pytest.raises(Problem, match="no free virtual function"):
        planned([*claims, vf_claim("c", lax)], *PF, **SRIOV)


def test_a_bond_of_two_vfs_of_one_nic_is_refused():
    second = share("other", "pf0", TENTH, type="sriov", vfs=1)
    with pytest.raises(Problem, match="both members of the bond are on pf0"):
        planned([vf_claim("db", second, own("", {"type": "bond"}))], *PF, **SRIOV)


def test_the_claims_of_one_pod_get_distinct_names_by_default():
    records = planned([on_eth1(name, MACVLAN, pod="p") for name in "ab"], nic("eth1"))
    assert [record.state.attachments[0].if_name for record in records] == ["net1", "net2"]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)])
def test_default_names_follow_the_pods_order_whichever_claim_is_planned_first(order):
    second = share("other", "eth1", TENTH), own("other", MACVLAN)
    batch = [
        on_eth1("bad", {"type": "tuning"}, pod="p"),
        allocated("z", share("nic", "eth1", TENTH), own("nic", MACVLAN), *second, pod="p"),
        on_eth1("y", MACVLAN, pod="p"),
        on_eth1("x", MACVLAN, pod="p", ifName="net2"),
        on_eth1("w", MACVLAN, pod="p"),
    ]
    records = []
    for claim in (batch[1 + number] for number in order):
        offer = offer_of(nic("eth1"), held=records)
        records.append(Record(claim, planner.plan(claim, offer, records, batch)))
    assert {
        record.claim.name: [attachment.if_name for attachment in record.state.attachments]
        for record in records
    } == {"z": ["net1", "net3"], "y": ["net4"], "x": ["net2"], "w": ["net5"]}


def test_a_networks_pod_never_joins_a_guarantee_that_was_given_before_the_network_came():
    held = planned([on_eth1("old", MACVLAN)], nic("eth1"))
    networks = [{"name": "blue", "parent": "eth1", "config": MACVLAN}]
    new = allocated("new", share("net", "blue", type="network"))
    with pytest.raises(Problem, match="claim web/old uses it in a way that leaves no room"):
        planned([new], nic("eth1"), held=held, networks=networks)


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=6))
def test_exactly_the_shares_that_fit_the_nic_are_planned(megabits):
    records, used = [], 0
    for number, amount in enumerate(megabits):
        claim = on_eth1(f"c{number}", MACVLAN, amount * 10**6)
        if used + amount <= 1000:
            records, used = planned([claim], nic("eth1"), held=records), used + amount
        else:
            with pytest.raises(Problem):
                planned([claim], nic("eth1"), held=records)
