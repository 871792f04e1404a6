"""What a person who is needed should do first, as a command."""

from collections.abc import Sequence

from nodetender.hostlists import fold
from nodetender.model.decisions import TargetKind
from nodetender.rules.isolation import RULE_FAILED
from nodetender.views.sentences import full_stop

_INSPECT = "Run `nodetender inspect` on the node to see what it finds"
_RETURN = "Once it is mended, run `nodetender return {}`"
_SPEND = "`nodetender report --by user` shows what the money went on"
_JOB = "`scontrol show job {}` shows what it asks for"

_BY_CONDITION = {
    **dict.fromkeys(("completing", "dirty", "mount", "unfit", "unhealthy"), _INSPECT),
    **dict.fromkeys(("spend-cap", "spend-warning"), _SPEND),
    **dict.fromkeys(("unplaceable", "still-unplaceable"), _JOB),
    "faulty": f"{_INSPECT}. {_RETURN}",
    "no-evidence": "Run `systemctl status nodetender-agent` on the node",
    "outage": "Look for what they share; `nodetender status --all` shows how each stands",
    "roll-stopped": "`nodetender roll` shows how far it got",
    "suspect": "To take it out meanwhile, run `nodetender evacuate {}`",
    RULE_FAILED: "`nodetender events --needs-person` has what a bug report needs",
}
_BY_KIND: dict[str, str] = {
    TargetKind.NODE: _RETURN,
    TargetKind.JOB: "`nodetender events --job {}` shows what was tried",
    TargetKind.INSTANCE: "`nodetender events --instance {}` shows what was tried",
}
_LONGEST_ARGUMENT = 40
_OTHERWISE = "Run `nodetender doctor`"


def as_argument(kind: str, targets: Sequence[str]) -> str:
    """As a command takes them, or else a word that stands for them."""
    if kind == TargetKind.NODE:
        return hosts if len(hosts := fold(targets)) <= _LONGEST_ARGUMENT else "NODES"
    return targets[0] if len(targets) == 1 else "ID"


def next_step(condition: str, kind: str, why: str, subject: str) -> str:
    """Empty if the condition's own words give a command."""
    if "`nodetender " in why:
        return ""
    step = _BY_CONDITION.get(condition) or _BY_KIND.get(kind, _OTHERWISE)
    return step.replace("{}", f"'{subject}'" if "[" in subject else subject)


def with_step(why: str, step: str) -> str:
    return f"{full_stop(why)} {step}." if step else why
