"""How many calls it takes to launch many nodes on EC2, and whether its published rate limits hold.

    sudo python -m benchmarks.ec2_launch [--nodes 1000] [--array]

Real Slurm and the real controller, against the tests' stand-in for EC2. No host boots behind the instances.
"""

import argparse
import time

from nodetender_lab.cluster import Lab
from nodetender_lab.spec import Pool, Spec
from tests.providers.lab_clouds import Ec2Lab, connect_cloud


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--array", action="store_true", help="a job for each node, not one job for all")
    options = parser.parse_args()
    count = options.nodes
    spec = Spec(
        pools=(Pool("spot", f"sp-[1-{count}]"),),
        slurm_conf=("ResumeRate=0", "ResumeTimeout=1800", f"MaxArraySize={count + 1}"),
        prolog=False,
    )
    lab, ec2 = connect_cloud(Lab, Ec2Lab(), spec)
    with lab:
        lab.controller.start()
        lab.cloud.faults.failed_boots = 10 * count
        began = time.time()
        lab.submit("true", f"--array=1-{count}" if options.array else f"--nodes={count}")
        lab.wait_until("every node has an address", lambda: addressed(lab) == count, 900)
        seconds = time.time() - began
        launches = [call.at for call in lab.cloud.calls if call.verb == "launch"]
        print(f"instances made:          {len(lab.cloud.instances())} for {count} nodes")
        print(
            f"launch calls:            {len(ec2.calls('RunInstances'))} in {launches[-1] - launches[0]:.1f} s"
        )
        print(f"describe calls:          {len(ec2.calls('Describe'))}")
        print(f"throttled calls:         {ec2.throttled.total()}")
        print(f"nodes down or drained:   {sum(bool(node.flags & {'DOWN', 'DRAIN'}) for node in lab.nodes())}")
        print(f"sbatch to every address: {seconds:.1f} s")


def addressed(lab: Lab) -> int:
    return sum(node.address not in ("", node.name) for node in lab.nodes())


if __name__ == "__main__":
    main()
