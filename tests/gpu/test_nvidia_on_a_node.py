"""NVIDIA's path through a real kubelet and runtime. Only sysfs and the library are made up."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from gpu import DRIVER
from lab import layout
from lab.agents import AGENT_PORT, Agent
from lab.programs import wait_for
from tests.deploy import prometheus
from tests.gpu.fleet import health
from tests.gpu.machine import LIBRARY, Machine, bus, name, uuid

pytestmark = pytest.mark.exclusive("node2")

FILES = "/run/nvidia-test"
SPEC = "/var/run/cdi/nvidia.yaml"


def vendor_spec():
    def node(minor):
        return {"path": f"/dev/nvidia{minor}", "hostPath": f"{FILES}/dev/nvidia{minor}"}

    library = {"hostPath": f"{FILES}/libcuda.so", "containerPath": "/usr/lib64/libcuda.so"}
    return {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [
            {"name": uuid(minor + 1), "containerEdits": {"deviceNodes": [node(minor)]}}
            for minor in range(2)
        ],
        "containerEdits": {"mounts": [library | {"options": ["ro", "bind"]}]},
    }


def operators_spec():
    names = ("nvidiactl", "nvidia0", "nvidia1")
    nodes = [{"path": f"/dev/{name}", "hostPath": f"{FILES}/dev/{name}"} for name in names]
    everything = {"name": "all", "containerEdits": {"deviceNodes": nodes}}
    spec = vendor_spec() | {"kind": "management.nvidia.com/gpu", "devices": [everything]}
    hook = {"hookName": "createContainer", "path": "/usr/bin/touch"}
    spec["containerEdits"]["hooks"] = [hook | {"args": ["touch", f"{FILES}/hooked"]}]
    return spec


@pytest.fixture
def h100s(request, node2):
    spec = getattr(request, "param", vendor_spec)()
    machine = Machine(layout.LOGS.parent / "nvidia-test")  # a folder that the node sees too
    try:
        machine.nvidia(1)
        machine.nvidia(2)
        node2.sh(
            f"mkdir -p {FILES}/dev; cd {FILES}; echo driver > libcuda.so; "
            "mknod -m 666 dev/nvidia0 c 1 3; mknod -m 666 dev/nvidia1 c 1 5; "
            "mknod -m 666 dev/nvidiactl c 1 7"
        )
        node2.write(SPEC, json.dumps(spec), mode=0o644)
        gpus = {"nvml-library": str(machine.root / LIBRARY), "xid-hold-seconds": 0.1}
        with Agent(node2).bare(
            config={"gpus": gpus, "metrics": {"holders": True}},
            args=["--drivers", "gpu"],
            env={"NVML_STUB": str(machine.nvml)},
            program=[sys.executable, Path(__file__).with_name("stubbed_agent.py"), machine.root],
        ) as agent:
            agent.wait_ready()
            yield machine
    finally:
        node2.run("rm", "-rf", FILES, SPEC)
        shutil.rmtree(machine.root.parent)


ASK = """
import asyncio, sys
from dra.host.machine import Host
from gpu.nvml import monitor
print(asyncio.run(monitor.once(Host(enter=True), None, sys.argv[1:])))
"""


def test_the_agents_pod_finds_and_loads_the_library_of_the_host(node2):
    operators = "/run/nvidia/driver"
    machine = Machine(layout.LOGS.parent / "nvidia-library-test")
    try:
        machine.nvidia(1)
        node2.run("install", "-D", machine.root / LIBRARY, f"{operators}/{LIBRARY}")
        answers = f"NVML_STUB=/proc/1/root{machine.nvml}"
        asked = Agent(node2).exec("env", answers, "python", "-c", ASK, bus(1))
    finally:
        node2.run("rm", "-rf", operators)
        shutil.rmtree(machine.root.parent)
    assert uuid(1) in asked.stdout, asked.stderr


def test_a_container_gets_the_toolkits_files_and_an_xid_shows_in_its_pod(kube, node2, h100s, ns):
    def tainted():
        return [
            device["name"] for device in kube.devices(node2.name, DRIVER) if device.get("taints")
        ]

    second = {
        "cel": {"expression": f'device.attributes["{DRIVER}"].?uuid.orValue("") == "{uuid(2)}"'}
    }
    ns.claim(
        "gpu", [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, "selectors": [second]}}]
    )
    ns.pod("cuda", node=node2.name, claims=["gpu"], securityContext={"runAsUser": 1000})
    ns.wait_running("cuda")
    look = "ls /dev/nvi*; true <> /dev/nvidia1; cat /usr/lib64/libcuda.so"
    assert ns.sh("cuda", look).split() == ["/dev/nvidia1", "driver"]
    assert "NVIDIA_VISIBLE_DEVICES=void" in ns.exec("cuda", "env").split()

    h100s.answer(2, remapping=1, xid=48)
    assert wait_for("a taint", tainted) == [name(2)]
    wait_for("the pod to show the XID", lambda: health(ns, "cuda") == ["Unhealthy"])
    h100s.answer(2, remapping=0)
    wait_for("the taint to go", lambda: not tainted())
    wait_for("the pod to show the recovery", lambda: health(ns, "cuda") == ["Healthy"])


def test_prometheus_shows_a_gpus_use_under_each_pod_that_shares_its_claim(
    node2, h100s, ns, tmp_path
):
    for number in (1, 2):
        h100s.answer(number, busy=25, used=2**30, power=300000, heat=60)
    target = {"targets": [f"{node2.address}:{AGENT_PORT}"], "labels": {"node": node2.name}}
    job = {"job_name": "drayard-agent", "static_configs": [target]}
    with prometheus.running(tmp_path, [job], every="1s") as ask:

        def use_is(expected):
            found = ask("query", query="pod_device:gpu_utilization:ratio")["result"]
            assert {series["metric"]["pod"]: series["value"][1] for series in found} == expected
            return True

        ns.claim("gpu", [{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}])
        for pod in ("first", "second"):
            ns.pod(pod, node=node2.name, claims=["gpu"])
            ns.wait_running(pod)
        wait_for("both pods", lambda: use_is({"first": "0.25", "second": "0.25"}))
        h100s.answer(1, xid=13)
        for query in (prometheus.filled(query) for query in prometheus.QUERIES if "gpu_" in query):
            wait_for(query, lambda query=query: ask("query", query=query)["result"])
        ns.delete("pod", "first")
        wait_for("the pod that is left", lambda: use_is({"second": "0.25"}))


@pytest.mark.parametrize("h100s", [operators_spec], indirect=True)
def test_on_the_operators_node_a_container_gets_one_gpu_of_all(node2, h100s, ns):
    ns.claim("gpu", [{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}])
    ns.pod("cuda", node=node2.name, claims=["gpu"], securityContext={"runAsUser": 1000})
    ns.wait_running("cuda")
    look = "ls /dev/nvi*; true <> /dev/nvidia0; cat /usr/lib64/libcuda.so"
    assert ns.sh("cuda", look).split() == ["/dev/nvidia0", "/dev/nvidiactl", "driver"]
    assert node2.exists(f"{FILES}/hooked")
