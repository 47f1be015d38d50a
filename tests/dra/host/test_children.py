import os
import select
import socket
import subprocess
import sys
from contextlib import aclosing

import psutil
import pytest

from dra.host import children
from tests.gpu.machine import Machine, bus


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return (tmp_path / "child.py").write_text


async def test_a_child_that_ends_in_the_middle_of_a_line_has_failed(module):
    module("print('whole'); print('half', end=''); raise SystemExit(3)")
    lines = children.lines("child", [], silence=120)
    assert await anext(lines) == b"whole\n"
    with pytest.raises(children.ChildFailed, match="exited with 3"):
        await anext(lines)


async def test_closing_kills_and_reaps_a_child_that_floods_its_pipe(module):
    module("import os\nwhile True: print(os.getpid())")
    async with aclosing(children.lines("child", [], silence=120)) as lines:
        pid = int(await anext(lines))
    assert not psutil.pid_exists(pid)


def test_the_nvml_probe_ends_with_its_parent_even_inside_a_call_that_hangs(tmp_path):
    machine = Machine(tmp_path)
    machine.nvidia(1, all="!hang")
    library = machine.root / "usr/lib64/libnvidia-ml.so.1"
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with (
        theirs,
        subprocess.Popen(
            [sys.executable, "-m", "gpu.nvml.probe", library, "1", bus(1)],
            stdin=theirs,
            stdout=subprocess.PIPE,
            env={**os.environ, "NVML_STUB": str(machine.nvml)},
        ) as probe,
    ):
        assert select.select([probe.stdout], [], [], 120)[0]
        assert bus(1) in probe.stdout.readline().decode()
        ours.close()
        assert probe.wait(120) == 0
