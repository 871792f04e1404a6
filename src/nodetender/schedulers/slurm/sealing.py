"""Keeping what an agent says of jobs from the users who can read its node's Extra.

It travels as munge credentials that only root, or only SlurmUser, can decode. So there is no new secret, and
where Slurm does not use munge it is left unsaid.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from nodetender.model.nodes import Node
from nodetender.model.ports import SchedulerError
from nodetender.schedulers.slurm.config import SlurmConfig
from nodetender.schedulers.slurm.tools import SlurmTools

# unmunge gives the text of a credential that is expired, from the future or replayed, since it is genuine.
_GENUINE = (0, 15, 16, 17)
_PATIENCE = 3
_MOST_IN_A_READ = 50


def seal(tools: SlurmTools, config: SlurmConfig, text: str) -> str:
    """Empty if it cannot be sealed."""
    with suppress(SchedulerError):
        made = [
            tools.attempt("munge", *_socket(config), f"--restrict-uid={uid}", stdin=text, timeout=_PATIENCE)
            for uid in _readers(config)
        ]
        if all(each.status == 0 for each in made):
            return " ".join(each.stdout.strip() for each in made)
    return ""


class Unsealer:
    def __init__(self, tools: SlurmTools) -> None:
        self._tools = tools
        self._texts: dict[str, str] = {}  # by seal, for those that are still shown

    def unsealed(self, config: SlurmConfig, nodes: Mapping[str, Node]) -> dict[str, Node]:
        """Those whose report says more to this user than to everybody."""
        known, self._texts, opened = self._texts, {}, {}
        tries = _MOST_IN_A_READ if os.geteuid() in _readers(config) else 0
        for name, node in nodes.items():
            if node.report is None or (health := node.report.health) is None or not health.sealed:
                continue
            text = known.get(health.sealed)
            if text is None and (tries := tries - 1) >= 0:
                text = self._open(config, health.sealed)
            if text is not None:
                self._texts[health.sealed] = text
                opened[name] = replace(node, report=replace(node.report, health=health.with_private(text)))
        return opened

    def _open(self, config: SlurmConfig, sealed: str) -> str | None:
        """None if munge cannot be asked now."""
        credential = dict(zip(_readers(config), sealed.split(), strict=False)).get(os.geteuid(), "")
        try:
            finished = self._tools.attempt(
                "unmunge", *_socket(config), f"--metadata={os.devnull}", stdin=credential, timeout=_PATIENCE
            )
        except SchedulerError:
            return None
        return finished.stdout if finished.status in _GENUINE else None


def _readers(config: SlurmConfig) -> list[int]:
    return list(dict.fromkeys((0, config.slurm_uid)))


def _socket(config: SlurmConfig) -> list[str]:
    """AuthInfo names munged's socket as one of its options, or is nothing else."""
    paths = (option.removeprefix("socket=") for option in config.text("AuthInfo").split(","))
    return [f"--socket={path}" for path in paths if path.startswith("/")][:1]
