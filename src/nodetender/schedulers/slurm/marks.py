"""Our marks in a node's Comment or a job's AdminComment: single words, beside the site's own text."""

import re

KEEP_DRAIN = "keep-drain"
SINGLE_USE = "single-use"
QUESTION = "question"
REPORT = "report"


def read_mark(comment: str, name: str) -> str | None:
    """The mark's value; "" if it has none, and None if the mark is absent."""
    found = _pattern(name).search(comment) if comment else None
    return found and (found[1] or "")


def with_mark(comment: str, name: str, value: str | None) -> str:
    """The comment with the mark set, or taken out if `value` is None. A value holds no white space."""
    rest = _pattern(name).sub("", comment).strip()
    if value is None:
        return rest
    return f"{rest} nodetender:{name}{'=' if value else ''}{value}".lstrip()


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^| )nodetender:{name}(?:=(\S*))?(?!\S)")
