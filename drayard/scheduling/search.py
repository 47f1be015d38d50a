"""Is there a set of devices that serves every request?

The scheduler tries every order of every choice. This search reaches the same verdict with less:
it tries combinations, takes unrelated requests apart, counts before it tries, and remembers the
states that led nowhere. It is exponential all the same, so it has a budget.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from drayard.scheduling.devices import Device
from drayard.scheduling.formatting import Amount
from drayard.scheduling.requests import Candidate, Constraint, Selection

NodeRequest = Sequence[Selection]
"""One request on one node: a selection for each alternative."""

_STEPS_FOR_EACH_NODE = 300


class BudgetExceeded(Exception):
    pass


@dataclass
class Budget:
    """Steps, not seconds, so that the same question gets the same answer on any machine."""

    steps: int = 400_000

    def next_node(self) -> None:
        self.steps = max(self.steps, _STEPS_FOR_EACH_NODE)

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise BudgetExceeded


def related(node_requests: Sequence[NodeRequest]) -> list[list[NodeRequest]]:
    """Groups, each in the claims' order, such that no pool and no constraint joins two."""
    groups: list[tuple[set[object], list[int]]] = []
    for index, node_request in enumerate(node_requests):
        ties: set[object] = {
            device_group.pool
            for selection in node_request
            for device_group in selection.device_groups
        }
        ties.update(
            constraint
            for selection in node_request
            for constraint in selection.subrequest.constraints
        )
        members = [index]
        for group in [group for group in groups if group[0] & ties]:
            groups.remove(group)
            ties |= group[0]
            members += group[1]
        groups.append((ties, sorted(members)))
    return [[node_requests[index] for index in members] for _, members in groups]


def oversubscribed(node_requests: Sequence[NodeRequest]) -> list[Selection]:
    """Requests that together want more whole devices than there are among them, if any."""
    plain = {
        selection: frozenset(candidate.device for candidate in selection.candidates)
        for selection, *others in node_requests
        if len(node_requests) > 1 and not others and not selection.subrequest.demand.admin_access
    }
    for devices in sorted(dict.fromkeys(plain.values()), key=len):
        inside = [selection for selection, candidates in plain.items() if candidates <= devices]
        too_many = sum(selection.count for selection in inside) > len(devices)
        if too_many and not any(device.shared for device in devices):
            return inside
    return []


class Search:
    """Each `allocate` that succeeds keeps its devices, so the next one places another pod."""

    def __init__(
        self,
        node_requests: Sequence[NodeRequest],
        budget: Budget,
        ignoring: Collection[Constraint] = (),
    ) -> None:
        self._requests = [
            [selection for selection in node_request if selection.suffices]
            for node_request in node_requests
        ]
        self._budget = budget
        self._constraints = {
            selection: [
                constraint
                for constraint in selection.subrequest.constraints
                if constraint not in ignoring
            ]
            for node_request in self._requests
            for selection in node_request
        }
        self._last_use = {
            constraint: index
            for index, node_request in enumerate(self._requests)
            for selection in node_request
            for constraint in self._constraints[selection]
        }
        self._possible = {
            constraint: self._viable(constraint)
            for constraint in self._last_use
            if not constraint.distinct
        }
        self._pod = 0
        self._taken: list[tuple[Device, int, str]] = []
        self._busy: dict[Device, int] = defaultdict(int)
        self._used: dict[Hashable, Amount] = defaultdict(int)
        self._values: dict[Constraint, list[Hashable]] = {}
        self._dead_ends: set[Hashable] = set()

    def allocate(self) -> bool:
        if not all(self._requests) or (not self._pod and oversubscribed(self._requests)):
            return False
        self._pod += 1
        self._values = {constraint: [] for constraint in self._last_use}
        self._dead_ends.clear()
        return self._serve(0)

    def _viable(self, constraint: Constraint) -> set[Hashable] | None:
        """The values that each request under a matchAttribute can do with; None for any."""
        viable = None
        for node_request in self._requests:
            if all(constraint in self._constraints[selection] for selection in node_request):
                values = {
                    value
                    for selection in node_request
                    for value in _plentiful(selection, constraint)
                }
                viable = values if viable is None else viable & values
        return viable

    def _serve(self, index: int) -> bool:
        if index == len(self._requests):
            return True
        if self._dead_ends and self._state(index) in self._dead_ends:
            return False
        if any(
            self._pick(index, selection, selection.count, 0) for selection in self._requests[index]
        ):
            return True
        self._dead_ends.add(self._state(index))
        return False

    def _state(self, index: int) -> Hashable:
        """All that the remaining requests can tell of the choices so far."""
        self._budget.spend(len(self._taken) // 4)
        still_open = (constraint for constraint, last in self._last_use.items() if last >= index)
        return (
            index,
            frozenset(self._taken),
            frozenset(item for item in self._used.items() if item[1]),
            tuple(frozenset(self._values[constraint]) for constraint in still_open),
        )

    def _pick(self, index: int, selection: Selection, missing: int, start: int) -> bool:
        if not missing:
            return self._serve(index + 1)
        stop = len(selection.candidates) - (0 if selection.subrequest.repeats else missing - 1)
        for position in range(start, stop):
            self._budget.spend()
            candidate = selection.candidates[position]
            if not self._admits(selection, candidate):
                continue
            self._take(selection, candidate)
            again = candidate.device.shared and selection.subrequest.repeats
            if self._pick(index, selection, missing - 1, position if again else position + 1):
                return True
            self._return(selection, candidate)
        return False

    def _admits(self, selection: Selection, candidate: Candidate) -> bool:
        device, subrequest = candidate.device, selection.subrequest
        if self._busy[device] and (
            not subrequest.demand.admin_access
            or (device, self._pod, subrequest.claim) in self._taken
        ):
            return False
        if any(self._used[key] + cost > left for key, cost, left in self._costs(candidate)):
            return False
        return all(
            self._obeys(constraint, constraint.value(device))
            for constraint in self._constraints[selection]
        )

    def _obeys(self, constraint: Constraint, value: Hashable) -> bool:
        chosen = self._values[constraint]
        if value is None:
            return False
        if constraint.distinct:
            return value not in chosen
        possible = self._possible[constraint]
        return value == chosen[0] if chosen else possible is None or value in possible

    def _costs(self, candidate: Candidate) -> tuple[tuple[Hashable, Amount, Amount], ...]:
        if candidate.first_costs and not self._used[candidate.device]:
            return candidate.costs + candidate.first_costs
        return candidate.costs

    def _take(self, selection: Selection, candidate: Candidate) -> None:
        if not candidate.device.shared:
            self._busy[candidate.device] += 1
            self._taken.append((candidate.device, self._pod, selection.subrequest.claim))
        for key, cost, _ in self._costs(candidate):
            self._used[key] += cost
        if candidate.first_costs:
            self._used[candidate.device] += 1
        for constraint in self._constraints[selection]:
            self._values[constraint].append(constraint.value(candidate.device))

    def _return(self, selection: Selection, candidate: Candidate) -> None:
        if not candidate.device.shared:
            self._busy[candidate.device] -= 1
            self._taken.pop()
        if candidate.first_costs:
            self._used[candidate.device] -= 1
        for key, cost, _ in self._costs(candidate):
            self._used[key] -= cost
        for constraint in self._constraints[selection]:
            self._values[constraint].pop()


def _plentiful(selection: Selection, constraint: Constraint) -> list[Hashable]:
    """The values that enough of the selection's candidates have."""
    count = selection.count
    supply: dict[Hashable, int] = defaultdict(int)
    for candidate in selection.candidates:
        again = candidate.device.shared and selection.subrequest.repeats
        supply[constraint.value(candidate.device)] += count if again else 1
    return [value for value, number in supply.items() if value is not None and number >= count]
