"""Each page: which views it shows, in which template."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from nodetender.errors import NodetenderError
from nodetender.hostlists import expand
from nodetender.ledger import incident_queries, queries
from nodetender.ledger.queries import Selection
from nodetender.ledger.store import Ledger, LedgerError
from nodetender.redaction import harmless
from nodetender.text import DAY, counted, duration, hours, local_time, parse_month, printable
from nodetender.views import conditions, incidents, listings, report
from nodetender.views.bill import bill
from nodetender.views.incidents import NoIncident
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.privacy import seen_by
from nodetender.views.sentences import full_stop
from nodetender.views.status import status
from nodetender.views.stories import NoStory, story
from nodetender.web.login import Visitor
from nodetender.web.source import ControllerView

Query = Mapping[str, str]
Context = dict[str, Any]

_PERIODS = (1, 7, 30)  # days
_ON_OVERVIEW = 6  # incidents
_MOST_MATCHES = 50


def _as_text(value: object) -> object:
    """Every value in every template passes through here, and is then escaped as HTML."""
    return harmless(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _address(page: str, chosen: Mapping[str, object] | None = None, /, **changes: object) -> str:
    given = {key: value for key, value in {**(chosen or {}), **changes}.items() if value}
    return (
        f"{page}?{urlencode({key: harmless(str(value)) for key, value in given.items()})}" if given else page
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nodetender.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "counted": counted,
    "duration": duration,
    "figure": "{:,}".format,
    "hours": hours,
    "local_time": local_time,
    "harmless": harmless,
}
_TEMPLATES.globals |= {"address": _address, "State": NodeState, "RECOVERY_BOUNDS": report.RECOVERY_BOUNDS}


class _Refused(NodetenderError):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class _Asked:
    present: CurrentState
    ledger: Ledger
    query: Query
    restricted: bool  # to the visitor's own jobs

    def text(self, key: str) -> str:
        return self.query.get(key, "").strip()[:200]

    def number(self, key: str) -> int:
        text = self.text(key)
        return int(text) if text.isdecimal() and len(text) < 16 else 0

    def chosen(self, *keys: str) -> dict[str, str]:
        return {key: self.text(key) for key in keys}


def render(source: ControllerView, visitor: Visitor, name: str, query: Query) -> tuple[int, str]:
    """The HTTP status, and the page or the address to go on to."""
    # Links are relative, so that the dashboard also works under a proxy's prefix.
    frame: Context = {"page": name, "root": "../" * name.count("/"), "cluster": None, "warnings": ()}
    frame |= {"restricted": False, "visitor": visitor.user, "matches": {}}
    try:
        with ExitStack() as stack:
            present, ledger = source.present(), source.ledger
            if restricted := present.jobs_are_private and not visitor.is_admin:
                present, ledger = stack.enter_context(seen_by(visitor.user, present, ledger))
            warnings = [full_stop(warning) for warning in conditions.warnings(present)]
            frame |= {"cluster": present.cluster, "now": present.now, "warnings": warnings}
            frame |= {"restricted": restricted, "known": present.scheduler is not None}
            return _page(frame, name, _Asked(present, ledger, query, restricted))
    except (_Refused, LedgerError) as error:
        status = error.status if isinstance(error, _Refused) else HTTPStatus.SERVICE_UNAVAILABLE
        return status, _TEMPLATES.get_template("problem.html").render(frame, problem=str(error))


def _page(frame: Context, name: str, asked: _Asked) -> tuple[int, str]:
    if name not in _PAGES:
        raise _Refused(HTTPStatus.NOT_FOUND, "there is no such page")
    if asked.restricted and name in _FOR_ADMINS:
        raise _Refused(HTTPStatus.FORBIDDEN, asked.present.unseen)
    try:
        context = _PAGES[name](asked)
    except NoIncident:
        raise _Refused(HTTPStatus.NOT_FOUND, "there is no such incident in the ledger") from None
    except NoStory as error:
        text = asked.text("name")
        frame["matches"] = found = listings.matches(asked.present, text, _MOST_MATCHES)
        for kind in ("user", "partition"):
            if text in found.get(kind, ()):
                return HTTPStatus.SEE_OTHER, _address("jobs", {kind: text})
        raise _Refused(HTTPStatus.NOT_FOUND, str(error)) from None
    return HTTPStatus.OK, _TEMPLATES.get_template(f"{name or 'overview'}.html").render(frame | context)


def _overview(asked: _Asked) -> Context:
    present, ledger = asked.present, asked.ledger
    still_open = sum(incident_queries.count_by_cause(ledger, Selection(under_way=True)).values())
    return {
        "status": status(present, ledger),
        "map": listings.node_map(present),
        "incidents": incidents.accounts(ledger, most=_ON_OVERVIEW),
        "more_open": max(still_open - _ON_OVERVIEW, 0),
        "report": report.report(ledger, present.now - DAY, present.now),
    }


def _nodes(asked: _Asked) -> Context:
    chosen = asked.chosen("only", "group")
    listing = listings.node_listing(
        asked.present, chosen["only"] or None, asked.number("page"), chosen["group"]
    )
    return {"listing": listing, "chosen": chosen, "pools": asked.present.settings.pools}


def _jobs(asked: _Asked) -> Context:
    chosen, jobs = asked.chosen("only", "state", "user", "partition", "sort"), asked.present.jobs.values()
    which = listings.JobFilter(chosen["only"], chosen["state"], chosen["user"], chosen["partition"])
    choices = {
        "user": {job.user for job in jobs},
        "partition": {each for job in jobs for each in job.partitions},
        "state": {job.state for job in jobs},
    }
    return {
        "listing": listings.job_listing(asked.present, which, chosen["sort"], asked.number("page")),
        "chosen": chosen,
        "choices": {key: sorted((values | {chosen[key]}) - {""}) for key, values in choices.items()},
    }


def _why(asked: _Asked) -> Context:
    return {"story": story(asked.present, asked.ledger, asked.text("name"), 200)}


def _incidents(asked: _Asked) -> Context:
    chosen = asked.chosen("only", "cause", "node", "pool", "job", "instance")
    try:
        nodes = expand(chosen["node"]) if chosen["node"] else ()
    except ValueError as error:
        raise _Refused(HTTPStatus.BAD_REQUEST, str(error)) from None
    job = printable(chosen["job"])
    which = Selection(
        nodes=nodes,
        jobs=[job, *queries.jobs_named(asked.ledger, job)] if job else (),
        instance=printable(chosen["instance"]) or None,
        pool=printable(chosen["pool"]) or None,
        causes=[printable(chosen["cause"])] if chosen["cause"] else (),
        under_way=chosen["only"] == "open",
    )
    listing = listings.incident_listing(asked.ledger, which, asked.number("page"))
    pools = sorted({*asked.present.settings.pools, chosen["pool"]} - {""})
    return {"listing": listing, "chosen": chosen, "pools": pools}


def _incident(asked: _Asked) -> Context:
    told = incidents.account(asked.ledger, asked.number("id"))
    return {"told": told, "moments": incidents.timeline(asked.ledger, told)}


def _report(asked: _Asked) -> Context:
    now, chosen = asked.present.now, asked.chosen("month", "since", "until")
    days = 0 if any(chosen.values()) else asked.number("days") if asked.number("days") in _PERIODS else 7
    try:
        if chosen["month"]:
            since, until = parse_month(chosen["month"])
        else:
            until = _midnight(chosen["until"], 1) if chosen["until"] else now
            since = _midnight(chosen["since"]) if chosen["since"] else until - (days or 7) * DAY
    except (ValueError, OverflowError) as error:
        raise _Refused(HTTPStatus.BAD_REQUEST, f"that is no period: {error}") from None
    if since > until:
        raise _Refused(HTTPStatus.BAD_REQUEST, "that period ends before it begins")
    this_month = local_time(now)[:7]
    return {
        "report": report.report(asked.ledger, since, until, now=now),
        "bill": bill(asked.ledger, since, min(until, now)),
        "days": days,
        "periods": _PERIODS,
        "months": (this_month, local_time(parse_month(this_month)[0] - 1)[:7]),
        "chosen": chosen,
    }


def _midnight(day: str, days_later: int = 0) -> float:
    return (datetime.fromisoformat(day) + timedelta(days_later)).timestamp()


_FOR_ADMINS = ("incidents", "incident", "report")
_PAGES: Mapping[str, Callable[[_Asked], Context]] = {
    "": _overview,
    "nodes": _nodes,
    "jobs": _jobs,
    "why": _why,
    "incidents": _incidents,
    "incident": _incident,
    "report": _report,
}
