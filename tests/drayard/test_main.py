import subprocess
import sys

RUNS_A_FAILING_PROGRAM = """
import signal, subprocess, sys
from drayard.cli import main
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
main.drayard = lambda: sys.exit(subprocess.call([sys.executable, "-c", "exit(7)"]))
main.main()
"""


def test_a_programs_exit_status_is_known_although_the_parent_ignored_sigchld():
    assert subprocess.call([sys.executable, "-c", RUNS_A_FAILING_PROGRAM]) == 7
