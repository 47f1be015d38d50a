import asyncio
import json
import shutil
import uuid

import grpc
import pytest
from msgspec.structs import replace

from dra.base.errors import Problem
from dra.device import Device, Inventory
from dra.kube.errors import Unavailable
from dra.kubelet import health_pb2
from dra.kubelet.device_plugins import Advertised
from dra.lifecycle import CLAIMS_AT_ONCE, Lifecycle
from dra.sweeper import Sweeper
from tests.dra.rig import until
from tests.faults import every_point


def share(device):
    return {"device": device, "shareID": str(uuid.uuid4())}


async def test_prepare_and_unprepare_may_each_come_twice_and_in_any_order(rig):
    claim = await rig.claim("a", "b", {"device": "theirs", "driver": "other.example"})
    async with rig.running():
        assert (await rig.unprepare(claim))[0].error == ""
        (first,), (second,) = await rig.prepare(claim), await rig.prepare(claim)
        assert first == second
        assert [device.device_name for device in first.devices] == ["a", "b"]
        ids = [id_ for device in first.devices for id_ in device.cdi_device_ids]
        assert ids == [f"toy.drayard.example/claim={claim.uid}-toy"]
        assert len(rig.leftovers()) == 3
        assert [(await rig.unprepare(claim))[0].error for _ in "12"] == ["", ""]
    assert rig.leftovers() == []


async def test_each_bad_claim_fails_alone_with_its_cause(rig):
    good, unallocated = await rig.claim("a"), await rig.claim("b")
    await rig.deallocate(unallocated)
    causes = {
        "is no good": await rig.claim("c", parameters={"refuse": True}),
        "is allocated no device": unallocated,
        "was replaced by another": replace(good, uid="another"),
        "not found": replace(good, uid="gone", name="gone"),
        "is not a valid UID": replace(good, uid="../up"),
    }
    async with rig.running():
        prepared, *refused = await rig.prepare(good, *causes.values())
    assert (prepared.error, len(prepared.devices)) == ("", 1)
    for cause, answer in zip(causes, refused, strict=True):
        assert cause in answer.error
    assert all(good.uid in name for name in rig.leftovers())


async def test_each_plan_sees_the_calls_claims_in_order_and_each_is_read_once(rig, monkeypatch):
    claims, seen, read = [await rig.claim(device) for device in "cab"], [], []
    async with rig.running() as plugin:
        driver, get = plugin.driver, plugin.driver.context.kube.get

        async def first_is_slowest(resource, name, **keys):
            if name == claims[0].name:
                await until(lambda: len(read) == 2)
            found = await get(resource, name, **keys)
            read.append(name)
            return found

        def plan_in_batch(claim, previous, batch):
            seen.append([peer.uid for peer in batch])
            return driver.plan(claim, previous)

        monkeypatch.setattr(driver.context.kube, "get", first_is_slowest)
        monkeypatch.setattr(driver, "plan_in_batch", plan_in_batch)
        assert [answer.error for answer in await rig.prepare(*claims)] == [""] * 3
    assert seen == [[claim.uid for claim in claims]] * 3
    assert sorted(read) == sorted(claim.name for claim in claims)


async def test_of_two_claims_on_one_whole_device_one_is_refused_while_shares_coexist(rig):
    both = [await rig.claim("a"), await rig.claim("a")]
    sharers = [await rig.claim(share("b")), await rig.claim(share("b"))]
    async with rig.running():
        winner, loser = sorted(answer.error for answer in await rig.prepare(*both))
        assert winner == ""
        assert "still holds it" in loser
        assert [answer.error for answer in await rig.prepare(*sharers)] == ["", ""]
        assert "still holds it" in (await rig.prepare(await rig.claim("b")))[0].error


async def test_a_device_passes_on_from_a_claim_that_was_never_unprepared(rig):
    old, new = await rig.claim("a"), await rig.claim("a")
    async with rig.running():
        await rig.prepare(old)
        await rig.deallocate(old)
        assert (await rig.prepare(new))[0].error == ""
    assert all(new.uid in name for name in rig.leftovers())


async def test_a_claim_that_is_allocated_anew_starts_afresh(rig):
    claim = await rig.claim("a")
    async with rig.running() as plugin:
        await rig.prepare(claim)
        await rig.deallocate(claim)
        await rig.allocate(claim.name, "b")
        await rig.prepare(claim)
        assert (plugin.driver.things / claim.uid).read_text() == "b"


async def test_claims_are_prepared_at_once_up_to_a_bound(rig):
    count = CLAIMS_AT_ONCE + 5
    claims = await asyncio.gather(
        *(rig.claim(f"d{n}", parameters={"hold": 1}) for n in range(count))
    )
    async with rig.running() as plugin:
        answers = asyncio.create_task(rig.prepare(*claims))
        await until(lambda: plugin.driver.holding >= CLAIMS_AT_ONCE)
        await rig.slices()  # a round trip, in which any others could have come in
        assert plugin.driver.holding == CLAIMS_AT_ONCE
        plugin.driver.go.set()
        assert [answer.error for answer in await answers] == [""] * count


async def test_what_a_device_plugin_hands_out_is_neither_offered_nor_prepared(rig):
    devices = [Device(name, "toy", aliases=frozenset({f"ID-{name}"})) for name in "ab"]
    async with rig.running(*devices):
        await until(rig.published)
        rig.advertised.set(Advertised({"id-a": "example.com/toy"}))
        await until(lambda: _equals(rig.published(), ["b"]))
        assert "example.com/toy" in (await rig.prepare(await rig.claim("a")))[0].error


async def test_the_kubelet_hears_when_a_held_device_falls_ill(rig):
    async with (
        rig.running(Device("a", "toy"), Device("b", "toy")) as plugin,
        grpc.aio.insecure_channel(f"unix:{rig.socket}") as channel,
    ):
        await rig.prepare(await rig.claim("a"))
        stream = channel.unary_stream("/v1.DRAResourceHealth/NodeWatchResources")(b"")
        (well,) = health_pb2.Report.FromString(await stream.read()).devices
        plugin.driver.inventory.set(Inventory((Device("a", "toy", unhealthy="it melted"),)))
        (ill,) = health_pb2.Report.FromString(await stream.read()).devices
    assert (well.device.device_name, well.health) == ("a", health_pb2.HEALTHY)
    assert (ill.health, ill.message) == (health_pb2.UNHEALTHY, "it melted")


async def test_a_sweep_releases_only_what_both_the_kubelet_and_the_api_have_let_go(rig):
    used, used_and_unrecorded, remembered, gone, gone_and_damaged = claims = [
        await rig.claim(name) for name in "abcde"
    ]
    before = Lifecycle(rig.new_driver(), rig.advertised)
    for claim in claims:
        await before.prepare(claim.uid, claim.namespace, claim.name)
    ledger = rig.folders.ledger(before.driver.name)
    (ledger / f"{used_and_unrecorded.uid}.json").unlink()
    (ledger / f"{gone_and_damaged.uid}.json").write_text("{")
    (rig.folders.kubelet / "dra_manager_state").write_text(f'{{"ClaimUID":"{remembered.uid}"}}')
    for claim in (remembered, gone, gone_and_damaged):
        await rig.deallocate(claim)

    after = Lifecycle(rig.new_driver(), rig.advertised)
    await Sweeper(after).sweep()

    assert await after.driver.traces() == {used.uid, used_and_unrecorded.uid, remembered.uid}
    assert not [
        name for name in rig.leftovers() if gone.uid in name or gone_and_damaged.uid in name
    ]


def note_as_prepared(rig, driver, *claims):
    state = {driver.name: {"Devices": [{"DeviceName": "any"}]}}
    noted = [
        {"ClaimUID": c.uid, "ClaimName": c.name, "Namespace": c.namespace, "DriverState": state}
        for c in claims
    ]
    data = json.dumps({"ClaimInfoStateList": noted})
    (rig.folders.kubelet / "dra_manager_state").write_text(json.dumps({"Data": data}))


@pytest.mark.parametrize("case", ["plain", "unknown checkpoint", "no longer plannable"])
async def test_after_the_ledger_is_lost_what_the_kubelet_has_prepared_stays_held(rig, case):
    parameters = {"refuse": True} if case == "no longer plannable" else None
    holder, other_claim = await rig.claim("a", parameters=parameters), await rig.claim("a")
    lifecycle = Lifecycle(driver := rig.new_driver(), rig.advertised)
    note_as_prepared(rig, driver, holder)
    if case == "unknown checkpoint":
        (rig.folders.kubelet / "dra_manager_state").write_text(f"v9 {holder.uid}")
    with pytest.raises(Problem, match=f"{holder.name} still holds it"):
        await lifecycle.prepare(other_claim.uid, other_claim.namespace, other_claim.name)
    await lifecycle.recover()
    assert await driver.traces() == (set() if parameters else {holder.uid})
    await lifecycle.unprepare(holder.uid, holder.namespace, holder.name)
    await lifecycle.prepare(other_claim.uid, other_claim.namespace, other_claim.name)


async def test_nothing_is_prepared_until_the_lost_records_are_read_again(rig, mocker):
    holder, other = await rig.claim("a"), await rig.claim("b")
    lifecycle = Lifecycle(driver := rig.new_driver(), rig.advertised)
    note_as_prepared(rig, driver, holder)
    outage = mocker.patch.object(rig.kube, "find", side_effect=Unavailable("it is away"))
    with pytest.raises(Problem, match="has lost the records of prepared claims"):
        await lifecycle.prepare(other.uid, other.namespace, other.name)
    mocker.stop(outage)
    await lifecycle.prepare(other.uid, other.namespace, other.name)
    assert driver.ledger.records.keys() == {holder.uid, other.uid}


async def test_a_kill_at_any_point_leaks_nothing_even_if_no_unprepare_comes(rig):
    for fuse in every_point():
        claim = await rig.claim("a")
        doomed = Lifecycle(rig.new_driver(host=fuse.host()), rig.advertised)

        async def lifetime(doomed=doomed, claim=claim):
            await doomed.prepare(claim.uid, claim.namespace, claim.name)
            await doomed.unprepare(claim.uid, claim.namespace, claim.name)

        await fuse.until_blown(lifetime())
        await rig.deallocate(claim)
        await Sweeper(Lifecycle(rig.new_driver(), rig.advertised)).sweep()
        assert rig.leftovers() == [], fuse
        shutil.rmtree(rig.folders.state, ignore_errors=True)


async def _equals(value, expected):
    return await value == expected
