"""The records in Grid Engine's XML, of which one that is malformed costs only itself."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from nodetender.model.ports import SchedulerError
from nodetender.schedulers.gridengine.tools import parse_xml

MALFORMED = "malformed"  # an attribute of the element that stands in for such a record

_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_PLAIN = r"[\w.@:,-]+"


def parse_records(
    output: str, tool: str, root: str, record: str, kept: Sequence[str] = ()
) -> ElementTree.Element:
    """A malformed `record` gives way to one with only its name and its `kept` children, where plain."""

    def mended(found: re.Match[str]) -> str:
        try:
            parse_xml(found[0], tool, record)
        except SchedulerError:
            name = re.match(rf"<{record} name=(['\"]){_PLAIN}\1", found[0])
            children = (re.search(f"<{tag}>(?:({_PLAIN})</{tag}>)?", found[0]) for tag in kept)
            inner = "".join(
                f"<{tag}>{child[1] or '?'}</{tag}>"
                for tag, child in zip(kept, children, strict=True)
                if child
            )
            return f'{name[0] if name else f"<{record}"} {MALFORMED}="yes">{inner}</{record}>'
        return found[0]

    try:
        return parse_xml(output, tool, root)
    except SchedulerError:
        if not is_whole(output, root):
            raise
    return parse_xml(re.sub(f"<{record}[ >].*?</{record}>", mended, output, flags=re.DOTALL), tool, root)


def is_whole(output: str, root: str) -> bool:
    return output.rstrip().endswith(f"</{root}>")


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 11


def is_host(text: str) -> bool:
    return _HOST.fullmatch(text) is not None
