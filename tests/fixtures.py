"""The lab, as fixtures."""

import contextlib
import os

import pytest

from lab import controlplane, layout
from lab.agents import Agent, Controller
from lab.config import Overlay
from lab.hardware import Hardware
from lab.kube import Kube
from lab.machines import machine
from lab.namespace import Namespace
from lab.programs import LabError
from tests.sharing import NEEDS


@pytest.fixture(scope="session")
def kube():
    if "DRAYARD_LAB" not in os.environ:
        pytest.fail("this test needs the lab: python -m lab exec pytest ...", pytrace=False)
    return Kube()


@pytest.fixture(scope="session")
def node1(kube):
    return machine("node1")


@pytest.fixture(scope="session")
def node2(kube):
    return machine("node2")


@pytest.fixture(scope="session")
def vm(kube):
    return machine(layout.VM)


def _namespace(kube, request):
    with Namespace.temporary(kube, request.path.stem.removeprefix("test_")) as namespace:
        yield namespace


def _config(kube, request):
    with Overlay(request.config.stash[NEEDS].nodes) as overlay:
        yield overlay


def _hardware(kube):
    with Hardware() as hardware:
        yield hardware


def _scheduler(kube):
    with contextlib.ExitStack() as stack:
        yield lambda settings: stack.enter_context(controlplane.extra_scheduler(settings))


ns = pytest.fixture(_namespace, name="ns")
config = pytest.fixture(_config, name="config")
hardware = pytest.fixture(_hardware, name="hardware")
scheduler = pytest.fixture(_scheduler, name="scheduler")
module_ns = pytest.fixture(_namespace, name="module_ns", scope="module")
module_config = pytest.fixture(_config, name="module_config", scope="module")
module_hardware = pytest.fixture(_hardware, name="module_hardware", scope="module")
module_scheduler = pytest.fixture(_scheduler, name="module_scheduler", scope="module")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the state of the cluster with a failure, before the fixtures clear it away."""
    report = yield
    values = getattr(item, "funcargs", None) or {}
    if report.failed and report.when != "teardown" and "kube" in values:
        try:
            report.sections += _diagnostics(values, item.config.stash[NEEDS].nodes)
        except (LabError, OSError) as error:
            report.sections.append(("the cluster does not answer", str(error)))
    return report


def _diagnostics(values, nodes):
    for value in values.values():
        if isinstance(value, Namespace):
            yield f"namespace {value.name}", value.describe()
    sources = {f"agent on {node}": Agent(node) for node in nodes} | {"controller": Controller()}
    for title, source in sources.items():
        yield title, "\n".join(source.logs().splitlines()[-25:])
