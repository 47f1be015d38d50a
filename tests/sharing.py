"""Keeps tests out of each other's way: locks in the lab, and namespaces for those that need root.

Both last for a module, because its tests may share pods and links.
"""

import contextlib
import itertools
import os
from dataclasses import dataclass

import pytest

from lab import isolation, layout, locks

MARKERS = {
    "exclusive(*names)": "its module holds these nodes, or other named things, alone",
    "disruptive": "needs the whole cluster alone, and runs last",
}


@dataclass(frozen=True)
class Needs:
    """What a run of tests from one module needs."""

    place: str
    nodes: tuple[str, ...]
    exclusive: frozenset[str]

    def met(self):
        if self.place == "root" and os.geteuid() == 0:
            return isolation.isolated()
        if self.place in ("cluster", "disruptive") and "DRAYARD_LAB" in os.environ:
            return locks.held(self.nodes, self.exclusive)
        return contextlib.nullcontext()


NEEDS = pytest.StashKey[Needs]()
_FIRST, _LAST = pytest.StashKey[bool](), pytest.StashKey[bool]()
_HELD = contextlib.ExitStack()
_PLACES = ("anywhere", "root", "cluster", "disruptive")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.add_cleanup(_HELD.close)


def pytest_itemcollected(item):
    if "vm" in item.fixturenames or layout.VM in _exclusive(item):
        item.add_marker("vm")
    implied = (item.get_closest_marker(name) for name in ("vm", "exclusive", "disruptive"))
    if "kube" in item.fixturenames or any(implied):
        item.add_marker("cluster")


def _exclusive(item):
    return {name for marker in item.iter_markers("exclusive") for name in marker.args}


def _place(item):
    return next((p for p in reversed(_PLACES) if item.get_closest_marker(p)), "anywhere")


def _needs(place, items):
    exclusive = set().union(*map(_exclusive, items))
    named = exclusive.union(*(item.fixturenames for item in items))
    if any(item.get_closest_marker("vm") for item in items):
        named.add(layout.VM)
    nodes = tuple(node for node in layout.NODES if node in named) or layout.NAMESPACE_NODES
    if place == "disruptive":
        exclusive.add(locks.CLUSTER)
    return Needs(place, nodes, frozenset(exclusive))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _PLACES.index(_place(item)))
    for (place, _), group in itertools.groupby(items, lambda item: (_place(item), item.path)):
        run = list(group)
        needs = _needs(place, run)
        for item in run:
            item.stash[NEEDS] = needs
            item.stash[_FIRST], item.stash[_LAST] = item is run[0], item is run[-1]


# Outermost, so that waiting for a lock does not count against a test's time limit.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    if item.stash[_FIRST]:
        item.config.stash[NEEDS] = item.stash[NEEDS]
        _HELD.enter_context(item.stash[NEEDS].met())
    try:
        return (yield)
    finally:
        if item.stash[_LAST]:
            _HELD.close()


def pytest_runtest_setup(item):
    if _place(item) == "root" and os.geteuid() != 0:
        pytest.fail("this test needs root; `make check` runs those that do not", pytrace=False)
