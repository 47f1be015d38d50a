"""A pod with several interfaces: its routing, and its files for NCCL and UCX."""

import json
from pathlib import Path

import pytest

from dra.claim import Allocation, Claim, Pod
from dra.device import Topology
from dra.handouts import Handout
from lab.programs import run
from tests.cni.attach.selections import selecting, serve, start
from tests.cni.authoring import allocated, own, share, static
from tests.cni.kills import survives_every_kill
from tests.cni.rig import links
from tests.dra.rig import until
from tests.faults import Fuse

pytestmark = pytest.mark.root


def rail(number, *addresses, gateway=None, routes=(), nccl=True):
    entries = [{"address": address} for address in addresses]
    entries[0] |= {"gateway": gateway} if gateway else {}
    config = {"type": "macvlan", "ipam": {"type": "static", "addresses": entries, "routes": routes}}
    request = f"net{number}"
    return share(request, f"nic{number}", 10**9), own(request, config, nccl=nccl)


def way(sandbox, target, *how):
    (route,) = json.loads(run("ip", "-j", "-n", sandbox.id, "route", "get", target, *how))
    return route["dev"], route.get("gateway")


def mounted(machine, claim):
    """The lines of each file that is no comment, by its path in the container."""
    spec = json.loads(machine.driver.cdi.path(claim.uid).read_text())
    mounts = spec["devices"][0]["containerEdits"].get("mounts", ())
    texts = {mount["containerPath"]: Path(mount["hostPath"]).read_text() for mount in mounts}
    return {
        path: text.partition("\n")[2] if text[0] == "#" else text for path, text in texts.items()
    }


async def test_unbound_traffic_leaves_by_the_first_name_whichever_claim_was_prepared_first(machine):
    def claim(number):
        config = {"type": "macvlan", "ipam": static(f"10.1.0.{number}")}
        parts = share("nic", "nic0", 10**8), own("nic", config, ifName=f"net{number}")
        return allocated(f"c{number}", *parts, pod="db")

    async with machine.running():
        sandbox = await start(machine, claim(10), claim(2))
        assert way(sandbox, "10.1.0.9") == ("net2", None)


async def test_in_one_subnet_each_address_is_answered_for_and_left_from_by_its_own_link(machine):
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    for nic in ("nic0", "nic1"):
        run("ip", "link", "set", f"far-{nic}", "master", "switch")
    run("ip", "address", "add", "10.1.0.9/24", "dev", "switch")
    first = allocated("a", *rail(0, "10.1.0.1/24", "fd01::1/64", nccl=False), pod="db")
    second = allocated("b", *rail(1, "10.1.0.2/24", "fd01::2/64", nccl=False), pod="db")
    async with machine.running():
        sandbox = await start(machine, first, second)
        for number, name in ((1, "net1"), (2, "net2")):
            run("busybox", "ping", "-c1", "-W60", f"10.1.0.{number}")
            (neighbour,) = json.loads(run("ip", "-j", "neighbour", "show", f"10.1.0.{number}"))
            assert neighbour["lladdr"] == links(sandbox)[name]["address"]
            assert way(sandbox, "10.1.0.9", "from", f"10.1.0.{number}") == (name, None)
            assert way(sandbox, "fd01::9", "from", f"fd01::{number}") == (name, None)
        assert mounted(machine, first) == {}
        assert await machine.audit() == []
        table = 10000 + links(sandbox)["net2"]["ifindex"]
        inside = ("ip", "netns", "exec", sandbox.id)
        run(*inside, "ip", "rule", "delete", "from", "10.1.0.1", "priority", 32100)
        run(*inside, "ip", "route", "flush", "table", table)
        run(*inside, "tee", "/proc/sys/net/ipv4/conf/net2/arp_ignore", stdin="0")
        assert await machine.audit() == [
            "the pod web/db: net1 lacks its routing rule 32100",
            f"the pod web/db: net2 lacks the route to 10.1.0.0/24 in its table {table}",
            "the pod web/db: net2 has arp_ignore off",
        ]
        # The pods of an earlier version never had any of it.
        for entry in (machine.folders.state / "attachments").iterdir():
            entry.write_text(entry.read_text().replace(',"source_routed":true', ""))
        assert await machine.audit() == []


async def test_on_rails_traffic_takes_its_own_gateway_and_the_rest_goes_as_before(machine):
    fabric = [{"dst": "10.64.0.0/10", "mtu": 1400, "priority": 5}]
    rails = [rail(n, f"10.{n}.0.2/24", gateway=f"10.{n}.0.1", routes=fabric) for n in (0, 1)]
    claim = allocated("db", *rails[0], *rails[1])
    async with machine.running():
        sandbox = await start(machine, claim)
        for target in ("10.64.0.5", "203.0.113.5"):
            assert way(sandbox, target, "from", "10.0.0.2") == ("net1", "10.0.0.1")
            assert way(sandbox, target, "from", "10.1.0.2") == ("net2", "10.1.0.1")
            assert way(sandbox, target, "oif", "net2") == ("net2", "10.1.0.1")
        shown = run("ip", "-n", sandbox.id, "route", "get", "10.64.0.5", "from", "10.1.0.2")
        assert "mtu 1400" in shown
        assert way(sandbox, "10.1.0.7", "from", "10.0.0.2") == ("net2", None)
        assert way(sandbox, "203.0.113.5") == ("eth0", "10.244.0.1")
        # One that the pod has lost is made again, under another index.
        run("ip", "-n", sandbox.id, "link", "delete", "net2")
        await machine.driver.nri_hooks.creating(sandbox, [], 120)
        assert way(sandbox, "10.64.0.5", "from", "10.1.0.2") == ("net2", "10.1.0.1")
        assert run("ip", "-n", sandbox.id, "rule").count("from 10.1.0.2") == 3
        assert await machine.audit() == []


@pytest.mark.parametrize(("address", "routed"), [("10.2.0.2/24", False), ("10.1.0.3/24", True)])
async def test_annotated_interfaces_are_routed_only_in_one_subnet(
    machine, annotations, address, routed
):
    serve(machine)
    first = selecting(claim="a", ips=["10.1.0.2/24"])
    second = selecting(claim="b", if_name="net2", ips=[address])
    async with machine.running():
        sandbox = await start(machine, first, second)
        assert ("32100" in run("ip", "-n", sandbox.id, "rule")) == routed


async def test_each_claims_files_describe_the_whole_pod_and_come_back_if_deleted(machine):
    machine.add_nic("nic2")
    first, second, storage = (
        allocated(name, *rail(number, f"10.{number}.0.2/24", nccl=name != "storage"), pod="db")
        for number, name in enumerate(("a", "b", "storage"))
    )
    gpus = [Claim(pod, "web", f"of-{pod}", (), pods=(Pod(pod, pod),)) for pod in ("db", "other")]

    async def handouts(wanted):
        allocation = Allocation("gpu", "node/gpu", "gpu-0")
        found = filter(wanted, gpus)
        return [Handout(claim, allocation, Topology(), "gpu", {"uuid": "GPU-1"}) for claim in found]

    async with machine.running() as driver:
        driver.context.handouts.register("gpu", handouts)
        sandbox = await start(machine, first, second, storage)
        files = mounted(machine, first)
        assert (mounted(machine, second), mounted(machine, storage)) == (files, {})
        assert files["/etc/nccl.conf"] == "NCCL_IB_DISABLE=1\nNCCL_SOCKET_IFNAME==net1,net2\n"
        assert files["/etc/ucx/ucx.conf"] == "UCX_NET_DEVICES=net1,net2\n"
        listed = json.loads(files["/etc/drayard/devices.json"])
        assert [(gpu["claim"], gpu["uuid"]) for gpu in listed["gpus"]] == [("of-db", "GPU-1")]
        assert [(link["addresses"], link["nccl"]) for link in listed["interfaces"]] == [
            (["10.0.0.2/24"], True),
            (["10.1.0.2/24"], True),
            (["10.2.0.2/24"], False),
        ]
        driver.cdi.path(first.uid).with_suffix(".nccl").unlink()
        assert await machine.audit() == ["claim web/a: the source of its /etc/nccl.conf is missing"]
        driver.cdi.path(second.uid).unlink()
        await driver.rewrite_state()
        await until(lambda: driver.cdi.path(first.uid).with_suffix(".nccl").exists())
        await machine.until_open(second)
        assert mounted(machine, first) == mounted(machine, second) == files
        await machine.stop(sandbox)
        for claim in (first, second, storage):
            await machine.unprepare(claim)
        assert machine.files() == []


async def test_a_kill_leaves_no_open_gate_without_the_routing_and_the_files(machine, monkeypatch):
    reach = Fuse._pass

    def reach_own(fuse, point):  # test_kills.py has the other steps
        if fuse.blown or "source-routing" in point or "job-file" in point:
            reach(fuse, point)

    monkeypatch.setattr(Fuse, "_pass", reach_own)
    claim = allocated("db", *rail(0, "10.1.0.1/24"), *rail(1, "10.1.0.2/24"))

    def is_whole(sandbox):
        assert way(sandbox, "10.1.0.9", "from", "10.1.0.2") == ("net2", None)
        assert len(mounted(machine, claim)) == 3

    await survives_every_kill(machine, claim, when_open=is_whole)
