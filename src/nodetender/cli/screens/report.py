"""`report`"""

from nodetender.cli.screens.page import Page
from nodetender.text import local_time
from nodetender.views.report import Report, hours


def report_page(report: Report) -> Page:
    page = Page()
    page.line(f"From {local_time(report.since)} to {local_time(report.until)}", "bold")
    for sentence in report.summary:
        page.line(sentence, lead="  ")
    if report.interruptions:
        page.heading("Interruptions by pool and instance type")
        page.table(
            ("POOL", "TYPE", "INSTANCES", "HOURS", "PREEMPTED", "JOBS HIT", "HOURS LOST"),
            (
                (
                    row.pool or "(none)",
                    " ".join(filter(None, (row.instance_type, row.market))) or "-",
                    *(f"{row.instances:,}", hours(row.instance_hours), f"{row.preempted:,}"),
                    *(f"{row.jobs_interrupted:,}", hours(row.node_hours_lost)),
                )
                for row in report.interruptions
            ),
            words=2,
        )
    for title, ranks in report.drains.rankings.items():
        page.heading(f"Drains by {title}")
        for rank in ranks:
            lead = f"  {rank.drains:>{len(f'{report.drains.count:,}')},}  "
            page.line(rank.name, lead=lead, most=1)
    return page
