"""Running Grid Engine's commands so that their output is the same for everybody."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from nodetender.batches import batches
from nodetender.model.ports import SchedulerError
from nodetender.programs import Finished, ProgramError, run_program

_DEBIAN_ROOT = "/var/lib/gridengine"

# A job's environment is printed as it was submitted, and XML cannot hold these.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

MALFORMED = "malformed"  # an attribute of the element that stands in for such a record

_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_PLAIN = r"[\w.@:,-]+"


class GridTools:
    def __init__(
        self, root: Path | None, cell: str | None, bin_dir: Path | None = None, timeout: float = 30
    ) -> None:
        root = root or Path(os.environ.get("SGE_ROOT") or _DEBIAN_ROOT)
        cell = cell or os.environ.get("SGE_CELL") or "default"
        self.common = root / cell / "common"
        usual = [os.environ.get("PATH") or os.defpath, *map(str, sorted(root.glob("bin/lx*")))]
        self._path = str(bin_dir or os.pathsep.join(usual))
        self._timeout = timeout
        place = {"SGE_ROOT": str(root), "SGE_CELL": cell}
        self._env = {**os.environ, **place, "SGE_SINGLE_LINE": "1", "LC_ALL": "C", "TZ": "UTC"}

    def attempt(self, tool: str, *arguments: str) -> Finished:
        """Raises SchedulerError only if the tool is missing or does not end in time."""
        program = shutil.which(tool, path=self._path)
        if program is None:
            raise SchedulerError(
                f"cannot find {tool}; put Grid Engine's commands on PATH or set [scheduler] root or bin_dir"
            )
        try:
            return run_program([program, *arguments], timeout=self._timeout, env=self._env)
        except ProgramError as error:
            raise SchedulerError(str(error)) from None

    def run(self, tool: str, *arguments: str, harmless: str | None = None) -> str:
        """It may fail with complaints that match `harmless`: to qconf, an empty list is an error too."""
        finished = self.attempt(tool, *arguments)
        complaints = [line for line in finished.stderr.splitlines() if line.strip()]
        excused = harmless and complaints and all(re.search(harmless, line) for line in complaints)
        if finished.status != 0 and not excused:
            raise SchedulerError(f"{tool} failed: {finished.complaint}")
        return finished.stdout

    def names(self, option: str) -> list[str]:
        """One of qconf's lists, such as -sh."""
        return self.run("qconf", option, harmless=r"^no .* defined").split()

    def objects(self, option: str, names: Iterable[str]) -> Iterator[dict[str, str]]:
        """What qconf shows of those that exist. `option` takes a list, as -su and -sq do."""
        for batch in batches(names):
            shown = self.run("qconf", option, ",".join(batch), harmless="does not exist|^No cluster queue")
            yield from parse_objects(shown)


def parse_objects(output: str) -> Iterator[dict[str, str]]:
    """Each line is a key and its value. A key that comes again begins the next object."""
    fields: dict[str, str] = {}
    for key, value in re.findall(r"^(\w+) +(.*?) *$", output.replace("\\\n", ""), re.MULTILINE):
        if key in fields:
            yield fields
            fields = {}
        fields[key] = value
    if fields:
        yield fields


def parse_xml(output: str, tool: str, root: str) -> ElementTree.Element:
    try:
        document = ElementTree.fromstring(_NOT_XML.sub("?", output))
    except ElementTree.ParseError as error:
        raise SchedulerError(f"{tool} was cut short, or printed no XML ({error})") from None
    if document.tag != root:
        raise SchedulerError(f"{tool} failed: {' '.join(''.join(document.itertext()).split())[:300]}")
    return document


# The records in Grid Engine's XML, of which one that is malformed costs only itself.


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
