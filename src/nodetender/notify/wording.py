"""Words for a message. Some of them are a user's own, and the reader may be a chat program."""

import re
from collections.abc import Sequence

from nodetender.hostlists import fold
from nodetender.model.decisions import Kind
from nodetender.redaction import redacted
from nodetender.text import counted, first_few, printable

_MOST_NAMED = 10
_LONGEST_LINE = 600
_LONGEST_HOST_LIST = 200

# Apprise escapes for the format that it knows an endpoint to use. But a webhook can lead anywhere, and chat
# programs act on these even in plain text: @channel, <!here>, <@U1>, <https://a|b>, [a](b).
_LIVE_MARKUP = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|<(?=[!@#]|\w+:)|\](?=\()")


def tamed(line: str) -> str:
    return _LIVE_MARKUP.sub(r"\g<0> ", printable(redacted(line), _LONGEST_LINE))


def named(kind: str, targets: Sequence[str]) -> str:
    if kind == Kind.NODE:
        hosts = fold(targets, _LONGEST_HOST_LIST)
        return hosts if len(targets) == 1 else f"{hosts} ({counted(len(targets), 'node')})"
    names = first_few(targets, _MOST_NAMED)
    return names if kind in (Kind.CLUSTER, Kind.FILE) else f"{kind} {names}"
