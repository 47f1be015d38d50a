"""Short-lived pods, a few at a time on each node, and how each of them ended."""

import contextlib
import http.client
import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from lab import layout
from lab.kube import ApiError, Kube, Object
from lab.namespace import Namespace
from lab.programs import LabError, wait_for
from lab.soak.tally import Tally
from lab.soak.workload import STARTED_BARE, WRONG_DATA, Kind, exit_status

Lane = Sequence[Callable[[], object]]
"""Work that is done in order, again and again."""

PATIENCE = 360
"""Longer than the mishaps that can fall into one pod's life."""
_NUDGE_SECONDS = 6
_STRANDED_SECONDS = 60
_AFTERMATH_SECONDS = 10


class PatientKube(Kube):
    """It waits for an API server, or a webhook, that is away."""

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Object:
        def answer() -> list[Object]:
            try:
                return [Kube.request(self, method, path, body, content_type)]
            except (OSError, http.client.HTTPException) as error:
                raise AssertionError(error) from None
            except ApiError as error:
                if error.status < 500 and "not yet ready" not in str(error):
                    raise
                raise AssertionError(error) from None

        return wait_for(f"an answer to {method} {path}", answer, PATIENCE)[0]


class Churn:
    def __init__(self, ns: Namespace, tally: Tally, *, seed: int) -> None:
        self.ns = ns
        self.tally = tally
        self._random = random.Random(seed)
        self._numbers = itertools.count()
        self._excused_until: dict[str, float] = {}
        self._vm_is_up = threading.Event()
        """Lanes wait for it: among their pods, a boot can take longer than one pod's patience."""
        self._vm_is_up.set()

    @contextlib.contextmanager
    def running(self, lanes: Sequence[Lane]) -> Iterator[None]:
        """At the end of the block each lane ends the work in hand, or else its first pass."""
        stop, abandon = threading.Event(), threading.Event()

        def follow(lane: Lane) -> None:
            for done, work in enumerate(itertools.cycle(lane)):
                if abandon.is_set() or (stop.is_set() and done >= len(lane)):
                    return
                self._vm_is_up.wait()
                with self.tally.collecting("a workload"):
                    work()
                    continue
                stop.wait(10)  # so that a lasting fault does not flood the report

        threads = [threading.Thread(target=follow, args=[lane], daemon=True) for lane in lanes]
        for thread in threads:
            thread.start()
        try:
            yield
            stop.set()
            for thread in threads:
                thread.join()
        finally:
            abandon.set()

    @contextlib.contextmanager
    def excusing(self, node: str | None) -> Iterator[None]:
        """The node's pods of this time may fail, though never for lack of a device or of data."""
        if node:
            self._excused_until[node] = math.inf
        if node == layout.VM:
            self._vm_is_up.clear()
        try:
            yield
        finally:
            self._vm_is_up.set()
            if node:
                self._excused_until[node] = time.monotonic() + _AFTERMATH_SECONDS

    def is_excused(self, node: str, since: float) -> bool:
        return since < self._excused_until.get(node, 0)

    def wait_for_progress(self, node: str, pods: int) -> None:
        goal = self.tally.pods[node] + pods
        what = f"{pods} more pods to run on {node}"
        wait_for(what, lambda: self.tally.pods[node] >= goal, PATIENCE)

    def run(self, kind: Kind, node: str) -> None:
        """One pod to its end, and another in its place if a mishap kills it."""
        while True:
            name, began = f"{kind.name}-{node}-{next(self._numbers)}", time.monotonic()
            kind.start(self.ns, name, node, seconds=self._random.uniform(0, 1))
            try:
                pod = self._ended(name, lambda since=began: self.is_excused(node, since))
                if pod["status"]["phase"] == "Succeeded":
                    self.tally.count(*kind.features, pod_on=node)
                    return
                status = exit_status(pod)
                if status == STARTED_BARE:
                    self.tally.bare.append(name)
                if status in (STARTED_BARE, WRONG_DATA) or not self.is_excused(node, began):
                    raise LabError(f"pod {name} failed: {_state(pod)}")
                self.tally.interrupted.append(f"{name}: {_state(pod)}")
            except LabError as error:
                lines = [str(error), self.output(name), *self.ns.events(name)[-6:]]
                raise LabError("\n    ".join(filter(None, lines))) from None
            finally:
                self.ns.delete("pod", name)

    def output(self, pod: str) -> str:
        """Nothing, if its kubelet cannot tell."""
        path = self.ns.kube.resource("pod").path(self.ns.name, pod, "log")
        with contextlib.suppress(ApiError, OSError, http.client.HTTPException):
            return str(Kube.request(self.ns.kube, "GET", path)["message"])
        return ""

    def _ended(self, name: str, is_excused: Callable[[], bool]) -> Object:
        began, created = time.monotonic(), math.inf
        while True:
            time.sleep(0.4)
            pod, now = self.ns.get("pod", name), time.monotonic()
            if not pod:
                raise LabError(f"pod {name} has vanished")
            status = pod["status"]
            if status["phase"] in ("Succeeded", "Failed"):
                return pod
            if any("containerID" in found for found in status.get("containerStatuses", ())):
                created = min(created, now)
            # The kubelet never starts, or fails, a container that a crash left merely created.
            if status["phase"] == "Pending" and now > created + _STRANDED_SECONDS and is_excused():
                return pod
            if now > began + PATIENCE:
                raise LabError(f"pod {name} is still {status['phase']}: {_state(pod)}")
            if now > began + _NUDGE_SECONDS:
                self.ns.nudge(name, every=_NUDGE_SECONDS)


def _state(pod: Object) -> object:
    status = pod["status"]
    states = [container["state"] for container in status.get("containerStatuses", ())]
    return states or status.get("message") or status.get("conditions")
