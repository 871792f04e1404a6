"""The agent's report in a node's Extra, beside whatever the site keeps there.

With `extra_constraints` Slurm reads Extra as a JSON object, so an empty one becomes that and one stays that.
"""

import json
import re

from nodetender.model.reports import NodeReport, decode_report
from nodetender.schedulers.slurm import marks

_KEY = "nodetender"
_MEMBER = re.compile(rf'"{_KEY}"\s*:\s*"([^"\\]*)"')


def read_report(extra: str) -> NodeReport | None:
    if _KEY not in extra:
        return None
    word = marks.read_mark(extra, marks.REPORT) or ((member := _MEMBER.search(extra)) and member[1])
    return decode_report(word) if word else None


def with_report(extra: str, report: NodeReport) -> str:
    """The site's text is spliced, not printed anew, so that its numbers and its spacing stay as they are."""
    rest = marks.with_mark(extra, marks.REPORT, None) or "{}"
    members = _json_object(rest)
    if members is None:
        return marks.with_mark(rest, marks.REPORT, report.encode())
    member = f'"{_KEY}":"{report.encode()}"'
    if _MEMBER.search(rest):
        return _MEMBER.sub(member, rest, count=1)
    return f"{rest.removesuffix('}')}{',' if members else ''}{member}}}"


def _json_object(text: str) -> dict[str, object] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
