"""However the lab's user ends, the machine is left as it was."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lab import layout
from lab.programs import LabError, run, wait_for
from lab.sandbox import Sandbox

pytestmark = pytest.mark.root

USER = """
import os, pathlib, sys
from lab.sandbox import Sandbox
sandbox = Sandbox(pathlib.Path(sys.argv[1]))
with sandbox.running():
    sandbox.call(["sh", "-ec", sys.argv[2], "mess", sandbox.folder], os.environ)
"""
# What a cluster does: a daemon in a nested cgroup, and a mounted loop device.
MESS = """
cd "$1"
truncate -s 8M disk; mkfs.ext4 -q disk; mkdir volume; mount "$(losetup -f --show disk)" volume
group=$(head -n 1 cgroups)/pod; mkdir "$group"
setsid sh -c 'trap "" INT TERM; sleep 600; :' "$1/daemon" &
echo $! >"$group/cgroup.procs"
echo ready; sleep 600
"""


def leftovers(folder, groups):
    commands = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    return {
        "processes": [command for command in commands if str(folder) in command],
        "loop devices": run("losetup", "--associated", folder / "disk"),
        "cgroups": [group for group in groups if group.exists()],
    }


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_no_process_mount_loop_device_or_cgroup(tmp_path, ending):
    folder = tmp_path / f"sandbox-{os.getpid()}"
    with subprocess.Popen(
        ["env", "--default-signal", sys.executable, "-c", USER, folder, MESS],
        cwd=layout.CHECKOUT,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as user:
        try:
            assert user.stdout.readline() == b"ready\n"
            groups = Sandbox(folder).cgroups()
            assert all(leftovers(folder, groups).values())
        finally:
            os.killpg(user.pid, ending)  # as a terminal sends Ctrl-C

    def clean():
        left = leftovers(folder, groups)
        assert not any(left.values()), left
        return True

    wait_for("the machine to be clean", clean, 60)
    assert str(folder) not in Path("/proc/mounts").read_text()


def test_a_second_lab_is_refused_with_the_way_to_join_the_first(tmp_path):
    sandbox = Sandbox(tmp_path / f"sandbox-{os.getpid()}")
    with sandbox.running(), pytest.raises(LabError, match="lab exec"), sandbox.running():
        pass
