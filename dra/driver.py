"""What a kind of device implements. The kit does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Generic, Literal, TypeVar

from msgspec import Struct
from prometheus_client.core import Metric

from dra.base.schema import Section
from dra.base.tasks import Latest
from dra.cdi import Specs
from dra.claim import Claim
from dra.cordons import NONE, Cordons
from dra.device import Inventory, Topology
from dra.features import Features
from dra.handouts import Handout, Handouts
from dra.host.machine import Host
from dra.kube.client import Kube
from dra.kube.events import Events
from dra.kube.objects import Node
from dra.kube.resources import SliceDevice
from dra.kubelet.device_plugins import Advertised
from dra.ledger import Ledger, Record

C = TypeVar("C", bound=Section)
S = TypeVar("S")


@dataclass(frozen=True)
class Folders:
    """Each has the same path on the host and in the agent's pod."""

    kubelet: Path = Path("/var/lib/kubelet")
    state: Path = Path("/var/lib/drayard")
    cdi: Path = Path("/var/run/cdi")

    def ledger(self, driver: str) -> Path:
        return self.state / "claims" / driver

    def vfio_notes(self, driver: str) -> tuple[Path, Path]:
        """Both have the same files. See `dra.passthrough`."""
        return self.state / "vfio" / driver, self.cdi / "drayard-vfio" / driver

    def vfio_claims(self, driver: str) -> set[str]:
        """The UIDs of the claims that have such a note."""
        notes = (path for folder in self.vfio_notes(driver) for path in folder.glob("*.json*"))
        return {path.name.partition(".")[0] for path in notes}


@dataclass(frozen=True)
class Context:
    """What the agent lends to every driver."""

    node_name: str
    host: Host
    folders: Folders
    kube: Kube
    events: Events
    node: Latest[Node]
    features: Latest[Features]
    advertised: Latest[Advertised] = field(default_factory=lambda: Latest(Advertised()))
    """What device plugins hand out. The kit withholds those devices by itself."""
    cordons: Latest[Cordons] = field(default_factory=lambda: Latest(NONE))
    """The kit keeps claims off these by itself. A driver minds them in what else it serves."""
    handouts: Handouts = field(default_factory=Handouts)
    """What all the drivers have prepared."""


@dataclass(frozen=True)
class Site:
    """Where an audit looks."""

    node_name: str
    host: Host
    folders: Folders
    kube: Kube


class Finding(Struct, frozen=True):
    """One line of `drayard doctor`."""

    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    cure: str = ""


class Driver(ABC, Generic[C, S]):
    """`C` holds the driver's top-level keys of the config file, and `S` its part of a record.

    The kit holds the claim's lock during `plan`, `prepare` and `unprepare`. The agent may be
    killed at any instant and the last two called again, so each of their steps is repeatable.
    """

    name: ClassVar[str]
    config_type: type[C]
    state_type: type[S]
    allows_admin_access: ClassVar[bool] = False
    """Whether a monitoring claim may look at a device that another claim holds."""
    claims_at_once: ClassVar[int] = 32
    """How many prepares may be under way, and how many releases beside them."""

    def __init__(self, context: Context, config: C) -> None:
        self.context = context
        self.config = Latest(config)
        """The agent sets it whenever the file changes."""
        self.inventory: Latest[Inventory] = Latest()
        """`run` sets it. A device that a claim holds stays in it, as unhealthy if it is lost."""
        self.ledger = Ledger(context.host, context.folders.ledger(self.name), self.state_type)
        self.cdi = Specs(context.host, context.folders.cdi, self.name)

    @classmethod
    @abstractmethod
    async def discover(cls, host: Host, config: C, held: Sequence[Record[S]]) -> Inventory:
        """One look at the host, which may be a recording. It changes nothing and needs no root."""

    @classmethod
    async def inspect(
        cls, host: Host, config: C, held: Sequence[Record[S]], folders: Folders
    ) -> Inventory:
        """What `drayard inspect` shows: `discover`, unless the offer depends on `folders` too."""
        return await cls.discover(host, config, held)

    @classmethod
    async def check(cls, host: Host, config: C, folders: Folders) -> Sequence[Finding]:
        """Whether the node has what this driver needs. It changes nothing."""
        return ()

    @classmethod
    async def audit(cls, site: Site, config: C, held: Sequence[Record[S]]) -> Sequence[str]:
        """Compare the site with the ledger: one line for each leak, and each thing given twice."""
        return ()

    @classmethod
    def audits_capacity(cls, device: SliceDevice) -> bool:
        """Whether `audit` checks this device's capacity, so that the kit's own sum is skipped."""
        return False

    @abstractmethod
    async def run(self) -> None:
        """Keep `inventory` true as the host and `config` change. If it fails, it is run again."""

    async def admit(self, claim: Claim) -> None:
        """Refuse a new claim for a reason that takes I/O to find. `plan` is called next."""
        return

    @abstractmethod
    def plan(self, claim: Claim, previous: S | None) -> S:
        """Validate the claim and decide what to make, touching nothing.

        `inventory` is known by now. `previous` is the state that an earlier prepare of this same
        allocation recorded; whatever may exist on the host because of it must stay in the plan.
        """

    def plan_in_batch(self, claim: Claim, previous: S | None, batch: Sequence[Claim]) -> S:
        """What the kit calls: `plan`, unless the plans of one pod's claims depend on each other.

        `batch` has those that the kubelet asks for at once, this one included, in the pod's order.
        They are planned in any order.
        """
        return self.plan(claim, previous)

    @abstractmethod
    async def prepare(self, record: Record[S]) -> Mapping[str, Sequence[str]]:
        """Carry out a plan that is safely on disk. Gives the CDI ids for each `main_request`."""

    @abstractmethod
    async def unprepare(self, uid: str, record: Record[S] | None) -> None:
        """Undo whatever part was done. With no record, go by the traces on the host."""

    async def recover(self, claim: Claim) -> S:
        """The state of a prepared claim whose record is lost. Its pods may be running.

        No other claim is planned until all such claims are recorded. `prepare` is called next.
        """
        return self.plan(claim, None)

    async def rewrite_state(self) -> None:
        """Write again whichever of the driver's own files in the state folder were deleted."""
        return

    async def drain(self, timeout: float) -> None:
        """The agent is stopping. Wait for work that does not go through the kit."""
        return

    async def traces(self) -> set[str]:
        """The UIDs of claims that have left something on the host. It is asked once a minute."""
        return set()

    def handouts(self, record: Record[S]) -> list[Handout]:
        """One for each allocation. A driver may add what it is, and how its pod finds it."""
        inventory = self.inventory.value if self.inventory.known else Inventory()
        return [
            Handout(record.claim, allocation, device.topology if device else Topology())
            for allocation in record.claim.allocations
            for device in [inventory.find(allocation.type, allocation.device)]
        ]

    async def metrics(self) -> Iterable[Metric]:
        """What must be read at each scrape. It answers within a few seconds, whatever hangs."""
        return ()

    def troubles(self) -> Sequence[str]:
        """Why the agent should not count as ready."""
        return ()
