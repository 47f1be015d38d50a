"""`make soak`: a thousand pods and a hundred kills, with every other mishap among them."""

import random
import statistics
import sys
import time
from collections.abc import Sequence

import click

from lab import layout, locks
from lab.agents import Agent
from lab.config import Overlay
from lab.kube import Kube
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import say
from lab.soak import workload
from lab.soak.churn import Churn
from lab.soak.mishaps import Mishaps

# More pods at a time would starve the VM on a machine with two cores.
PLAN = {"node1": (workload.NIC, 1), "node2": (workload.NIC, 3), layout.VM: (workload.EVERYTHING, 1)}
_GAUGES = {
    "process_resident_memory_bytes": ("MiB", 1 << 20, 3),
    "process_open_fds": ("files", 1, 8),
}
"""The unit to show, its size, and the growth that still counts as flat."""


@click.command()
@click.option("--pods", default=1000, show_default=True, help="Pod lifetimes, at least.")
@click.option("--kills", default=100, show_default=True, help="SIGKILLs of node2's agent.")
@click.option("--seed", default=1, show_default=True)
def soak(pods: int, kills: int, seed: int) -> None:
    chance, started = random.Random(seed), time.monotonic()
    steady = Agent("node1")  # never killed, so that a leak of memory has time to show
    samples: dict[str, list[float]] = {name: [] for name in _GAUGES}
    with locks.whole_cluster(), Overlay() as config, Namespace.temporary(Kube(), "soak") as ns:
        config.agents(workload.NETWORKS)
        churn = Churn(ns, PLAN, seed=seed)
        with Agent("node2").bare() as victim:
            victim.wait_ready()
            mishaps = Mishaps(victim, seconds=60)
            others = [*mishaps.on_a_namespace_node()[1:], *mishaps.on_the_vm()]
            schedule = [mishaps.agent_killed] * kills + others
            chance.shuffle(schedule)
            with churn.running():
                while schedule or churn.completed.total() < pods:
                    churn.wait_for_progress("node2", 1)
                    time.sleep(chance.uniform(0, 2))
                    if schedule:
                        mishap = schedule.pop()
                        say(f"{churn.completed.total()} pods so far; {mishap.__name__}")
                        mishap()
                    for name, values in samples.items():
                        values.append(steady.metric(name))
            seconds = time.monotonic() - started
            print(f"{churn.completed.total()} pods completed {dict(churn.completed)}")
            print(f"{kills} kills and {len(others)} other mishaps in {seconds:.0f} s")
            print(f"started without a device: {churn.bare or 'none'}")
            print(f"interrupted: {churn.interrupted or 'none'}")
            flat = [_is_flat(name, values) for name, values in samples.items()]
            for node in PLAN:
                workload.wait_until_clean(machine(node))
    print("the audit passes on every node")
    sys.exit(1 if churn.bare or not all(flat) else 0)


def _is_flat(name: str, values: Sequence[float]) -> bool:
    """The first quarter is warm-up, so compare the second with the last."""
    unit, size, allowed = _GAUGES[name]
    quarter = max(len(values) // 4, 1)
    early = statistics.median(values[quarter : 2 * quarter]) / size
    late = statistics.median(values[-quarter:]) / size
    print(f"node1's agent: {early:.1f} {unit} in the second quarter, {late:.1f} in the last")
    return late - early <= allowed


soak(prog_name="python -m lab.soak")
