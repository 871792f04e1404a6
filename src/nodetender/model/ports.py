"""What nodetender needs from the world. Every method has a time limit and may run in any thread."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from nodetender.errors import NodetenderError
from nodetender.model.calls import SchedulerCall
from nodetender.model.evacuations import Declarations, JobSignal
from nodetender.model.heartbeats import DaemonReply
from nodetender.model.instances import Instance, LaunchProblem, Listing, MachineSize, Offering, Refusal
from nodetender.model.jobs import AccountedRun, Job
from nodetender.model.members import Member, MembershipView
from nodetender.model.nodes import Node, NodeLayout
from nodetender.model.records import Data, Launch
from nodetender.model.snapshot import SchedulerView

T = TypeVar("T")


class Workers(Protocol):
    def submit(self, work: Callable[[], T], then: Callable[[T | Exception], None]) -> None:
        """Do the work elsewhere. `then` gets its result or its failure, in the thread that decides."""


class SchedulerError(NodetenderError):
    """The scheduler could not be read in full."""


class Scheduler(Protocol):
    def read(self) -> SchedulerView: ...

    def read_some(self, nodes: Collection[str], jobs: Collection[str] = ()) -> SchedulerView:
        """At least these nodes with their jobs, and these jobs wherever they are. Unknown names are left out.

        The other components of a heterogeneous job come with it. A node may lack its `booted_at`.
        """

    def read_node(self, name: str) -> Node | None:
        """None if the scheduler does not list it. Slurm sends every node to answer this."""

    def read_node_state(self, name: str) -> Node | None:
        """The same without `booted_at`, at a cost that does not grow with the cluster."""

    def read_layout(self, name: str) -> NodeLayout: ...

    def read_time(self) -> float | None:
        """The time by the clock of the scheduler's own daemon. None if it does not tell."""

    def read_job(self, raw_id: str) -> Sequence[Job]:
        """A job's components, the first one first; none if it is forgotten. The queue is not read."""

    def read_accounting(self, job: str) -> Sequence[AccountedRun] | None:
        """The runs under that id, however old. None if the scheduler keeps no accounts that we can read."""

    def hides_jobs(self) -> bool:
        """Whether it keeps each user's jobs from the others."""

    def seal(self, text: str) -> str:
        """The text in a form that only a controller's `read` can open. Empty if there is no such form."""

    def read_dependents(self, jobs: Sequence[Sequence[Job]], most: int) -> list[Sequence[Job] | None]:
        """For each job, given as its components: those that wait for it, or None if more than `most` do."""

    def read_held(self) -> Sequence[Job]:
        """The pending jobs that carry a claim of ours."""

    def declarations(self, raw_id: str, default: JobSignal | None, script: str = "") -> Declarations:
        """What a job asked for, with `default` if it names no signal. Its `script` is fetched if empty."""

    def script_digest(self, raw_id: str) -> str:
        """The same for jobs whose scripts are the same."""

    def signal_in_script(self, script: str, default: JobSignal | None) -> JobSignal | None:
        """The signal that a job's script asks for. The scheduler need not be up."""

    def names_of_this_host(self) -> Sequence[str]:
        """The node names that this machine's host names could stand for, the likeliest first."""

    def query_daemon(self, address: str, port: int) -> DaemonReply:
        """Ask the scheduler's daemon on a node directly. Raises SchedulerError if that tells nothing."""

    def perform(self, calls: Sequence[SchedulerCall]) -> list[str | None]:
        """Make the calls, node calls first, in as few commands as will do. Gives each one's error, or None.

        A node that changed hands since the rule saw it is left alone, with the error OVERTAKEN.
        """


OVERTAKEN = "it changed while we were deciding"


class Declined(str):
    """The error of a call that was checked and found unfit, rather than tried."""

    @classmethod
    def because(cls, reason: str) -> "Declined":
        return cls(f"declined: {reason}")


class ProviderError(NodetenderError):
    """A call to a provider failed. Without a refusal, nobody knows whether it took effect."""

    def __init__(self, message: str, refusal: Refusal | None = None) -> None:
        super().__init__(message)
        self.refusal = refusal


class Provider(Protocol):
    census_period: float  # seconds between censuses; 0 if a census is as cheap as a status read

    def offerings(self, options: Data) -> tuple[Offering, ...]:
        """The ways to launch with a pool's options, best first. Makes no outside call.

        From then on, listings carry the prices of those that the provider can quote.
        """

    def check(self, cluster: str, pool: str, options: Data) -> Iterable[LaunchProblem | MachineSize]:
        """What would go wrong with a pool's launches, and what its types have. Changes nothing."""

    def status(self, cluster: str, known: Collection[str]) -> Listing:
        """A quick read: at least those known instances that have ended, gained an address or are in trouble.

        Not called when `census_period` is 0.
        """

    def census(self, cluster: str, known: Collection[str]) -> Listing:
        """Every instance with the cluster's tag, and the known ones that have ended."""

    def launch(self, cluster: str, launch: Launch) -> Sequence[Instance]:
        """The instances made, each with its node. Fewer than asked means no capacity for the rest.

        The same token gives the same instances, and never makes more. A launch for one job makes all or none.
        """

    def terminate(self, cluster: str, ids: Sequence[str], *, fence: bool = False) -> Mapping[str, str]:
        """Gives an error for each id that was refused. Only a listing confirms the others.

        With `fence` their systems are given no time to shut down, where the provider can do that.
        """


class PowerError(NodetenderError):
    """A power control failed or did not answer. Nobody knows whether the server is on."""


class PowerControl(Protocol):
    def is_on(self, node: str) -> bool: ...

    def switch(self, node: str, *, on: bool) -> None:
        """Only `is_on` confirms that it took effect."""


class Membership(Protocol):
    def read(self) -> MembershipView: ...

    def publish(self, members: frozenset[Member]) -> None:
        """Raises NodetenderError unless all of it is in force afterwards."""
