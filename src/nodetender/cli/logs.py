"""The daemons' log, on standard error."""

import json
import logging
from enum import StrEnum
from typing import Annotated

import typer

from nodetender.text import rfc3339


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


LogFormatOption = Annotated[LogFormat, typer.Option("--log-format", help="json gives one object a line.")]


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": rfc3339(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))


def start_logging(form: str) -> logging.Logger:
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if form == LogFormat.JSON else plain)
    log = logging.getLogger("nodetender")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    return log
