"""The life of a job: placed, started, ended or requeued, and forgotten."""

from collections.abc import Callable, Mapping

from nodetender_lab.simulation.hosts import Hosts, Process
from nodetender_lab.simulation.slurm.state import REQUEUE_DELAY, Config, Job, Node, Refused

_PREFERENCE = {"ON": 0, "POWERING_UP": 1, "POWERED_DOWN": 2}


class Queue:
    def __init__(
        self, hosts: Hosts, config: Config, nodes: Mapping[str, Node], changed: Callable[[], None]
    ) -> None:
        self.jobs: dict[str, Job] = {}  # those that Slurm still knows
        self.submitted: list[Job] = []
        self.runs: list[tuple[Job, Process]] = []
        self.wants_pass = False  # otherwise it looks at its queue only once a minute
        self.on_erasure: Callable[[Node], None] = lambda node: None  # Slurm has wiped a drain or a reason
        self.on_success: Callable[[Job], None] = lambda job: None
        self._hosts, self._timeline = hosts, hosts.timeline
        self._config, self._nodes, self._changed = config, nodes, changed

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.submitted.append(job)
        self.wants_pass = True
        self._changed()

    def place_jobs(self) -> None:
        self.wants_pass = False
        for job in self.jobs.values():
            if job.state == "PENDING" and not job.completing and not job.held:
                job.reason = self._hindrance(job) or self._place(job)

    def judge_dependencies(self) -> None:
        """Once a minute, even those of held jobs."""
        for job in self.jobs.values():
            _judge_dependency(job)

    def start(self, job: Job) -> None:
        job.state, job.started_at = "RUNNING", self._timeline.head_clock()

    def follow(self, job: Job) -> None:
        """Pass on whatever can be passed on between slurmctld and the job's nodes."""
        running, process = job.state == "RUNNING", job.process
        if running and process is None and all(node.responds for node in job.nodes):
            hosts = [node.host for node in job.nodes if node.host]
            job.process = Process(self._hosts, hosts, job.work, job.restarts, self._changed)
            self.runs.append((job, job.process))
        elif running and process and process.exit_code is not None and process.host.answers:
            self._hear_exit(job, process)
        if job.completing:
            self._complete(job)

    def _hear_exit(self, job: Job, process: Process) -> None:
        if process.daemon == "killed":  # the node's next registration lacks the job
            self.requeue(job) if job.requeueable else self.end(job, "NODE_FAIL")
        elif process.daemon == "running":
            job.exit_code = process.exit_code or 0
            self.end(job, "FAILED" if job.exit_code else "COMPLETED")
            if not job.exit_code:
                self.on_success(job)

    def end(self, job: Job, state: str) -> None:
        if job.active:
            self._stop(job)
        job.state, job.reason, job.ended_at = state, "None", self._timeline.head_clock()
        job.forgotten_at = self._timeline.now() + self._config.min_job_age
        self.wants_pass = True

    def requeue(self, job: Job) -> None:
        if not job.requeueable:
            raise Refused("Requested operation is presently disabled")
        if job.state == "PENDING":
            raise Refused("Job is pending execution")
        if job.active:
            self._stop(job)
        job.wedged &= not job.ended
        job.state, job.restarts, job.exit_code = "PENDING", job.restarts + 1, 0
        job.ended_at = job.forgotten_at = None
        if not job.completing:
            self._queue_again(job)

    def evict(self, node: Node) -> None:
        """The node has failed its jobs."""
        for job in list(node.jobs):
            if job.completing:
                job.wedged |= job.can_wedge and job.state == "PENDING"
            elif job.requeueable:
                self.requeue(job)
            else:
                self.end(job, "NODE_FAIL")
            if job in node.jobs:
                node.jobs.remove(job)
            self.follow(job)

    def _hindrance(self, job: Job) -> str | None:
        _judge_dependency(job)
        if job.dependency:
            return "DependencyNeverSatisfied" if job.doomed else "Dependency"
        if job.wedged:
            job.held = True
            return "BadConstraints"
        return "BeginTime" if job.eligible_at > self._timeline.head_clock() else None

    def _place(self, job: Job) -> str:
        for partition in job.partitions:
            free = [node for node in self._nodes.values() if node.partition == partition and _fits(job, node)]
            free.sort(key=lambda node: (node.name not in job.required, _PREFERENCE[node.power]))
            chosen = free[: job.node_count]
            if len(chosen) == job.node_count and {node.name for node in chosen}.issuperset(job.required):
                job.state, job.nodes, job.process = "CONFIGURING", tuple(chosen), None
                job.started_at = self._timeline.head_clock()
                for node in chosen:
                    node.jobs.append(job)
                    node.clear_reason()
                return "None"
        return "Resources"

    def _stop(self, job: Job) -> None:
        job.completing, process = True, job.process
        if process and process.alive and process.host.answers:
            process.signal("TERM")
            self._timeline.after(self._config.kill_wait, lambda: process.signal("KILL"))
            patience = self._config.kill_wait + self._config.unkillable_step_timeout
            self._timeline.after(patience, lambda: self._give_up_on(job, process))
        elif process:
            self._timeline.after(self._config.kill_wait, lambda: process.signal("KILL"))

    def _give_up_on(self, job: Job, process: Process) -> None:
        if job.process is process and job.completing and process in process.host.stuck:
            job.process, node = None, job.nodes[0]
            node.drain, node.reason, node.reason_at = True, "Kill task failed", self._timeline.head_clock()
            self.on_erasure(node)
            self._changed()

    def _complete(self, job: Job) -> None:
        process = job.process
        for node in job.nodes:
            lingers = process and process.host is node.host and (process.alive or process.holds_daemon)
            done = node.responds and not lingers
            if job in node.jobs and (done or node.power != "ON"):
                node.jobs.remove(job)
                node.last_busy = self._timeline.now()
        if not any(job in node.jobs for node in job.nodes):
            job.completing, self.wants_pass = False, True
            if job.state == "PENDING":
                self._queue_again(job)

    def _queue_again(self, job: Job) -> None:
        job.nodes = ()
        if job.wedged:
            return  # its requeue is never finished, so it keeps the times of its first submission
        job.submitted_at = self._timeline.head_clock()
        job.eligible_at = job.submitted_at + REQUEUE_DELAY
        job.reason = job.reason if job.held else "BeginTime"


def _judge_dependency(job: Job) -> None:
    other = job.awaited
    if job.dependency and not job.doomed and other and other.ended and not other.completing:
        job.doomed = job.dependency.startswith("afterok") and other.state != "COMPLETED"
        job.dependency = job.dependency if job.doomed else ""


def _fits(job: Job, node: Node) -> bool:
    if not node.takes_jobs or node.name in job.excluded or any(other.completing for other in node.jobs):
        return False
    return sum(other.cpus for other in node.jobs) + job.cpus <= node.cpus
