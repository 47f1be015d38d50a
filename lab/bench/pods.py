"""The start of pods with a network, against plain pods and against Multus with Whereabouts."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click
import psutil

from dra.base.tasks import Changes
from dra.kube.client import connect
from dra.kube.informer import Informer
from dra.kube.objects import PODS, Object, Struct
from lab import locks
from lab.bench import _figures, _peers, _sides
from lab.bench._sides import NODE, PARENT, Side
from lab.hardware import Hardware
from lab.kube import Kube
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import wait_for

SIDES = {
    "plain": _sides.plain,
    "share": _sides.share,
    "pool": _sides.pool,
    "annotation": _sides.annotation,
    "multus": _sides.multus,
}
# A side, its baseline, and the targets for one pod and for a burst.
ROWS = (
    ("share", "plain", 1.1, 1.15),
    ("annotation", "plain", 1.15, None),
    ("pool", "multus", 0.8, 0.8),
    ("annotation", "multus", 0.8, 0.8),
)
_PHASES = 10
"""The kubelet reports on a beat of one second. Each side starts at the same points in it."""


class _Status(Struct, frozen=True):
    phase: str = ""


class _Pod(Object, frozen=True):
    status: _Status


def cpu_seconds() -> Counter[str]:
    """By program, with the children that have ended."""
    used: Counter[str] = Counter()
    for process in psutil.process_iter(["name", "cpu_times"]):
        used[process.info["name"]] += sum(process.info["cpu_times"][:4])
    return used


async def turn(side: Side, count: int, pauses: Sequence[float]) -> tuple[list[float], Counter[str]]:
    """After each pause, start `count` pods. Gives how long each start took, and the CPU of all."""
    async with connect() as kube:
        pods = Informer(kube, PODS.read_as(_Pod), namespace=side.ns.name)
        watch = asyncio.create_task(pods.run())

        async def until(condition: Callable[[], bool]) -> None:
            async with asyncio.timeout(600):
                async for _ in Changes(pods):
                    if condition():
                        return

        def running() -> int:
            return sum(pod.status.phase == "Running" for pod in pods.items.values())

        await until(lambda: pods.synced)  # creating a burst blocks this loop
        times, names, before = [], list[str](), cpu_seconds()
        for pause in pauses:
            await asyncio.sleep(pause)
            started = time.perf_counter()
            for _ in range(count):
                names.append(f"pod-{len(names)}")
                side.create(names[-1])
            await until(lambda: running() == len(names))
            times.append(time.perf_counter() - started)
        used = cpu_seconds() - before
        if side.prefix:
            given = side.addresses()
            assert len(set(given)) == len(given) == len(names) == side.leases(), sorted(given)
        side.ns.delete("pod", *names, wait=False)
        await until(lambda: not pods.items)
        wait_for("the addresses to be free", lambda: not side.leases())
        wait_for("the claims to go", lambda: not side.ns.list("resourceclaims"))
        watch.cancel()
        return times, used


def measure(sides: Mapping[str, Side], count: int, rounds: Sequence[Sequence[float]]) -> None:
    """The sides take turns, and each round begins with another."""
    times, cpu = defaultdict[str, list[float]](list), defaultdict[str, Counter[str]](Counter)
    names = list(sides)
    for number, pauses in enumerate(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            with sides[name].setting():
                taken, used = asyncio.run(turn(sides[name], count, pauses))
            times[name] += taken
            cpu[name] += used
    what = "One pod" if count == 1 else f"{count} pods at once"
    for ours, baseline, *targets in ROWS:
        if {ours, baseline} <= times.keys():
            row, target = f"{what}, {ours} against {baseline}", targets[count > 1]
            _figures.compare(row, times[ours], times[baseline], target=target)
    for name in (name for name in names if name != "plain"):
        cpu[name].subtract(cpu["plain"])
        scale = 1000 / count / len(times[name])
        shares = (f"{program} {used * scale:.0f}" for program, used in cpu[name].most_common(7))
        print(f"  {name}, more ms of CPU than a plain pod: {', '.join(shares)}", flush=True)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SIDES)))
@click.option("--singles", default=60, show_default=True, help="Pods that start one by one.")
@click.option("--bursts", default=5, show_default=True)
@click.option("--size", default=100, show_default=True, help="Pods in a burst.")
@click.option(
    "--peers",
    envvar="PEERS",
    show_envvar=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with the programs multus and whereabouts.",
)
def main(names: Sequence[str], singles: int, bursts: int, size: int, peers: Path | None) -> None:
    wanted, sides = dict.fromkeys(["plain", *(names or SIDES)]), {}
    if "multus" in wanted and not peers:
        print("The rows against Multus are skipped, since PEERS names no folder.")
        del wanted["multus"]
    with locks.held(exclusive=[NODE]), Hardware() as stack:
        stack.nic(machine(NODE), PARENT)
        for name in wanted:
            stem = "multus-bench" if name == "annotation" else f"bench-{name}"
            ns = stack.enter_context(Namespace.temporary(Kube(), stem))
            if peers and name == "multus":
                stack.enter_context(_peers.installed(peers, machine(NODE), ns))
            sides[name] = SIDES[name](ns)
        for side in sides.values():  # a network's first pod waits for it to be published
            with side.setting():
                asyncio.run(turn(side, 1, [2]))
        if singles:
            phases = [number / _PHASES for number in range(_PHASES)]
            measure(sides, 1, [phases] * -(-singles // _PHASES))
        if bursts:
            measure(sides, size, [[number / bursts] for number in range(bursts)])


if __name__ == "__main__":
    main()
