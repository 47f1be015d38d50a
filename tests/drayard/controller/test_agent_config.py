import asyncio
import sys

import pytest
from prometheus_client import REGISTRY

import cni
from agent import reloading
from dra.controller.feature import Context
from drayard.controller.agent_config import AgentConfig
from lab.programs import run
from lvm.controller.driver_name import domain_of
from tests.dra.rig import until


@pytest.fixture
async def follow(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(reloading, "_SETTLE_SECONDS", 0.01)
    tasks = []

    def start(text):
        (path := tmp_path / "agents.yaml").write_text(text)
        config = AgentConfig(path)
        tasks.append(asyncio.create_task(config.run()))
        return path, Context(None, None, "ns", "ns", config.sections)

    yield start
    for task in tasks:
        task.cancel()


async def test_a_new_domain_counts_only_in_a_file_that_the_agents_take(follow, caplog):
    path, context = follow("{topolvm-domain: topolvm.cybozu.com, typo: 1}")
    assert domain_of(context).name == "topolvm.cybozu.com"
    path.write_text("{topolvm-domain: topolvm.io, slip: 1}")
    await until(lambda: "slip" in caplog.text)
    assert domain_of(context).name == "topolvm.cybozu.com"
    path.write_text("{topolvm-domain: topolvm.io}")
    await until(lambda: domain_of(context).name == "topolvm.io")


@pytest.mark.parametrize("broken", ["{typo: 1}", "{", "[]"])
async def test_a_broken_file_is_not_taken_for_one_with_no_networks(follow, broken):
    path, context = follow(broken)
    assert cni.DRIVER not in context.agent_config.value
    path.write_text("{}")
    await until(lambda: cni.DRIVER in context.agent_config.value)


def test_no_file_is_not_taken_for_one_with_no_networks():
    assert AgentConfig(None).sections.value == {}


async def test_the_metrics_stay_those_of_the_controllers_own_file(follow, caplog):
    def samples():
        return [m.samples for m in REGISTRY.collect() if m.name.startswith("drayard_config_")]

    before = samples()
    path, _ = follow("{topolvm-domain: topolvm.io}")
    path.write_text("{typo: 1}")
    await until(lambda: "typo" in caplog.text)
    assert samples() == before


def test_the_controller_reads_it_without_importing_a_driver_or_grpc():
    code = (
        "import sys; from drayard.controller import process, registry;"
        "registry.choose(list(registry.FEATURES), ()); print(*sys.modules)"
    )
    imported = set(run(sys.executable, "-c", code).split())
    assert imported & {"agent.config", "dra.driver", "grpc"} == {"agent.config"}
