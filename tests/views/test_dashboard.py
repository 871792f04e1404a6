"""The dashboard as it is used, in real Chromium: 5,000 nodes, a week of incidents, and a phone."""

import os
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from nodetender.model.jobs import Phase
from nodetender.model.nodes import MaintenanceWindow
from nodetender.model.records import Alert, Memo, Price
from nodetender.model.state import Topic
from tests.rules.builders import job, node, record, theirs
from tests.views.site import snapshot
from tests.views.week import DAY, week

pytestmark = pytest.mark.xdist_group("dashboard")

PAGES = ("", "nodes", "jobs", "incidents", "incident?id=300", "report", "why?name=gpu2", "why?name=50")
SLOW = 30_000  # milliseconds, for whatever waits on a refresh

# The words that a browser has broken across two lines, other than at a hyphen or a slash.
BROKEN_WORDS = r"""() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
  while (texts.nextNode())
    for (const word of texts.currentNode.data.matchAll(/\w{2,}/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  return broken;
}"""


@pytest.fixture
def web(serve):
    now = time.time()
    nodes = [node(f"sp-{n}") for n in range(1, 41)]
    nodes += [node(f"n{n}", partitions=("batch",), address=None, busy=n % 9 > 0) for n in range(4958)]
    nodes += [
        node(f"gpu{n}", partitions=("gpu",), address=None, drain=theirs("bad DIMM") if n == 1 else None)
        for n in (1, 2)
    ]
    jobs = [
        job(str(1000 + n), f"n{n}", user=f"user{n % 7}", partitions=("batch",), started_at=now - n)
        for n in range(4000)
    ]
    jobs += [
        job(f"9_{n}", phase=Phase.PENDING, array="9", partitions=("gpu",), reason="Resources")
        for n in range(300)
    ]
    jobs.append(
        job(
            "9_[300-999]",
            phase=Phase.PENDING,
            array="9",
            partitions=("gpu",),
            tasks=range(300, 1000),
            reason="Resources",
        )
    )
    coming = MaintenanceWindow("firmware", now + DAY, now + 2 * DAY, frozenset({"gpu1", "gpu2"}))
    rows = [
        *week(now - 7.5 * DAY),
        Alert("faulty", "node", "gpu2", "GPU 3 has fallen off the bus", now - 600, True),
    ]
    rows.append(record("sp-1", launched_at=now - DAY, prices=(Price(now - DAY, 0.3, 0.7),)))
    web = serve(snapshot(nodes, jobs, maintenance=[coming]), rows)
    web.status.settings = web.site.settings.model_copy(update={"interval": 600})  # so that it is never stale
    return web


def column(page, number):
    return page.locator(f"tbody tr > :nth-child({number})").all_inner_texts()


def test_jobs_are_filtered_and_sorted_and_a_pending_array_takes_one_row(web, page):
    page.goto(web.url + "jobs")
    page.select_option("select[name=partition]", "gpu")
    page.click("button")
    expect(page.locator("tbody th")).to_have_text(["9 1,000 tasks"])

    page.select_option("select[name=partition]", "")
    page.select_option("select[name=user]", "user3")
    page.select_option("select[name=state]", "RUNNING")
    page.click("button")
    for first in ("1003", "4993"):
        page.click("thead >> text=Job")
        expect(page.locator("tbody th").first).to_have_text(first)
    page.click("text=Next")
    expect(page.locator("tbody th").first).to_have_text("4293")
    assert set(column(page, 2)) == {"user3"}


def test_the_search_finds_users_pools_and_parts_of_names(web, page):
    page.goto(web.url + "nodes")
    for text, place, found in (
        ("user5", "tbody tr >> nth=0", "user5"),
        ("sp", "h1", "Pool sp"),
        ("GPU", "main", "gpu2"),
    ):
        page.fill("header input", text)
        page.press("header input", "Enter")
        expect(page.locator(place)).to_contain_text(found)


def test_everything_links_to_what_it_has_to_do_with(web, page):
    page.goto(web.url)
    expect(page.locator("#urgent code").last).to_have_text("nodetender return gpu2")
    expect(page.locator("#present")).to_contain_text("Maintenance reservation firmware on gpu[1-2] begins")
    for link, heading in (
        ("#urgent >> text='gpu2'", "Node gpu2"),
        ("text=incident 303", "Incident 303 on gpu2"),
        ("nav >> text=Incidents", "Incidents"),
        ("b >> text='sp-40'", "on sp-40"),
        ("tbody th a", "Job 339"),
        ("text='i-239'", "Instance i-239"),
        ("main a >> text='sp'", "Pool sp"),
        ("text=its nodes", "Nodes of sp"),
    ):
        page.locator(link).first.click()
        expect(page.locator("h1")).to_contain_text(heading)


def test_incidents_are_paged_and_filtered_and_the_oldest_leads_while_it_is_open(web, page):
    for path in ("", "incidents"):
        page.goto(web.url + path)
        expect(page.locator(".incidents li").first).to_contain_text("gpu1 was drained by a person")
    expect(page.locator(".incidents li")).to_have_count(100)
    page.click(".choices >> text=reclaimed")
    for _ in range(2):
        page.click("text=Next")
    expect(page.locator(".incidents li")).to_have_count(40)
    page.fill("input[name=node]", "sp-[1-2]")
    page.click("button")
    expect(page.locator(".incidents li")).to_have_count(12)


def test_selected_text_holds_its_panel_says_so_and_lets_go_in_the_end(web, page):
    page.clock.install()
    page.goto(web.url)
    page.locator("#urgent td").first.select_text()
    web.ledger.write([Alert("pool-stopped", "pool", "sp", "its quota is used up", time.time(), True)])
    expect(page.locator("#held")).to_be_visible(timeout=SLOW)
    expect(page.locator("#urgent")).not_to_contain_text("quota")
    page.clock.set_system_time(time.time() + 60)
    expect(page.locator("#urgent")).to_contain_text("quota", timeout=SLOW)
    expect(page.locator("#held")).to_be_hidden()


def test_a_refresh_keeps_a_table_where_it_was_scrolled_to(web, page):
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(web.url + "report?days=30")
    table = page.locator("section:has-text('by pool and instance type') .scroll")
    table.evaluate("each => each.scrollLeft = 90")
    web.ledger.write([record("sp-2", pool="newcomer", launched_at=time.time() - 60)])
    expect(table).to_contain_text("newcomer", timeout=SLOW)
    assert table.evaluate("each => each.scrollLeft") == 90


@pytest.mark.parametrize("width", [1280, 390, 320])
def test_no_page_overflows_or_breaks_a_word(web, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    for number, path in enumerate(PAGES):
        page.goto(web.url + path)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{width}-{number}.png"), full_page=path in ("", "report"))
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert page.evaluate(BROKEN_WORDS) == [], path
        if path != "report":
            assert not page.evaluate(
                "[...document.querySelectorAll('.scroll')].some(e => e.scrollWidth > e.clientWidth)"
            )


def test_nothing_says_that_all_is_well_or_counts_nought_while_something_is_away(serve, page):
    web = serve(snapshot([node()]), [Memo(Topic.PUBLIC_JOBS, "", 0)])
    page.goto(web.url)
    expect(page.locator(".calm")).to_be_visible()

    web.status.snapshot = None
    for path, words in (("nodes", "nodes are unknown"), ("jobs", "jobs are unknown"), ("", "are unknown")):
        page.goto(web.url + path)
        text = page.inner_text("main")
        assert words in text
        assert not any(wrong in text for wrong in ("Nothing needs", "all 0", "None."))

    web.status.snapshot, web.status.stepped_at = snapshot([node()]), time.time()
    expect(page.locator(".calm")).to_be_visible(timeout=SLOW)
    web.stop()
    expect(page.locator("#offline")).to_be_visible(timeout=SLOW)
    expect(page.locator(".calm")).to_be_hidden()
