"""A large cluster is listed with a copy of slurm.conf that has no nodes."""

import sys

from nodetender_lab.spec import Spec

READ_TWICE = """
from nodetender.schedulers.slurm.adapter import Slurm
from nodetender.schedulers.slurm.tools import SlurmTools

slurm = Slurm(SlurmTools())
whole, short = slurm.read(), slurm.read()
assert (whole.nodes, dict(whole.jobs)) == (short.nodes, dict(short.jobs))
conf = slurm._listing_tools._current.conf
kept = [key for key in ("NodeName", "MaxJobCount") if key in conf.read_text()]
print(len(short.nodes), len(short.jobs), conf.parts[1], kept)
"""


def test_the_listings_are_the_same_with_it_and_included_files_are_followed(start_lab):
    included = (
        "MaxJobCount=5000\nNodeName=big[1-1000] \\\n  State=CLOUD\nPartitionName=big Nodes=big[1-1000]\n"
    )
    spec = Spec(
        static_nodes="st1",
        files={"/etc/slurm/more.conf": included},
        slurm_conf=("Include more.conf", "PrivateData=cloud"),
        controller=False,
    )
    lab = start_lab(spec)
    job = lab.submit("sleep 600", "--partition=static")
    lab.submit("true", "--partition=big", "--hold", "--array=1-5")
    lab.wait_until("the job runs", lambda: lab.job(job).state == "RUNNING")
    assert lab.run(sys.executable, "-c", READ_TWICE).stdout == "1001 2 proc ['MaxJobCount']\n"
