"""[hosts] and [exports]"""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from nodetender.settings.mistakes import suggestion
from nodetender.settings.values import AbsolutePath, Table

# exportfs meets an option that it does not know by dropping exports, which cuts live mounts.
_SWITCHES = re.findall(
    r"\w+",
    """ro rw sync async secure insecure wdelay no_wdelay hide nohide crossmnt nocrossmnt
    root_squash no_root_squash all_squash no_all_squash subtree_check no_subtree_check
    secure_locks insecure_locks auth_nlm no_auth_nlm acl no_acl pnfs no_pnfs
    nordirplus security_label mountpoint mp""",
)
_PATH = (r"/[\w./-]*", "/data")
_LOCATIONS = (r"/[\w./@+:-]+", "/data@server")
_ID = (r"-?[0-9]+", "65534")
_VALUES = {  # a pattern and an example
    "anonuid": _ID,
    "anongid": _ID,
    "fsid": (r"root|[0-9]+|0x[0-9a-fA-F]+|(?:[0-9a-fA-F][:-]?){32}", "1"),
    "mountpoint": _PATH,
    "mp": _PATH,
    "refer": _LOCATIONS,
    "replicas": _LOCATIONS,
    "reexport": (r"auto-fsidnum|predefined-fsidnum", "auto-fsidnum"),
    "sec": (r"(sys|none|krb5[ip]?)(:(sys|none|krb5[ip]?))*", "krb5p:sys"),
    "xprtsec": (r"(none|m?tls)(:(none|m?tls))*", "tls"),
}


def _options(text: str) -> str:
    options = [option.strip() for option in text.split(",")]
    for option in options:
        name, equals, value = option.partition("=")
        if not option:
            raise ValueError('expected export options such as "rw,sync,no_subtree_check"')
        if name in _SWITCHES and not equals:
            continue
        if name not in _VALUES:
            raise ValueError(f"{option!r} is not an export option{suggestion(name, [*_SWITCHES, *_VALUES])}")
        pattern, example = _VALUES[name]
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"{option!r} needs a value as in {name}={example}")
    return ",".join(options)


class HostsSettings(Table):
    path: AbsolutePath = Path("/etc/hosts")


class ExportsSettings(Table):
    path: AbsolutePath = Path("/etc/exports.d/nodetender.exports")
    shares: dict[str, Annotated[str, AfterValidator(_options)]] = Field(default_factory=dict)

    @field_validator("path")
    @classmethod
    def _is_a_file_of_our_own(cls, path: Path) -> Path:
        if path.suffix != ".exports" or path.name.startswith("."):
            raise ValueError("must be a file for nodetender alone, named like /etc/exports.d/NAME.exports")
        return path

    @field_validator("shares")
    @classmethod
    def _are_distinct_folders(cls, shares: dict[str, str]) -> dict[str, str]:
        folders: dict[str, str] = {}
        for folder, options in shares.items():
            if not folder.startswith("/") or not folder.isprintable():
                raise ValueError(f"{folder!r} is not an absolute path")
            if "\\" in folder:
                raise ValueError(f"{folder!r} has a backslash, which exportfs can misread")
            if (plain := str(PurePosixPath(folder))) in folders:
                raise ValueError(f"{plain} is listed twice")
            folders[plain] = options
        return folders
