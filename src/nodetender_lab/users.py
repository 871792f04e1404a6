"""The accounts on every host of the lab."""

from dataclasses import dataclass


@dataclass(frozen=True)
class User:
    uid: int  # also that of its group
    home: str


USERS = {
    "root": User(0, "/home/root"),
    "slurm": User(64030, "/home/slurm"),
    "user1": User(61001, "/home/user1"),
    "user2": User(61002, "/home/user2"),
}
