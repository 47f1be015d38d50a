"""A controller that is killed around each of its writes. It takes minutes, so name this file."""

import contextlib

import pytest

from dra.base.tasks import Latest
from dra.controller.feature import Context, NoConfig
from dra.kube.client import connect
from dra.kube.events import Events
from lab import datasets
from lab.agents import NAMESPACE, Controller
from lab.kube import ApiError
from lab.programs import wait_for
from lvm.controller.datasets.config import DatasetsConfig
from lvm.controller.feature import Provisioner
from tests.faults import every_point
from tests.lvm.controller.datasets.test_lives import apply, run_fill
from tests.lvm.controller.made_up_nodes import in_background

pytestmark = pytest.mark.disruptive


async def controllers(namespace, fuse):
    """One that the fuse kills, and then its successor."""
    config = Latest({"datasets": DatasetsConfig((namespace,))})
    async with connect() as kube:
        events = Events(kube, component="test")

        def controller(client):
            context = Context(client, events, NAMESPACE, NAMESPACE, config=config)
            return Provisioner(context, NoConfig()).reconcile()

        await fuse.until_blown(controller(fuse.kube(kube)))
        await controller(kube)


def test_a_dataset_is_filled_once_and_leaves_nothing_behind(site, ns, kube):
    def reap():
        """No kubelet confirms that a deleted pod has ended."""
        for pod in ns.list("pods"):
            if "deletionTimestamp" in pod["metadata"]:
                path = kube.resource("pods").path(ns.name, pod["metadata"]["name"])
                with contextlib.suppress(ApiError):
                    kube.request("DELETE", path, {"gracePeriodSeconds": 0})

    def filling():
        reap()
        (status,) = ns.get("dataset", "llama").get("status", {}).get("nodes") or [{}]
        return status.get("phase") == "Filling" and status

    def is_clean():
        reap()
        volumes = kube.list("logicalvolumes", fields=f"spec.nodeName={node.name}")
        return not volumes and not ns.list("pods")

    node = site.add_node("a", 1)
    with Controller().stopped():
        for fuse in every_point():
            with in_background(controllers(ns.name, fuse)):
                apply(site)
                status = wait_for(f"the fill pod, {fuse}", filling)
                run_fill(site, node, status, "whole")
                (ready,) = datasets.wait_for_phases(ns, "llama", "Ready")
                assert node.disks.names() == [ready["volume"]] == [status["volume"]], fuse
                ns.delete("dataset", "llama")
                wait_for(f"all to go, {fuse}", is_clean)
            assert node.disks.names() == [], fuse
    print(f"{len(fuse.passed)} points: {fuse.passed[::2]}")
