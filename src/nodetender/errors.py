"""Failures that a person can act on. The command line prints them as one sentence, with no traceback."""


class NodetenderError(Exception):
    """Something failed; the message names the cause and, where there is one, the remedy."""

    exit_code = 1


class UsageError(NodetenderError):
    """The command line or the settings are wrong."""

    exit_code = 2
