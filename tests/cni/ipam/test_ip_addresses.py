"""Addresses of a cluster-wide pool, on the real API server."""

import asyncio
import uuid

import pytest

from cni.addresses import spans
from cni.ipam import objects
from cni.ipam.ip_addresses import IpAddresses
from cni.ipam.objects import Holder
from dra.base.errors import Problem
from dra.claim import Claim
from dra.kube.objects import NODES
from tests.cni.ipam.rig import with_pool
from tests.dra.rig import until
from tests.faults import every_point

pytestmark = pytest.mark.cluster
POOL = [spans.parse("198.19.15.1-198.19.15.12")]
NETWORK = "raced"


@pytest.fixture(autouse=True)
async def _emptied(api):
    yield
    for ip_address in await held(api):
        await api.delete(objects.IP_ADDRESSES, ip_address)


async def held(api):
    found = await api.list(
        objects.IP_ADDRESSES, labels=objects.selector({objects.NETWORK: NETWORK})
    )
    return {ip_address.metadata.name for ip_address in found}


async def held_by(api, node):
    labels = objects.selector({objects.NODE: node.metadata.uid})
    found = await api.list(objects.IP_ADDRESSES, labels=labels)
    return {ip_address.metadata.name: ip_address.claim_uid for ip_address in found}


def new_claim():
    return Claim(str(uuid.uuid4()), "web", "db", ())


def take(api, node, claim):
    return IpAddresses(api, node).take(Holder(claim, "net1", NETWORK), POOL, start=0)


async def test_agents_that_race_get_distinct_addresses_and_a_deleted_node_frees_its_own(api, nodes):
    given = await asyncio.gather(*(take(api, nodes[n % 2], new_claim()) for n in range(14)))
    assert given.count(None) == 2
    assert len(set(given) - {None}) == 12
    await api.delete(NODES, nodes[0].metadata.name)

    async def only_the_others_are_left():
        return await held(api) == set(given[1::2]) - {None}

    await until(only_the_others_are_left)


async def test_a_kill_around_any_write_leaves_a_claim_one_address_and_then_none(api, nodes):
    async def lifetime(client, claim):
        await take(client, nodes[0], claim)
        await IpAddresses(client, nodes[0]).release(claim.uid)

    other = await take(api, nodes[1], new_claim())
    for fuse in every_point():
        claim = new_claim()
        await fuse.until_blown(lifetime(fuse.kube(api), claim))
        assert {await take(api, nodes[0], claim), other} == await held(api), fuse
        assert list((await held_by(api, nodes[0])).values()) == [claim.uid]
        await IpAddresses(api, nodes[0]).release(claim.uid)
        assert await held(api) == {other}, fuse


async def test_a_claim_that_pods_on_two_nodes_share_gets_one_address(api, nodes):
    claim = new_claim()
    given = await asyncio.gather(*(take(api, n, claim) for n in nodes[:2]), return_exceptions=True)
    (refusal,) = (address for address in given if isinstance(address, Problem))
    assert "serves one pod at a time" in str(refusal)
    assert len(await held(api)) == 1


async def test_a_node_that_is_registered_again_takes_its_addresses_back(api, nodes):
    claim, name = new_claim(), nodes[0].metadata.name
    address = await take(api, nodes[0], claim)
    await api.delete(NODES, name)
    node = await api.create(NODES, {"metadata": {"name": name}, "spec": nodes[0].spec})
    again = IpAddresses(api, node)
    assert await again.retake(Holder(claim, "net1", NETWORK), address)
    assert await held_by(api, node) == {address: claim.uid}
    assert not await IpAddresses(api, nodes[1]).retake(
        Holder(new_claim(), "net1", NETWORK), address
    )


async def test_a_claims_interfaces_take_their_addresses_at_once_through_any_kill(api, agents):
    agent, names = agents[0], [f"net{number}" for number in range(1, 7)]
    agent.config.set(with_pool(ranges=[{"subnet": "198.19.15.128/29"}]))

    async def recorded_and_held(claim):
        attachments = agent.ledger.records[claim.uid].state.attachments
        recorded = [address for attachment in attachments for address in attachment.addresses]
        assert sorted(recorded) == sorted(await held_by(api, agent.node.value))
        await agent.unprepare(claim)
        return len(recorded)

    for fuse in every_point():
        claim = new_claim()
        await fuse.until_blown(agent.start(fuse).prepare(claim, *names[:3]))
        await agent.start().prepare(claim, *names[:3])
        assert await recorded_and_held(claim) == 3, fuse
    assert fuse.passed.count("after ledger-write") == 2  # the plan, and then all its addresses
    with pytest.raises(Problem, match="every IPv4 address of its pool is held"):
        await agent.prepare(claim := new_claim(), *names, "net7")
    assert await recorded_and_held(claim) == 6
