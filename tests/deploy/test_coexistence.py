import sys
from pathlib import Path

import pytest

from dra.kubelet.checkpoint import registered_devices
from lab.agents import Agent
from lab.programs import quoted, wait_for
from tests.deploy.workloads import offered

pytestmark = pytest.mark.exclusive("vm-gpus")


def test_a_gpu_is_withheld_for_as_long_as_a_device_plugin_advertises_it(kube, vm, tmp_path):
    def gpus():
        return offered(kube, vm.name, "gpu.drayard.io")

    before = wait_for("two GPUs", lambda: len(found := gpus()) == 2 and found)
    taken, other = before
    address = before[taken]["attributes"]["resource.kubernetes.io/pciBusID"]["string"]
    plugin = [
        sys.executable,
        Path(__file__).with_name("device_plugin.py"),
        "rival.test/gpu",
        address,
    ]
    pid = vm.sh(f"setsid {quoted(plugin)} </dev/null >/run/rival.log 2>&1 & echo $!").strip()
    try:
        wait_for("the GPU to be withheld", lambda: list(gpus()) == [other])
        assert "a device plugin hands it out as rival.test/gpu" in Agent(vm).logs()
        # This is all that is left of a plugin while it restarts.
        state = "kubelet_internal_checkpoint"
        (tmp_path / state).write_text(vm.read(f"/var/lib/kubelet/device-plugins/{state}"))
        assert registered_devices(tmp_path)["rival.test/gpu"] == [address]
    finally:
        vm.sh(f"kill {pid}; rm -f /var/lib/kubelet/device-plugins/rival.sock")
    wait_for("the GPU to come back", lambda: gpus() == before)
