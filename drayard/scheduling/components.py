"""Drayard's own pods, and why one of them is not at work."""

from collections.abc import Collection

from dra.kube.node_selection import Affinity
from dra.kube.objects import Condition, Object, Struct, readiness
from drayard.scheduling import pods
from drayard.scheduling.formatting import brief

AGENTS = "app.kubernetes.io/name=drayard,app.kubernetes.io/component=agent"
CONTROLLERS = "app.kubernetes.io/name=drayard,app.kubernetes.io/component=controller"
USUAL_NAMESPACE = "drayard"


class _Spec(Struct, frozen=True):
    node_name: str = ""
    affinity: Affinity = Affinity()


class _Ended(Struct, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""
    """The end of its log."""


class _State(Struct, frozen=True):
    running: pods.Running | None = None
    waiting: pods.Waiting | None = None
    terminated: _Ended | None = None


class _Container(Struct, frozen=True):
    state: _State = _State()
    last_state: _State = _State()
    restart_count: int = 0


class _Status(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class Component(Object, frozen=True):
    """A pod of the agent or of the controller."""

    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def node(self) -> str:
        """A DaemonSet's pod names its node in an affinity before it is scheduled."""
        required = self.spec.affinity.node_affinity.required
        terms = required.node_selector_terms if required else ()
        named = (name for term in terms for field in term.match_fields for name in field.values)
        return self.spec.node_name or next(named, "")

    @property
    def is_ready(self) -> bool:
        return bool(readiness(self.status.conditions)) and not self.metadata.deletion_timestamp

    @property
    def container(self) -> _Container:
        return next(iter(self.status.container_statuses), _Container())

    @property
    def running_since(self) -> str:
        """Empty unless its process runs."""
        return running.started_at if (running := self.container.state.running) else ""

    def outage(self) -> tuple[str, str] | None:
        """Why its process does not run, as words that follow its name, and what to do."""
        name, kubectl = self.metadata.name, f"kubectl -n {self.metadata.namespace}"
        state = self.container.state
        if self.metadata.deletion_timestamp:
            return "is stopping", "wait for its next pod; `drayard doctor` checks the rollout"
        if state.running:
            return None
        if ended := state.terminated or self.container.last_state.terminated:
            last_words = brief("".join(ended.message.strip().splitlines()[-1:]), 400)
            text = f"has exited with code {ended.exit_code}: {last_words or ended.reason}"
            flag = "" if state.terminated else " --previous"
            return text.removesuffix(": "), f"see `{kubectl} logs {name}{flag}`"
        unmet = (each.message for each in self.status.conditions if each.type == "PodScheduled")
        cause = state.waiting.reason if state.waiting else next(unmet, "")
        text = f"has not started: {brief(cause)}".removesuffix(": ")
        return text, f"see `{kubectl} describe pod {name}`"


def genuine(found: Collection[Component]) -> list[Component]:
    """Anybody can give a pod these labels, so those in the chart's usual namespace win."""
    usual = [pod for pod in found if pod.metadata.namespace == USUAL_NAMESPACE]
    return usual or list(found)
