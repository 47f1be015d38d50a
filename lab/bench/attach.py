"""Prepare and attach of a macvlan share, and a link's way to its slice."""

import asyncio
import json
import time
from subprocess import DEVNULL

from dra.base.tasks import Changes
from dra.kube import resources as api
from dra.kube.informer import Informer
from lab import locks, tools
from lab.bench import _figures
from lab.bench._stage import CHAIN, Pod, Stage, stage
from lab.kube import Kube
from lab.namespace import Namespace
from lab.programs import run

RUNS = 120
_PAUSE_SECONDS = 0.1  # so that neither side pays for the API server's work on what came before
_SHAPING = """
qdisc add dev net1 root handle 1: tbf rate 1mbit burst 96k latency 50ms
qdisc add dev ifb0 root handle 1: tbf rate 1mbit burst 96k latency 50ms
qdisc add dev net1 ingress
filter add dev net1 parent ffff: protocol all u32 match u32 0 0 \
    action mirred egress redirect dev ifb0
"""


async def bare(on: Stage, pod: Pod) -> float:
    env = {
        "CNI_COMMAND": "ADD",
        "CNI_CONTAINERID": pod.name,
        "CNI_NETNS": f"/run/netns/{pod.name}",
        "CNI_IFNAME": "net1",
        "CNI_PATH": str(tools.CNI_PLUGINS),
    }
    config = json.dumps(CHAIN | {"cniVersion": "1.0.0", "name": "bench", "master": on.nic})
    started = time.perf_counter()
    await on.kube.get(api.CLAIMS, pod.name, namespace=on.namespace)
    run(tools.CNI_PLUGINS / "macvlan", stdin=config, env=env)
    run("ip", "-n", pod.name, "link", "add", "ifb0", "up", "type", "ifb")
    run("tc", "-n", pod.name, "-batch", "-", stdin=_SHAPING)
    return time.perf_counter() - started


async def attach(on: Stage) -> None:
    ours, baseline = [], []
    for _ in range(RUNS):
        first, second = await on.pod(), await on.pod()
        await asyncio.sleep(_PAUSE_SECONDS)
        ours.append(sum(await on.prepare_and_attach(first)))
        await asyncio.sleep(_PAUSE_SECONDS)
        baseline.append(await bare(on, second))
    _figures.compare("Prepare and attach of a macvlan share", ours, baseline, target=1.1)


async def link_to_slice(on: Stage) -> None:
    name = on.slice.metadata.name
    watch = Informer(on.kube, api.SLICES, fields=f"metadata.name={name}")

    async def until(shows, *command: str | int) -> float:
        await asyncio.sleep(_PAUSE_SECONDS)
        started = time.perf_counter()
        process = await asyncio.create_subprocess_exec(*map(str, command), stdout=DEVNULL)
        async for _ in Changes(watch):
            if name in watch.items and shows(watch.items[name]):
                break
        seconds = time.perf_counter() - started
        await process.wait()
        return seconds

    task = asyncio.create_task(watch.run())
    ours, baseline = [], []
    for mtu in range(1400, 1400 + RUNS // 2):
        patch = json.dumps({"metadata": {"labels": {"mtu": str(mtu)}}})
        ours.append(
            await until(
                lambda seen, mtu=mtu: seen.spec.devices[0].attributes["mtu"].int == mtu,
                *("ip", "link", "set", on.nic, "mtu", mtu),
            )
        )
        baseline.append(
            await until(
                lambda seen, mtu=mtu: seen.metadata.labels.get("mtu") == str(mtu),
                *("kubectl", "patch", "resourceslice", name, "--type=merge", "--patch", patch),
            )
        )
    task.cancel()
    _figures.compare("A link changes until its slice does", ours, baseline, target=2)


async def main(namespace: str) -> None:
    async with stage(namespace) as on:
        await link_to_slice(on)
        await attach(on)


if __name__ == "__main__":
    with locks.held(), Namespace.temporary(Kube(), "bench") as ns:
        asyncio.run(main(ns.name))
