"""A database snapshotted under load, and kills and power cuts amid real thin snapshots.

These take minutes, so pytest runs them only when this file is named.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import vm as guest
from lab.agents import Agent
from lab.images import POSTGRES
from lab.programs import wait_for
from lab.snapshots import SNAPSHOT, Snapshots, clone_of, source
from tests.lvm import thin_vm

pytestmark = pytest.mark.exclusive("vm")

POSTGRES_USER = {"runAsUser": 65534, "runAsGroup": 65534, "fsGroup": 65534}
POSTGRES_USER["fsGroupChangePolicy"] = "OnRootMismatch"
WATCHING = "/run/watching-lvm"
BALANCES = """
    select (select sum(abalance) from pgbench_accounts) = sum(delta)
       and (select sum(tbalance) from pgbench_tellers) = sum(delta), count(*) from pgbench_history
"""


@pytest.fixture
def snapshots(vm, hardware, config, ns):
    thin_vm.add_pool(vm, hardware, config, "1g")
    with Snapshots(ns) as snapshots:
        yield snapshots
    ns.empty()
    wait_for("every volume to go", lambda: not thin_vm.volumes(vm), 120)


def test_the_guides_example(ns, snapshots):
    thin = {"local-ssd": ns.name, "device-class: ssd": "device-class: snapshots"}
    ns.example("persistent-volume.yaml", node="vm", replace=thin)
    ns.wait_running("database")
    ns.sh("database", "echo monday >/data/file")
    ns.example(
        "snapshot.yaml", replace={"local-ssd": ns.name, ": local\n": f": {ns.name}-delete\n"}
    )
    thin_vm.add_pod(ns, "copy", ["restored"])
    ns.wait_running("copy")
    assert ns.sh("copy", "cat /mnt/restored/file") == "monday\n"
    for kinds in ("volumesnapshots", "logicalvolumes"):
        print(ns.kube.kubectl("get", kinds, "-n", ns.name))


def test_postgres_is_consistent_when_restored_from_a_snapshot_taken_under_load(ns, snapshots):
    def sh(name, script):
        settings = f"export PGDATA=/mnt/{name}/db PGHOST=/mnt/{name} PGDATABASE=postgres"
        return ns.sh(name, f"{settings}; {script}")

    def add_server(name, size, **spec):
        thin_vm.add_pvc(ns, name, "ext4", size, **spec)
        thin_vm.add_pod(ns, name, [name], node="vm", image=POSTGRES, securityContext=POSTGRES_USER)
        ns.wait_running(name)

    start = 'pg_ctl start -t 200 -l $PGHOST/log -o "-k $PGHOST -c listen_addresses="'
    thin_vm.add_class(ns, "ext4")
    add_server("live", "400Mi")
    sh("live", f"initdb --data-checksums --no-sync --locale=C; sync; {start}; pgbench -i -q")
    sh("live", "pgbench -c 4 -T 600 >/dev/null 2>&1 &")

    def transactions():
        return int(sh("live", "psql -Atc 'select count(*) from pgbench_history'"))

    before = wait_for("the load", lambda: (count := transactions()) > 100 and count, 120)
    snapshots.take("busy", "live")
    snapshots.ready("busy")
    after = transactions()
    wait_for("the load to go on", lambda: transactions() > after)
    ns.delete("pod", "live", wait=False)

    add_server("restore", "600Mi", dataSource=source("busy"))
    sh("restore", f"rm $PGDATA/postmaster.pid $PGHOST/.s.PGSQL*; {start}")
    assert "redo done" in sh("restore", "cat $PGHOST/log")
    balanced, count = sh("restore", f"psql -Atc '{BALANCES}'").strip().split("|")
    assert (balanced, before <= int(count) <= after) == ("t", True)
    sh("restore", "pg_amcheck --install-missing --heapallindexed --schema=public; pg_ctl stop")
    assert "Bad checksums:  0" in sh("restore", "pg_checksums --check")
    print(f"{before} transactions before the snapshot, {count} in it, {after} after it")


@pytest.fixture
def origin(ns, snapshots):
    """A pod whose PVC `data` holds a file, and has the snapshots `kept` and `doomed`."""
    thin_vm.add_class(ns, "ext4")
    thin_vm.add_pvc(ns, "data", "ext4", "32Mi")
    thin_vm.add_pod(ns, "origin", ["data"], node="vm")
    ns.wait_running("origin")
    ns.sh("origin", "echo monday >/mnt/data/file; sync")
    for name in ("kept", "doomed"):
        snapshots.take(name, "data")
        snapshots.ready(name)


def operations(ns, snapshots):
    """Each with the lvm command that it is to be interrupted in."""
    return {
        "snapshot": ("lvcreate.*--permission=r ", lambda: snapshots.take("cut", "data")),
        "restore": (
            "lvextend.*--size",
            lambda: thin_vm.add_pvc(ns, "restore", "ext4", "64Mi", dataSource=source("kept")),
        ),
        "clone": (
            "lvcreate.*--permission=rw",
            lambda: thin_vm.add_pvc(ns, "clone", "ext4", "32Mi", dataSource=clone_of("data")),
        ),
        "removal": ("lvremove.*snap-", lambda: ns.delete(SNAPSHOT, "doomed", wait=False)),
    }


def assert_nothing_is_lost(ns, vm, snapshots):
    snapshots.ready("cut")
    thin_vm.add_pvc(ns, "of-cut", "ext4", "32Mi", dataSource=source("cut"))
    copies = ["restore", "clone", "of-cut"]
    thin_vm.add_pod(ns, "copy", copies)
    ns.wait_running("copy")
    assert ns.sh("copy", "cat /mnt/*/file") == "monday\n" * 3
    script = "cat /mnt/data/file; touch /mnt/data/new; sync"
    assert wait_for("the origin", lambda: ns.sh("origin", script), 200) == "monday\n"
    wait_for("the removal", lambda: not ns.get(SNAPSHOT, "doomed"))
    assert len(thin_vm.volumes(vm)) == 6


def when_lvm_runs(vm, pattern, start, then):
    """`then` is a command on the node, which gets that child of the agent as `$lvm`."""
    agent = Agent("vm").pid()
    with ThreadPoolExecutor() as threads:
        look = f"until lvm=$(pgrep -P {agent} -f '{pattern}'); do sleep 0.05; done; {then}"
        seen = threads.submit(vm.sh, f"touch {WATCHING}; {look}", timeout=120)
        wait_for("the watch to begin", lambda: not vm.attempt("rm", WATCHING).returncode)
        start()
        seen.result()


def test_a_kill_of_lvm_and_the_agent_amid_each_operation_loses_nothing(ns, vm, snapshots, origin):
    agent = Agent("vm")
    for name, (pattern, start) in operations(ns, snapshots).items():
        kill = f"kill -KILL $lvm {(pid := agent.pid())}"
        if name == "snapshot":  # as lvcreate leaves it, if it is killed at the worst moment
            volume = ns.get("pvc", "data")["spec"]["volumeName"]
            kill += f"; dmsetup suspend /dev/vg1/{volume}"
        when_lvm_runs(vm, pattern, start, kill)
        wait_for("the agent to die", lambda old=pid: agent.pid() != old)
        agent.restart()
    assert_nothing_is_lost(ns, vm, snapshots)


@pytest.mark.parametrize("how", ["together", "singly"])
def test_a_power_cut_amid_each_operation_loses_nothing(ns, vm, snapshots, origin, how):
    cuts = each = list(operations(ns, snapshots).values())
    if how == "together":
        cuts = [("lvcreate.*--snapshot", lambda: [start() for _, start in each])]
    for pattern, start in cuts:
        when_lvm_runs(vm, pattern, start, "true")
        guest.reset()
        Agent("vm").wait_ready()
    assert_nothing_is_lost(ns, vm, snapshots)
