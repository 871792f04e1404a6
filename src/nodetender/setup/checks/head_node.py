"""What matters whatever the scheduler is: the controller, its files, and what it sees now."""

import os
from collections.abc import Iterator
from pathlib import Path

from nodetender.controller.deciding import UNREADABLE
from nodetender.controller.guard import RefusalReason
from nodetender.errors import NodetenderError, to_install
from nodetender.ledger.running import controller_trouble
from nodetender.model.calls import Publish
from nodetender.model.decisions import TargetKind
from nodetender.model.state import Topic
from nodetender.notify.endpoints import admin_endpoints, owner_endpoint
from nodetender.redaction import redacted
from nodetender.setup.site import DoctorFinding, Site, failed, hosts, warning
from nodetender.text import counted
from nodetender.web import missing_libraries
from nodetender.web.login import read_token

_MOST_LISTED = 10


def controller(site: Site) -> Iterator[DoctorFinding]:
    if trouble := controller_trouble(site.settings):
        yield failed(trouble, "the controller does nothing until this is mended; see its log")
    elif site.running is False and site.settings_path is None:
        yield warning("no controller is running, and there is no settings file", "nodetender init")
    elif site.running is False:
        yield failed("the controller is not running, so nothing is repaired", "systemctl start nodetender")
    elif site.running is None:
        yield warning(
            "cannot tell whether the controller is running", "run this as a user who can read the ledger"
        )
    elif site.decided and site.decided.snapshot.memo(Topic.PAUSED):
        yield warning("nodetender is paused", "nodetender unpause")


def file_permissions(site: Site) -> Iterator[DoctorFinding]:
    settings, account = site.settings, site.controller_account
    if site.settings_path is None:
        return  # the controller would only do a dry run
    state = settings.state_dir
    if account.obstacle(_nearest(state), os.W_OK | os.X_OK):
        mend = f"run the controller as the folder's owner, or: install -d -o {account.name} {state}"
        yield failed(f"{account.name} has no permission to write in {state}", mend)
    if settings.hosts and account.obstacle(_nearest(settings.hosts.path.parent), os.W_OK | os.X_OK):
        why = f"{account.name} has no permission to replace {settings.hosts.path}"
        yield failed(why, "run the controller as root")
    if settings.exports and account.uid != 0:
        yield failed(f"{account.name} has no permission to change NFS exports", "run the controller as root")


def settings_file(site: Site) -> Iterator[DoctorFinding]:
    path, settings = site.settings_path, site.settings
    mode = path.stat().st_mode if path and path.is_file() else 0
    if mode & 0o002:
        yield failed(
            f"anybody can write {path}, which names programs that nodetender runs", f"chmod o-w {path}"
        )
    urls = [
        url.get_secret_value()
        for url in (settings.database, *settings.notify.urls, settings.notify.owner_url)
        if url
    ]
    if mode & 0o004 and any(redacted(url) != url for url in urls):
        mend = "keep [notify] URLs in a file of their own, and the database's password in ~/.pgpass"
        yield warning(f"anybody can read {path}, which holds a password", mend)


def node_names(site: Site) -> Iterator[DoctorFinding]:
    settings = site.settings
    for name, pool in settings.pools.items() if site.sees_scheduler else ():
        if unknown := [node for node in pool.nodes if node not in site.nodes]:
            what = "no node that the scheduler shows" if len(unknown) == len(pool.nodes) else "unknown nodes"
            mend = f"correct [pools.{name}] nodes, or define them (in slurm.conf, with State=CLOUD)"
            yield failed(f"pool {name} names {what}: {hosts(unknown)}", mend)
    named = {"[scope] nodes": settings.scope.nodes, "[drains] reboot_nodes": settings.drains.reboot_nodes}
    named |= {f"[power.{name}] nodes": table.nodes for name, table in settings.power.items()}
    for place, nodes in named.items() if site.sees_scheduler else ():
        if unknown := [node for node in nodes or () if node not in site.nodes]:
            yield warning(f"{place} names unknown nodes: {hosts(unknown)}", "correct the host list")


def pool_repairs(site: Site) -> Iterator[DoctorFinding]:
    for repair, harm in (("launches", "get no instances"), ("power_downs", "never give an instance back")):
        if site.settings.pools and (mode := site.settings.repairs.mode(repair)) != "act":
            yield warning(f'[repairs] {repair} is "{mode}", so pools {harm}', f'{repair} = "act"')


def providers(site: Site) -> Iterator[DoctorFinding]:
    for report in site.decided.verdict.reports if site.decided else ():
        if report.name == UNREADABLE and report.target.kind is TargetKind.PROVIDER:
            mend = f"check [providers.{report.target.name}], and this user's credentials and permissions"
            yield failed(f"{report.target}: {report.why}", mend)


def hosts_and_exports(site: Site) -> Iterator[DoctorFinding]:
    if site.decided is None:
        return
    verdict = site.decided.verdict
    reports = [report for report in verdict.reports if report.target.kind is TargetKind.FILE]
    for report in reports[:_MOST_LISTED]:
        if report.name == "stale-entry":
            yield failed(f"stale entry in {report.target.name}: {report.why}", "nodetender tidy")
        else:
            yield failed(report.why, "mend the file by hand")
    if len(reports) > _MOST_LISTED:
        yield warning(f"and {len(reports) - _MOST_LISTED:,} more like these", "nodetender plan")
    for action in (*verdict.allowed, *(refused.action for refused in verdict.refused)):
        if isinstance(action.call, Publish):
            mend = 'a running controller mends this if [repairs] membership = "act"'
            yield warning(f"the hosts or exports are stale: {action.why}", mend)


def notifications(site: Site) -> Iterator[DoctorFinding]:
    try:
        admin_endpoints(site.settings.notify)
        owner_endpoint(site.settings.notify)
    except NodetenderError as error:
        if os.geteuid() in (0, site.controller_account.uid):
            yield failed(str(error), "the controller does not start until [notify] is usable")
        else:
            yield warning(str(error), "run this as the controller's user")


def dashboard(site: Site) -> Iterator[DoctorFinding]:
    if site.settings.web and (missing := missing_libraries()):
        yield failed(f"[web] needs {missing}", to_install("web"))
    if path := site.settings.web and site.settings.web.token_file:
        try:
            if path.exists() and path.stat().st_mode & 0o004:
                yield warning(f"anybody can read {path}, the dashboard's token", f"chmod o= {path}")
            read_token(path)
        except (NodetenderError, OSError) as error:
            if os.geteuid() in (0, site.controller_account.uid):
                yield failed(str(error), "the controller does not start until this is mended")


def cluster(site: Site) -> Iterator[DoctorFinding]:
    """What is wrong now. The set-up is not at fault, so none of it fails the check."""
    if site.decided is None:
        return
    verdict = site.decided.verdict
    held = [
        each.action
        for each in verdict.refused
        if each.ground not in (RefusalReason.SCOPE, RefusalReason.IGNORED)
    ]
    wrong = [
        f"{a.target}: {a.why}, so a controller would {a.type.to_do.format('it')}"
        for a in (*verdict.allowed, *held)
        if a.call
    ]
    elsewhere = (TargetKind.FILE, TargetKind.PROVIDER)
    wrong += [f"{r.target}: {r.why}" for r in verdict.reports if r.target.kind not in elsewhere]
    if wrong:
        more = f"; and {counted(len(wrong) - 3, 'other')}" if len(wrong) > 3 else ""
        yield warning("; ".join(wrong[:3]) + more, "`nodetender plan` shows all that would be done")


def _nearest(path: Path) -> Path:
    """The path, or the folder in which it would have to be made."""
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))


CHECKS = (
    controller,
    file_permissions,
    settings_file,
    node_names,
    pool_repairs,
    providers,
    hosts_and_exports,
    notifications,
    dashboard,
    cluster,
)
