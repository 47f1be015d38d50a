from pathlib import Path

import pytest

from dra.errors import Problem
from dra.host.machine import Host
from dra.host.programs import ProgramFailed, ProgramMissing, ProgramTimedOut


async def test_arguments_stay_text_and_the_environment_stays_ours(monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    assert (await Host().run(["echo", "$(id); *"])).stdout == b"$(id); *\n"
    lines = (await Host().run(["env"])).stdout.decode().splitlines()
    assert {line.partition("=")[0] for line in lines} == {"PATH", "LC_ALL"}


async def test_a_failure_carries_the_exit_code_and_what_was_said():
    with pytest.raises(ProgramFailed, match="sh exited with 5: no space"):
        await Host().run(["sh", "-c", "echo no space >&2; exit 5"])
    with pytest.raises(ProgramMissing, match="no-such-program is not installed"):
        await Host().run(["no-such-program"])


async def test_a_program_that_hangs_is_ended_and_reaped():
    children = Path("/proc/thread-self/children")
    before = children.read_text()
    with pytest.raises(ProgramTimedOut, match="sleep did not finish"):
        await Host().run(["sleep", "600"], timeout=0.05)
    assert children.read_text() == before


async def test_a_program_that_never_stops_printing_is_ended():
    with pytest.raises(Problem, match="printed more than 16 MiB"):
        await Host().run(["cat", "/dev/zero"])


async def test_nothing_runs_for_a_recording(tmp_path):
    with pytest.raises(Problem, match="cannot run on a recording"):
        await Host(recording=tmp_path).run(["true"])
