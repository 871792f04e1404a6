"""Slurm's commands, printing whatever a test says."""

from nodetender.programs import Finished
from nodetender.schedulers.slurm.tools import SlurmTools

RUNNING = {
    "ArrayTaskID": "N/A",
    "HetJobID": "N/A",
    "State": "RUNNING",
    "UserName": "user1",
    "Partition": "a",
    "BatchFlag": "1",
    "Requeue": "1",
    "RestartCnt": "0",
    "PriorityLong": "5",
    "SubmitTime": "900",
    "EligibleTime": "900",
    "StartTime": "910",
    "EndTime": "NONE",
    "exit_code": "",
    "Dependency": "(null)",
    "Reason": "None",
    "admin_comment": "(null)",
    "BatchHost": "n/a",
    "NumCPUs": "1",
    "NumNodes": "1",
    "ReqSwitch": "0",
    "Account": "(null)",
}


def job_row(id, nodes="", **fields):
    state = {} if nodes else {"State": "PENDING"}
    return {**RUNNING, "JobID": id, "ArrayJobID": id, "NodeList": nodes, **state, **fields}


def node_record(name, state="ALLOCATED", *, port="6818", boot="800", address="192.0.2.1", partitions="a"):
    return (
        f"NodeName={name} Arch=x86_64\n   NodeAddr={address} NodeHostName=host Port={port} Version=24.11\n"
        f"   State={state} Weight=1\n   Partitions={partitions}\n   BootTime={boot} SlurmdStartTime=800\n\n"
    )


class CannedTools(SlurmTools):
    def __init__(self, nodes, jobs):
        self.nodes, self.jobs, self.time, self.commands = nodes, jobs, 1000, []

    def now(self):
        return self.time

    def attempt(self, tool, *arguments, timeout=None, stdin=""):
        self.commands.append((tool, *arguments))
        if tool == "squeue":
            layout = next(each for each in arguments if each.startswith("--Format=")).partition("=")[2]
            fields = [field.partition(":") for field in layout.split(",")]
            output = "".join("".join(job[name] + end for name, _, end in fields) + "\n" for job in self.jobs)
        else:
            output = "ClusterName = hpc\n" if "config" in arguments else "".join(self.nodes)
        return Finished(tool, 0, output, "")
