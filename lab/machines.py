"""The lab's machines, seen from inside the lab: run a command on one, or restart its services."""

import contextlib
import secrets
import socket
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab import layout, programs
from lab.programs import CommandFailed, LabError, Word, quoted, wait_for

Result = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class Machine:
    """The control plane's machine, on which the tests also run."""

    name: str

    @property
    def folder(self) -> Path:
        """Its generated configuration and its services' scripts."""
        return layout.RUN / self.name

    @property
    def address(self) -> str:
        return layout.CONTROL_ADDRESS if self is CONTROL else layout.address(self.name)

    def attempt(self, *command: Word, stdin: str = "", timeout: float = 300) -> Result:
        """Run a program to its end, whatever its exit status."""
        return programs.attempt(*command, stdin=stdin, timeout=timeout)

    def run(self, *command: Word, stdin: str = "", timeout: float = 300) -> str:
        """Run a program that must succeed, and return its output."""
        result = self.attempt(*command, stdin=stdin, timeout=timeout)
        if result.returncode:
            raise CommandFailed([f"{self.name}:", *command], result)
        return result.stdout

    def sh(self, script: str, *, timeout: float = 300) -> str:
        return self.run("sh", "-ec", script, timeout=timeout)

    def exists(self, path: Word) -> bool:
        return self.attempt("test", "-e", path).returncode == 0

    def read(self, path: Word) -> str:
        return self.run("cat", path)

    def write(self, path: Word, text: str, *, mode: int = 0o644) -> None:
        """Replace a file in one step, so that a watcher never sees a part of it."""
        script = 'mkdir -p "$1"; cat >"$1/.new$$"; chmod "$3" "$1/.new$$"; mv "$1/.new$$" "$2"'
        self.run(
            "sh", "-ec", script, "write", Path(str(path)).parent, path, f"{mode:o}", stdin=text
        )

    def service(self, name: str) -> "Service":
        return Service(self, name)


class NamespaceNode(Machine):
    @property
    def enter(self) -> list[str]:
        pid = (self.folder / "pid").read_text()
        return ["nsenter", f"-t{pid}", "-m", "-n", "-p", "-u", "-i", f"--wdns={layout.CHECKOUT}"]

    def attempt(self, *command: Word, stdin: str = "", timeout: float = 300) -> Result:
        return super().attempt(*self.enter, *command, stdin=stdin, timeout=timeout)


class VirtualMachine(Machine):
    """Takes commands on a port of the lab's private network, from scripts/guest-shell."""

    def attempt(self, *command: Word, stdin: str = "", timeout: float = 300) -> Result:
        marker = secrets.token_hex(8)
        line = f"cd {quoted([layout.CHECKOUT])} && {quoted(command)}"
        request = f"{marker}\0{line}{'' if stdin else ' </dev/null'}\0{stdin}"
        reply = b""
        with socket.create_connection((self.address, 2222), 20) as connection:
            connection.settimeout(timeout)
            connection.sendall(request.encode())
            connection.shutdown(socket.SHUT_WR)
            # Not until the end of the stream: the command may leave a daemon that holds it open.
            while reply.count(marker.encode()) < 3:
                if not (chunk := connection.recv(1 << 20)):
                    raise LabError(f"{self.name} hung up during `{quoted(command)}`")
                reply += chunk
        stdout, status, stderr, _ = reply.decode(errors="replace").split(marker)
        return subprocess.CompletedProcess(quoted(command), int(status), stdout, stderr)


@dataclass(frozen=True)
class Service:
    """A process that scripts/supervise starts again whenever it ends."""

    machine: Machine
    name: str

    @property
    def log(self) -> Path:
        return layout.LOGS / f"{self.machine.name}-{self.name}.log"

    @property
    def script(self) -> Path:
        return self.machine.folder / "services" / self.name

    def define(self, command: Sequence[Word]) -> None:
        self.script.parent.mkdir(parents=True, exist_ok=True)
        self.script.write_text(f"exec {quoted(command)} >>{quoted([self.log])} 2>&1\n")

    def pid(self) -> int | None:
        """Its process, in its machine's numbering."""
        text = self.machine.attempt("cat", f"/run/services/{self.name}.pid").stdout
        return int(text) if text.strip() else None

    def stop(self, signal: str = "KILL") -> None:
        self.machine.run("touch", f"/run/services/{self.name}.down")
        if pid := self.pid():
            self.machine.attempt("kill", f"-{signal}", pid)
        wait_for(f"{self.name} on {self.machine.name} to end", lambda: not self.pid())

    def start(self) -> None:
        self.machine.run("rm", "-f", f"/run/services/{self.name}.down")
        wait_for(f"{self.name} on {self.machine.name} to start", self.pid)

    def restart(self, signal: str = "KILL") -> None:
        self.stop(signal)
        self.start()

    @contextlib.contextmanager
    def stopped(self, signal: str = "KILL") -> Iterator[None]:
        self.stop(signal)
        try:
            yield
        finally:
            self.start()


CONTROL = Machine("control")


def machine(name: str) -> Machine:
    if name == layout.VM:
        return VirtualMachine(name)
    if name in layout.NAMESPACE_NODES:
        return NamespaceNode(name)
    raise LabError(f"no node is called {name}; the lab has {', '.join(layout.NODES)}")
