"""Things that go wrong on a node, and are then mended."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lab import controlplane, layout, vm
from lab.agents import Agent, BareAgent, Controller
from lab.hardware import Hardware
from lab.machines import Machine, machine
from lab.programs import wait_for

_LEDGER = "/var/lib/drayard/claims"


@dataclass(frozen=True)
class Mishaps:
    agent: BareAgent
    """Bare, because the kubelet waits ever longer to restart a container that is killed often."""
    seconds: float

    @property
    def node(self) -> Machine:
        return self.agent.node

    def on_a_namespace_node(self) -> list[Callable[[], None]]:
        return [
            self.agent_killed,
            self.controller_killed,
            self.kubelet_killed,
            self.containerd_killed,
            self.api_server_away,
            self.state_folder_read_only,
            self.state_folder_full,
            self.nic_unplugged,
        ]

    def on_the_vm(self) -> list[Callable[[], None]]:
        return [self.vm_agent_killed, self.vm_state_folder_lost, self.lvm_hung, self.vm_reset]

    def victim_of(self, mishap: Callable[[], None]) -> str | None:
        """The node whose containers it kills."""
        return {self.containerd_killed: self.node.name, self.vm_reset: layout.VM}.get(mishap)

    def agent_killed(self) -> None:
        self.agent.kill()
        self.agent.start()
        self.agent.wait_ready()

    def controller_killed(self) -> None:
        for name in layout.NAMESPACE_NODES:
            node = machine(name)
            for pid in node.attempt("pgrep", "-f", "bin/drayard controller").stdout.split():
                node.attempt("kill", "-KILL", pid)
        Controller().wait_ready()

    def kubelet_killed(self) -> None:
        self.node.service("kubelet").restart()

    def containerd_killed(self) -> None:
        self.node.service("containerd").restart()

    def api_server_away(self) -> None:
        with controlplane.outage():
            time.sleep(self.seconds)

    def state_folder_read_only(self) -> None:
        with self._mounted("--bind", "-o", "ro", _LEDGER):
            self._wait_for_a_failure()

    def state_folder_full(self) -> None:
        """No file may grow, which is a full disk to the agent and to nobody else on the node."""
        limit = ("prlimit", f"--pid={self.agent.pid()}")
        self.node.run(*limit, "--fsize=0:")
        try:
            self._wait_for_a_failure()
        finally:
            self.node.run(*limit, "--fsize=unlimited:")

    def nic_unplugged(self) -> None:
        def healthy() -> float:
            return self.agent.metric("drayard_devices", type="nic", state="unhealthy") == 0

        with Hardware().unplugged(self.node, "eth2"):
            wait_for("the agent to miss the link", lambda: not healthy())
        wait_for("the agent to find the link", healthy)

    def vm_agent_killed(self) -> None:
        Agent(layout.VM).kill()

    def vm_state_folder_lost(self) -> None:
        """With the agent frozen, so that it is killed before it can write anything again."""
        agent = Agent(layout.VM)
        agent.node.run("kill", "-STOP", wait_for("the VM's agent to run", agent.pid))
        agent.node.run("find", "/var/lib/drayard", "-xdev", "-type", "f", "-delete")
        agent.kill()

    def lvm_hung(self) -> None:
        """Every lvm command waits for these locks, for longer than the agent waits for lvm.

        It returns once they are held, so the next mishaps happen meanwhile.
        """
        guest, held = machine(layout.VM), "/run/lvm-is-hung"
        hold = f"touch {held}; sleep {int(self.seconds) + 30}; rm {held}"
        locks = "flock /run/lock/lvm/V_vg0 flock /run/lock/lvm/V_vg1"
        guest.sh(f"setsid {locks} sh -c '{hold}' </dev/null >/dev/null 2>&1 &")
        wait_for("lvm's locks to be held", lambda: guest.exists(held))

    def vm_reset(self) -> None:
        vm.reset()
        Agent(layout.VM).wait_ready()

    @contextlib.contextmanager
    def _mounted(self, *arguments: str) -> Iterator[None]:
        self.node.run("mount", *arguments, _LEDGER)
        try:
            yield
        finally:
            self.node.run("umount", "--lazy", _LEDGER)

    def _wait_for_a_failure(self) -> None:
        def failures() -> float:
            return self.agent.metric("drayard_host_step_errors_total")

        before = failures()
        wait_for("a write of the agent's to fail", lambda: failures() > before)
