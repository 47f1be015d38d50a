"""A trickle through 20 sleeps and wakes. Each run takes some minutes, so name it to run it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import hold
from lab.agents import NAMESPACE, Controller
from lab.machines import machine
from lab.namespace import PATIENCE
from lab.programs import wait_for
from tests.drayard.addons.idle.hold.trickle import deploy, trickle, wait_asleep, wait_awake

pytestmark = [pytest.mark.exclusive("idle"), pytest.mark.timeout(1800)]

SLEEPS = 20
ANSWERED = {"held", "direct"}
CLEAR_ERRORS = {"ConnectionRefusedError", "ConnectionResetError", "RemoteDisconnected"}


def kill(pod):
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    command = ("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=SIGKILL", container)
    machine(pod["spec"]["nodeName"]).run(*command)


def leader(kube):
    holder = kube.get("lease", Controller.NAME, NAMESPACE)["spec"]["holderIdentity"]
    return kube.get("pod", holder.partition("_")[0], NAMESPACE)


def sleep_and_wake(scene, client, name, mishaps, *, until=lambda: True):
    wait_for("the Service to lead somewhere", lambda: client.get("/healthz"))
    sleeps = 0
    with trickle(client, mean_gap=0.8) as outcomes:
        while sleeps < SLEEPS or not until():
            wait_for("notice", lambda: scene.record(name), PATIENCE)
            mishaps.get((sleeps, "notice"), list)()
            wait_asleep(scene, name)
            mishaps.get((sleeps, "asleep"), list)()
            wait_awake(scene, name)
            mishaps.get((sleeps, "waking"), list)()
            sleeps += 1
    print(f"\n{name}: {sleeps} sleeps: {dict(outcomes)}")
    return outcomes


def run(scene, prefix, mishaps):
    """Two models side by side. The mishaps go by the sleeps of the one with three pods."""
    one, three = f"{prefix}-one", f"{prefix}-three"
    clients = deploy(scene, one), deploy(scene, three, replicas=3)
    with ThreadPoolExecutor(1) as pool:
        several = pool.submit(sleep_and_wake, scene, clients[1], three, mishaps)
        single = sleep_and_wake(scene, clients[0], one, {}, until=several.done)
        return single + several.result()


def test_no_request_fails_though_the_proxy_is_replaced(scene):
    def replace_a_proxy():
        scene.kube.delete("pod", hold.Proxy().pods()[0]["metadata"]["name"], NAMESPACE, wait=False)

    assert run(scene, "calm", {(10, "waking"): replace_a_proxy}).keys() == ANSWERED


def test_with_kills_each_request_gets_its_answer_or_a_clear_error(scene):
    victims = (lambda: kill(hold.Proxy().pods()[0]), lambda: kill(leader(scene.kube)))
    moments = ("notice", "asleep", "waking")
    mishaps = {(2 + 3 * n, moments[n % 3]): victims[n % 2] for n in range(6)}
    outcomes = run(scene, "rough", mishaps)
    assert ANSWERED <= outcomes.keys() <= {*ANSWERED, *CLEAR_ERRORS, "IncompleteRead"}
