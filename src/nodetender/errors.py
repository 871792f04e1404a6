"""Failures that a person can act on. The command line prints them as one sentence, with no traceback."""


class NodetenderError(Exception):
    """Something failed; the message names the cause and, where there is one, the remedy."""

    exit_code = 1


class UsageError(NodetenderError):
    """The command line or the settings are wrong."""

    exit_code = 2


def to_install(extra: str) -> str:
    """By path, since the name means nothing to a package index."""
    return f"install the {extra} extra (pip install '.[{extra}]' in nodetender's source folder)"
