"""Drayard as users install it: with a tool installer, from a wheel or from a git URL."""

import json
import os
import sys

import pytest

from lab import layout, tools
from lab.agents import Agent
from lab.programs import run, wait_for

pytestmark = pytest.mark.exclusive("node2")

# The lab has no route to an index, so the dependencies come from a folder of wheels.
OFFLINE = ("--no-index", "--find-links", tools.WHEELS, "--python", sys.executable)


@pytest.fixture(params=["wheel", "git"])
def program(request, tmp_path):
    folders = {"UV_TOOL_DIR": "tools", "UV_TOOL_BIN_DIR": "bin"}
    environment = os.environ | {name: str(tmp_path / path) for name, path in folders.items()}
    source = f"git+file://{layout.CHECKOUT}"
    if request.param == "wheel":
        # By way of the source archive, which must therefore be whole too.
        run("uv", "build", *OFFLINE, "--out-dir", tmp_path, layout.CHECKOUT)
        (source,) = tmp_path.glob("*.whl")
    run("uv", "tool", "install", *OFFLINE, source, env=environment, cwd=tmp_path)
    return ["env", "--chdir=/", tmp_path / "bin/drayard"]


def test_the_installed_package_inspects_a_node_and_runs_its_agent(program, kube, node2, tmp_path):
    config = {"nics": [{"match": {"name": "enp1"}, "bandwidth": "1G"}]}

    def names(slices):
        devices = (device for each in slices for device in each["spec"].get("devices") or ())
        return {device["attributes"].get("name", {}).get("string") for device in devices}

    (tmp_path / "config.yaml").write_text(json.dumps(config))
    printed = node2.run(*program, "inspect", "--config", tmp_path / "config.yaml", "-o", "json")
    assert "enp1" in names(json.loads(printed)["items"])

    with Agent(node2).bare(config, program=program) as agent:
        agent.wait_ready()
        wait_for("its slice", lambda: "enp1" in names(kube.slices(node2.name)))
        libraries = node2.read(f"/proc/{agent.pid()}/maps")
    assert str(tmp_path) in libraries
    assert str(layout.CHECKOUT) not in libraries
