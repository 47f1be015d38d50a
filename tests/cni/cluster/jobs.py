"""The example of a training job, cut down to what the lab has: no RDMA NIC, and no PyTorch."""

import json

import yaml

from lab.images import BUSYBOX
from lab.programs import run, wait_for
from tests.cni.cluster.examples import Example

EXAMPLE = Example("training-job.yaml")
_PINGS, _BYTES = 100, 1400


def documents():
    """The Network, the claim's template, the Service and the Job."""
    *others, job = yaml.safe_load_all(EXAMPLE.text)
    pod = job["spec"]["template"]["spec"]
    pod["terminationGracePeriodSeconds"] = 1
    pod["containers"][0] |= {"image": BUSYBOX, "command": ["sleep", "86400"]}
    return *others, job


def running(ns, count):
    wait_for("the job's pods", lambda: len(ns.list("pods")) == count)
    names = sorted(pod["metadata"]["name"] for pod in ns.list("pods"))
    ns.wait_running(*names)
    return names


def devices(ns, pod):
    return json.loads(ns.exec(pod, "cat", "/etc/drayard/devices.json"))


def address(interface):
    return interface["addresses"][0].partition("/")[0]


def carriers(ns, pod, source, target, ports):
    """Those of the switch's ports on which a ping, or its answer, came in from a node."""

    def received():
        links = json.loads(run("ip", "-j", "-s", "link"))
        return {link["ifname"]: link["stats64"]["rx"]["bytes"] for link in links}

    ping = ("ping", "-W10", "-I", source, target)
    wait_for("an answer", lambda: ns.attempt(pod, *ping, "-c1").returncode == 0, 60)
    before = received()
    ns.exec(pod, *ping, "-A", f"-c{_PINGS}", f"-s{_BYTES}")
    after = received()
    return [port for port in ports if after[port] - before[port] > _PINGS * _BYTES / 2]
