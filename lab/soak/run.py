"""One soak, from its first pod to its last audit."""

import contextlib
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from lab import layout
from lab.agents import Agent
from lab.config import Overlay
from lab.hardware import Hardware
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import side_by_side
from lab.soak import lanes, leftovers, workload
from lab.soak.changes import Changes
from lab.soak.churn import Churn, PatientKube
from lab.soak.mishaps import Mishaps
from lab.soak.tally import Tally

Event = Callable[[], None]

_GAUGES = {
    "process_resident_memory_bytes": ("MiB", 1 << 20, 3),
    "process_open_fds": ("files", 1, 8),
}
"""The unit to show, its size, and the growth that still counts as flat."""
_AUDIT_SECONDS = 150


@dataclass
class Soak:
    tally: Tally
    pods: int
    kills: int
    rounds: int
    minutes: int
    seed: int
    _samples: dict[str, list[float]] = field(default_factory=dict)

    def run(self) -> None:
        kube, tally = PatientKube(), self.tally
        before = leftovers.present(kube)
        with contextlib.ExitStack() as stack:
            enter = stack.enter_context
            enter(Overlay(layout.NAMESPACE_NODES)).agents(workload.NETWORKS)
            ns = enter(Namespace.temporary(kube, lanes.NAMESPACE_STEM))
            residents = enter(Namespace.temporary(kube, "residents"))
            churn = Churn(ns, tally, seed=self.seed)
            on_the_vm = enter(lanes.on_the_vm(churn))
            elsewhere = enter(lanes.on_the_namespace_nodes(churn, seed=self.seed))
            config, hardware = enter(Overlay(layout.NAMESPACE_NODES)), enter(Hardware())
            victim = enter(Agent("node2").bare())
            victim.wait_ready()
            stack.callback(ns.empty)  # while their NICs and their config are still there
            stack.callback(residents.empty)
            world = Changes(residents, config, victim, hardware, tally, seed=self.seed)
            world.move_in()
            with churn.running([*on_the_vm.lanes, *elsewhere.lanes]):
                self._disturb(churn, Mishaps(victim, seconds=60), world)
            tally.say("reading the data once more")
            for read in on_the_vm.last:
                with tally.collecting("the last read"):
                    read()
            tally.require([*on_the_vm.features, *elsewhere.features, *world.features])
            self._audit("under the pods that stay")
            with tally.collecting("the end"):
                side_by_side(residents.empty, ns.empty)
                leftovers.wait_until_gone(kube, before)
            self._audit("with nothing left")

    def _schedule(self, mishaps: Mishaps, world: Changes) -> list[Event]:
        others = [*mishaps.on_a_namespace_node()[1:], *mishaps.on_the_vm()]
        return [mishaps.agent_killed] * self.kills + others + world.all() * self.rounds

    def _disturb(self, churn: Churn, mishaps: Mishaps, world: Changes) -> None:
        tally, chance = self.tally, random.Random(self.seed)
        schedule = self._schedule(mishaps, world)
        names = {_name(event) for event in schedule}
        chance.shuffle(schedule)
        while schedule or tally.pods.total() < self.pods:
            if tally.seconds > self.minutes * 60:
                tally.fail(f"out of time, with {len(schedule)} mishaps and changes to go")
                break
            with tally.collecting("between mishaps"):
                self._sample()
                churn.wait_for_progress(mishaps.node.name, 1)
            time.sleep(chance.uniform(0, 1))
            if schedule:
                event = schedule.pop()
                tally.say(_name(event))
                with churn.excusing(mishaps.victim_of(event)):
                    self._make_happen(event, world)
        tally.require(sorted(names))
        for name, values in self._samples.items():
            self._check_flat(name, values)

    def _make_happen(self, event: Event, world: Changes) -> None:
        with self.tally.collecting(_name(event)):
            event()
            if event in world.all():
                world.check()
            self.tally.count(_name(event))
            return
        with self.tally.collecting("starting afresh"):
            world.start_afresh()

    def _sample(self) -> None:
        """Of the agent that is never killed, so that a leak has time to show."""
        for name in _GAUGES:
            self._samples.setdefault(name, []).append(Agent("node1").metric(name))

    def _check_flat(self, name: str, values: Sequence[float]) -> None:
        """The first quarter is warm-up, so compare the second with the last."""
        unit, size, allowed = _GAUGES[name]
        quarter = max(len(values) // 4, 1)
        early = statistics.median(values[quarter : 2 * quarter] or values) / size
        late = statistics.median(values[-quarter:]) / size
        text = f"node1's agent: {early:.1f} {unit} in the second quarter, {late:.1f} in the last"
        (self.tally.say if late - early <= allowed else self.tally.fail)(text)

    def _audit(self, when: str) -> None:
        def audit(node: str) -> None:
            with self.tally.collecting(f"the audit {when}"):
                workload.wait_until_clean(machine(node), _AUDIT_SECONDS)
                self.tally.count("clean audits")

        self.tally.say(f"auditing {when}")
        side_by_side(*(partial(audit, node) for node in layout.NODES))


def _name(event: Event) -> str:
    return f"event: {event.__name__.replace('_', ' ')}"
