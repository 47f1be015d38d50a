"""Requests at random moments, while a model sleeps and wakes."""

import http.client
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lab import hold
from lab.namespace import PATIENCE
from lab.programs import wait_for

FROM_THE_PROXY, FROM_A_POD = 200, 501
"""The status of a health check. The stand-in server knows no GET."""


def deploy(scene, name, *, replicas=1, retention="1s"):
    scene.scrape(name, replicas=replicas)
    scene.settle(**{name: {"enableScaleToZero": True, "retentionPeriod": retention}})
    scene.ns.apply(*hold.model(name, replicas=replicas), node="node1")
    return hold.Client(scene.ns, name)


def slices(scene, name):
    return scene.ns.list("endpointslices", f"{hold.SLICES},kubernetes.io/service-name={name}")


def wait_asleep(scene, name):
    wait_for(f"{name} to sleep", lambda: scene.replicas(name) == 0, PATIENCE)


def wait_pods_gone(scene, name):
    wait_asleep(scene, name)
    wait_for("its pods to go", lambda: not scene.ns.list("pods", f"app={name}"))


def wait_awake(scene, name):
    wait_for(f"{name} to wake", lambda: scene.replicas(name) > 0)


@contextmanager
def health_checks(client):
    """Gives the count of each status, where None is no answer. They call no sleep off."""
    statuses, stop = Counter(), threading.Event()

    def send():
        while not stop.wait(0.02):
            statuses[client.get("/healthz", timeout=30)] += 1

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            yield statuses
        finally:
            stop.set()
            sender.result()


def outcome(client):
    try:
        answer = client.ask(random.randbytes(2000))
    except (ConnectionError, http.client.IncompleteRead) as error:
        return type(error).__name__
    if answer.is_whole:
        return "held" if answer.was_held else "direct"
    return f"HTTP {answer.status}"


@contextmanager
def trickle(client, *, mean_gap):
    """Gives the count of each outcome, which is filled at the end. A request that hangs raises."""
    outcomes, asked, stop, gaps = Counter(), [], threading.Event(), random.Random(0)

    def send():
        while not stop.wait(gaps.expovariate(1 / mean_gap)):
            asked.append(pool.submit(outcome, client))

    with ThreadPoolExecutor(200) as pool:
        sender = pool.submit(send)
        try:
            yield outcomes
        finally:
            stop.set()
            sender.result()
    outcomes.update(request.result() for request in asked)
