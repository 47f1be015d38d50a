import pytest

from lab import vm as guest
from lab.agents import Agent
from lab.programs import wait_for

pytestmark = pytest.mark.exclusive("vm")


def test_after_a_hard_reset_synced_data_is_there_and_mounted_again(ns, vm):
    ns.example("persistent-volume.yaml", node="vm", replace={"local-ssd": ns.name})
    ns.example("scratch-volume.yaml", node="vm")
    ns.wait_running("database", "scratch")
    files = {"database": "/data/file", "scratch": "/scratch/file"}
    for pod, file in files.items():
        ns.sh(pod, f"echo {pod} | dd of={file} conv=fsync; sync")

    guest.reset()

    Agent("vm").wait_ready()
    for pod, file in files.items():
        read = wait_for(
            f"{pod} to run again", lambda p=pod, f=file: ns.attempt(p, "cat", f).stdout, 400
        )
        assert read == f"{pod}\n"
