"""Drayard's Helm release in the lab."""

import json
from pathlib import Path

from lab import config, hold, layout, locks
from lab.agents import NAMESPACE, Agent, Controller
from lab.programs import Word, run, side_by_side

NAME = "drayard"
# A copy of the files that the cluster runs, which `sync` keeps.
SOURCE = layout.RUN / "source"
CHART = SOURCE / "deploy" / "chart"


def install(*options: Word, chart: Path = CHART) -> None:
    """Install or upgrade it, with the lab's values, the tests' config, and `options` for helm."""
    # Tests patch the ConfigMaps, and Helm 4 takes a field back from them only when told to.
    force = [] if run("helm", "version", "--short").startswith("v3") else ["--force-conflicts"]
    with locks.lock("config"):
        controller = {"config": config.current("controller")}
        changed = json.dumps({"config": config.current("agent"), "controller": controller})
        run(
            *("helm", "upgrade", "--install", NAME, chart, "-n", NAMESPACE, "--create-namespace"),
            *("--values", config.VALUES, "--values", "-", *force, *options),
            stdin=changed,
        )


def wait_ready() -> None:
    rollout = ("kubectl", "rollout", "status", "-n", NAMESPACE, "--timeout=600s")
    agents = [agent for agent in map(Agent, layout.NODES) if not agent.is_stopped()]
    side_by_side(Controller().wait_ready, *(agent.wait_ready for agent in agents))
    run(*rollout, "daemonset/drayard-agent")
    if run("kubectl", "get", "deployment", hold.NAME, "-n", NAMESPACE, "--ignore-not-found"):
        hold.Proxy().wait_ready()  # the previous version has none
