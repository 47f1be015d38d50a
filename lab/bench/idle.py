"""What the DaemonSet's agent costs in five minutes in which nothing happens."""

import time

from lab import locks
from lab.agents import Agent
from lab.bench import _figures
from lab.config import Overlay
from lab.hardware import Hardware

NODE = "node1"
SECONDS = 300


def counts(agent: Agent) -> tuple[float, float, float]:
    methods = ("POST", "PUT", "PATCH", "DELETE")
    return (
        sum(agent.metric("drayard_api_requests_total", method=method) for method in methods),
        agent.metric("drayard_host_step_seconds_count", step="lvm-report"),
        agent.metric("process_resident_memory_bytes"),
    )


def cpu_seconds(agent: Agent) -> float:
    """Of all its threads, without the programs that it ran."""
    times = agent.node.sh(f"cat /proc/{agent.pid()}/stat").rpartition(")")[2].split()[11:13]
    return sum(map(int, times)) / 100


def main() -> None:
    agent = Agent(NODE)
    with locks.held(exclusive=[NODE]), Hardware() as hardware, Overlay([NODE]) as config:
        hardware.volume_group(agent.node, "idle", "1G")
        config.agents({"device-classes": [{"name": "idle", "volume-group": "idle", "spare-gb": 0}]})
        agent.restart()
        time.sleep(20)
        before, cpu = counts(agent), cpu_seconds(agent)
        time.sleep(SECONDS)
        cpu, after = cpu_seconds(agent) - cpu, counts(agent)
    _figures.limit("API writes", after[0] - before[0], target=0)
    _figures.limit("Runs of lvm a minute", (after[1] - before[1]) / SECONDS * 60, target=1)
    _figures.limit("Per cent of a core", cpu / SECONDS * 100, target=0.2)
    _figures.limit("MiB resident", after[2] / 2**20, target=80)


if __name__ == "__main__":
    main()
