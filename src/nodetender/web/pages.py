"""Each page: which views it shows, in which template."""

from collections.abc import Callable, Mapping
from typing import Any

import jinja2
from markupsafe import Markup

from nodetender.ledger.store import LedgerError
from nodetender.redaction import harmless
from nodetender.text import DAY, counted, duration, hours, local_time
from nodetender.views import conditions, incidents, listings, report
from nodetender.views.bill import bill
from nodetender.views.present import CurrentState, NodeState
from nodetender.views.sentences import full_stop
from nodetender.views.status import status
from nodetender.views.stories import NoStory, story
from nodetender.web.source import ControllerView

Query = Mapping[str, str]
Context = dict[str, Any]

_PERIODS = (1, 7, 30)  # days


def _as_text(value: object) -> object:
    """Every value in every template passes through here, and is then escaped as HTML."""
    return harmless(value) if isinstance(value, str) and not isinstance(value, Markup) else value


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
}
_TEMPLATES.globals |= {"State": NodeState, "RECOVERY_BOUNDS": report.RECOVERY_BOUNDS}


def render(source: ControllerView, name: str, query: Query) -> tuple[int, str]:
    """The HTTP status and the page."""
    # Links are relative, so that the dashboard also works under a proxy's prefix.
    frame: Context = {"page": name, "root": "../" * name.count("/"), "cluster": None, "warnings": ()}
    try:
        present = source.present()
        warnings = [full_stop(warning) for warning in conditions.warnings(present)]
        frame |= {"cluster": present.cluster, "now": present.now, "warnings": warnings}
        if name not in _PAGES:
            raise NoStory("there is no such page")
        template, context = f"{name or 'overview'}.html", _PAGES[name](source, present, query)
        return 200, _TEMPLATES.get_template(template).render(frame | context)
    except (NoStory, LedgerError) as error:
        page = _TEMPLATES.get_template("problem.html").render(frame, problem=str(error))
        return (404 if isinstance(error, NoStory) else 503), page


def _overview(source: ControllerView, present: CurrentState, query: Query) -> Context:
    return {
        "status": status(present, source.ledger),
        "map": listings.node_map(present),
        "incidents": incidents.recent_incidents(source.ledger, 5),
        "report": report.report(source.ledger, present.now - DAY, present.now),
    }


def _nodes(source: ControllerView, present: CurrentState, query: Query) -> Context:
    chosen = query.get("only") or None
    return {"listing": listings.node_listing(present, chosen, _number(query, "page")), "only": chosen}


def _jobs(source: ControllerView, present: CurrentState, query: Query) -> Context:
    chosen = query.get("only") or None
    return {"listing": listings.job_listing(present, chosen, _number(query, "page")), "only": chosen}


def _why(source: ControllerView, present: CurrentState, query: Query) -> Context:
    return {"story": story(present, source.ledger, query.get("name", "").strip()[:200], 200)}


def _incidents(source: ControllerView, present: CurrentState, query: Query) -> Context:
    return {"incidents": incidents.recent_incidents(source.ledger, 40)}


def _incident(source: ControllerView, present: CurrentState, query: Query) -> Context:
    found = incidents.incident(source.ledger, _number(query, "id"))
    if found is None:
        raise NoStory("there is no such incident in the ledger")
    return {"incident": found}


def _report(source: ControllerView, present: CurrentState, query: Query) -> Context:
    days = _number(query, "days") if _number(query, "days") in _PERIODS else 7
    found = report.report(source.ledger, present.now - days * DAY, present.now)
    return {
        "report": found,
        "bill": bill(source.ledger, found.since, found.until),
        "days": days,
        "periods": _PERIODS,
    }


def _number(query: Query, key: str) -> int:
    text = query.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 16 else 0


_PAGES: Mapping[str, Callable[[ControllerView, CurrentState, Query], Context]] = {
    "": _overview,
    "nodes": _nodes,
    "jobs": _jobs,
    "why": _why,
    "incidents": _incidents,
    "incident": _incident,
    "report": _report,
}
