"""Hiding passwords and tokens in text from elsewhere: users' command lines, providers' errors, URLs."""

import re

from nodetender.text import printable

_HIDDEN = "***"
_NAME = r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|signature|(?:api|access|private)[-_]?key)"
# A quotation mark at its end, and the sentence's own punctuation, belong to the text around it.
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&]+?(?=["']?[)\]]?[.,]?(?:[\s&]|$)))"""

# Group 1 is kept, and the rest of the match is the secret.
_SECRETS = re.compile(
    "|".join(
        (
            r"(://[^\s/:@]*:)[^\s/]+(?=@)",
            rf"({_NAME}[\w-]{{0,20}}=|{_NAME}[\"']: ?){_VALUE}",
            rf"((?<![\w-])--?(?:[\w-]{{0,30}}[-_])?{_NAME} +)(?!-){_VALUE}",
            r"(\bauthorization: *(?:\w+ +)?|\bbearer +|[-_](?:token|key): *)[\w.~+/=*-]+",
        )
    ),
    re.IGNORECASE,
)
# The search above is slow, and a million events may pass through here.
_HINTS = ("://", "pass", "secret", "token", "credential", "signature", "key", "authorization", "bearer")


def redacted(text: str) -> str:
    """A secret is known by what stands before it, so one passed as a bare argument is not found."""
    lowered = text.lower()
    if not any(hint in lowered for hint in _HINTS):
        return text
    return _SECRETS.sub(lambda match: match[match.lastindex or 0] + _HIDDEN, text)


def harmless(text: str) -> str:
    """Fit to show anywhere: one printable line with no secret in it."""
    return printable(redacted(text))
