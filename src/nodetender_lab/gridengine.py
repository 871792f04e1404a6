"""Grid Engine on the lab's head. It is read here independently of nodetender's adapter, which it checks."""

import re
from xml.etree import ElementTree

from nodetender import hostlists
from nodetender_lab.daemon import Daemon
from nodetender_lab.errors import LabError
from nodetender_lab.host import Host
from nodetender_lab.rack import LAB
from nodetender_lab.slurm import SHARED
from nodetender_lab.spec import Spec
from nodetender_lab.stage import JobView, NodeView

_ACCOUNTING = "/var/lib/gridengine/default/common/accounting"
_RESCHEDULED = "25"

# So that a script written for Slurm can tell where it is, and whether it has run before.
_PREAMBLE = 'SLURMD_NODENAME=$HOSTNAME; [ "$RESTARTED" = 0 ] || SLURM_RESTART_COUNT=1\n'


class GridEngineOnHead:
    def __init__(self, head: Host, spec: Spec) -> None:
        self._head, self._spec = head, spec
        log = head.folder / "qmaster.log"
        self.daemon = Daemon(head, ["sge_qmaster"], log, ready=lambda: head.listens_on(6444))
        self.daemon.environment.update(
            SGE_ND="1",  # stay in the foreground
            SGE_COMMLIB_HOST_LIST_RERESOLVE_TIME="1",
            SGE_COMMLIB_HOST_LIST_UPDATE_TIME="2",
            SGE_COMMLIB_HOST_LIST_LIFE_TIME="10",
        )

    def start(self) -> None:
        self._head.run("sh", f"{LAB}/shell/gridengine-cell.sh")
        self.daemon.start()
        static = self._spec.static_names
        self._head.run("sh", f"{LAB}/shell/gridengine-queue.sh", str(self._spec.cpus), *static)

    def submit(self, script: str, options: tuple[str, ...], user: str) -> str:
        qsub = ("qsub", "-terse", "-wd", SHARED, "-j", "y", *options)
        done = self._head.run(*qsub, user=user, input=f"{_PREAMBLE}{script}\n", check=False)
        # While the queue has no host, qsub takes the job and yet exits 1.
        found = re.match(r"(\d+)", done.stdout) or re.search(r"Your job\S* (\d+)", done.stderr)
        if found is None:
            raise LabError(f"qsub failed: {done.stderr.strip()}")
        return found[1]

    def jobs(self) -> list[JobView]:
        jobs = {job.id: job for job in self._ended()}
        listed = self._head.run("qstat", "-xml", "-u", "*", "-g", "dt").stdout
        for row in ElementTree.fromstring(listed).iter("job_list"):
            id = ".".join(filter(None, (row.findtext("JB_job_number"), row.findtext("tasks"))))
            state, (queue, _, host) = (
                row.findtext("state") or "",
                (row.findtext("queue_name") or "").partition("@"),
            )
            earlier = jobs[id].nodes if id in jobs and not jobs[id].finished else ()
            nodes = tuple(dict.fromkeys(filter(None, (*earlier, host))))
            jobs[id] = JobView(
                id, "RUNNING" if host else "PENDING", state, int("R" in state), nodes, queue, 0
            )
        return list(jobs.values())

    def nodes(self) -> list[NodeView]:
        pooled = (name for pool in self._spec.pools for name in hostlists.expand(pool.nodes))
        nodes = {
            name: NodeView(name, frozenset({"IDLE", "CLOUD", "POWERED_DOWN"}), "", "") for name in pooled
        }
        for host in ElementTree.fromstring(self._head.run("qhost", "-xml", "-q").stdout):
            name, values = host.attrib["name"], {v.get("name"): v.text or "" for v in host.iter("queuevalue")}
            states = values.get("state_string", "u")
            flags = {"IDLE" if values.get("slots_used", "0") == "0" else "ALLOCATED"}
            flags |= {flag for letter, flag in (("d", "DRAIN"), ("u", "NOT_RESPONDING")) if letter in states}
            if name != "global":
                nodes[name] = NodeView(name, frozenset(flags), "", "")
        return list(nodes.values())

    def describe(self) -> dict[str, str]:
        messages = self._head.run("tail", "-n15", "/var/spool/gridengine/qmaster/messages", check=False)
        return {
            "qmaster's log": messages.stdout,
            "qstat": self._head.run("qstat", "-f", "-u", "*", check=False).stdout,
        }

    def _ended(self) -> list[JobView]:
        path = self._head.path(_ACCOUNTING)
        lines = path.read_text().splitlines() if path.exists() else []
        records = [line.split(":") for line in lines if not line.startswith("#")]
        jobs = []
        for fields in (fields for fields in records if len(fields) > 35 and fields[11] != _RESCHEDULED):
            id = fields[5] if fields[35] == "0" else f"{fields[5]}.{fields[35]}"
            reruns = sum((f[5], f[35], f[11]) == (fields[5], fields[35], _RESCHEDULED) for f in records)
            state = "FAILED" if fields[12] != "0" else "COMPLETED" if float(fields[16]) else "NODE_FAIL"
            jobs.append(JobView(id, state, "", reruns, (fields[1],), fields[0], int(fields[12])))
        return jobs
