"""Prepare on a crowded node against a quiet one, and the agent's memory on each."""

import asyncio
import contextlib
from collections.abc import Iterator

from lab import locks
from lab.bench import _figures
from lab.bench._stage import Stage, stage
from lab.kube import Kube
from lab.namespace import Namespace
from lab.programs import run

ROUNDS, RUNS = 8, 5
_SETTLE_SECONDS = 2


@contextlib.contextmanager
def links(numbers: range) -> Iterator[None]:
    """Two links for each number, like those of pods."""
    group = numbers.stop
    lines = (f"link add crowd{n} group {group} up type veth peer crowd{n}p\n" for n in numbers)
    run("ip", "-batch", "-", stdin="".join(lines))
    try:
        yield
    finally:
        run("ip", "link", "delete", "group", group)


async def hold(on: Stage, claims: int) -> list[tuple[float, float]]:
    times = []
    for _ in range(claims):
        pod = await on.pod()
        await asyncio.sleep(0.1)  # or the last claim's status report would be timed too
        times.append(await on.prepare_and_attach(pod))
    return times


async def main(namespace: str) -> None:
    quiet, crowded = [], []
    async with stage(namespace) as few, stage(namespace) as many:
        await hold(few, 25 - ROUNDS * RUNS // 2)
        await hold(many, 250 - ROUNDS * RUNS // 2)
        with links(range(50)):
            for _ in range(ROUNDS):  # in turns, since a machine's speed drifts
                quiet += await hold(few, RUNS)
                with links(range(50, 500)):
                    await asyncio.sleep(_SETTLE_SECONDS)
                    crowded += await hold(many, RUNS)
                    memory = few.mebibytes(), many.mebibytes()
                await asyncio.sleep(_SETTLE_SECONDS)
    for part, what in enumerate(("Prepare", "Attach")):
        _figures.compare(
            f"{what} with 250 claims and 1,000 links, against 25 and 100",
            [sample[part] for sample in crowded],
            [sample[part] for sample in quiet],
            target=1.2,
        )
    _figures.limit("MiB resident, with 45 claims", memory[0], target=90)
    _figures.limit("MiB resident, with 250 claims", memory[1], target=120)


if __name__ == "__main__":
    with locks.held(), Namespace.temporary(Kube(), "bench") as ns:
        asyncio.run(main(ns.name))
