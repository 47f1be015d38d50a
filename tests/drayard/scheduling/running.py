"""The command, as a user runs it."""

import shlex
import subprocess
import sys

from click.testing import CliRunner

from drayard.cli.main import drayard as group

PROGRAM = [sys.executable, "-m", "drayard"]


def drayard(line, *, stdin=None, code=0):
    """In this process, which saves its start. Gives stdout and stderr together."""
    result = CliRunner().invoke(group, shlex.split(line), input=stdin, catch_exceptions=False)
    assert code in (None, result.exit_code), result.output
    return result.output


def failure(line):
    """In a process of its own. Gives the one line that it must fail with."""
    result = subprocess.run([*PROGRAM, *shlex.split(line)], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    (said,) = result.stderr.splitlines()
    return said


def cells(table):
    return [[cell.strip() for cell in line.split("   ") if cell] for line in table.splitlines()]
