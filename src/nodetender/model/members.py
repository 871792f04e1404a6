"""The head node's hosts block and exports file."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, order=True)
class Member:
    node: str
    address: str


@dataclass(frozen=True, slots=True)
class ForeignEntry:
    """Something outside our block and file that names a pool node."""

    path: str
    line: int
    node: str
    address: str | None  # None where an export names a node that does not resolve


@dataclass(frozen=True, slots=True, order=True)
class FileProblem:
    path: str
    text: str


@dataclass(frozen=True, slots=True)
class MembershipView:
    members: frozenset[Member]  # listed in any of our files
    published: frozenset[Member]  # in force in all of them
    consistent: bool  # publishing `members` would change nothing
    foreign: tuple[ForeignEntry, ...] = ()
    problems: tuple[FileProblem, ...] = ()  # what a person must mend, such as a damaged block
