"""A lab whose nodes run the agent, and hear of their end from a stand-in for EC2's metadata service."""

from dataclasses import replace

from nodetender_lab.spec import Spec

PORT = 8111


def with_notices(spec: Spec, cloud: str = "ec2") -> Spec:
    agent = {"cloud": cloud, "metadata_url": f"http://127.0.0.1:{PORT}", **spec.settings.get("agent", {})}
    return replace(
        spec,
        agents=True,
        boot_commands=(*spec.boot_commands, f"python -m nodetender_lab.metadata {PORT} >/dev/null &"),
        settings={**spec.settings, "agent": agent},
    )
