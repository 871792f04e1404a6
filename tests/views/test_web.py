"""The real server, on loopback, with real Chromium and the real promtool."""

import asyncio
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from nodetender.controller.status import ControllerStatus
from nodetender.errors import NodetenderError, UsageError
from nodetender.model.records import Alert, Price
from nodetender.settings.loading import parse_settings
from nodetender.web import serving
from nodetender.web.app import Pacer
from tests.rules.builders import POOL, job, node, record, theirs
from tests.views.site import HOSTILE, SECRET, hostile_rows, program, reclaim, snapshot

ALERTS = Path(__file__).parents[2] / "examples/prometheus-alerts.yml"
PAGES = ("", "nodes", "jobs", "why?name=sp-1", "why?name=7", "incidents", "incident?id=1", "report")


@pytest.fixture
def web(serve):
    nodes = [node("sp-1", busy=True), node("sp-2", drain=theirs(HOSTILE))]
    return serve(snapshot(nodes, [job("7", "sp-1", user=HOSTILE)]), hostile_rows())


def test_every_page_shows_hostile_text_as_text_and_loads_nothing_from_outside(web, page):
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    for path in PAGES:
        response = page.goto(web.url + path)
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
        assert "<script>window.ran=1</script>" in page.inner_text("main"), path
        assert page.locator("main script, main img").count() == 0
        assert not any(mark in response.text() for mark in (SECRET, "\x1b", "\u202e"))
    assert all(url.startswith(web.url) for url in asked)
    assert complaints == []


def test_the_page_updates_itself_and_says_when_the_controller_has_gone(web, page):
    page.goto(web.url)
    web.ledger.write([Alert("pool-stopped", "pool", "sp", "its quota is used up", time.time(), True)])
    expect(page.locator("#urgent")).to_contain_text("its quota is used up", timeout=30_000)
    web.stop()
    expect(page.locator("#offline")).to_be_visible(timeout=30_000)


def test_a_node_among_ten_thousand_is_one_click_from_the_map(web, page):
    nodes = [node(f"n-{n}", drain=theirs("bad DIMM") if n == 7777 else None) for n in range(10_000)]
    web.status.snapshot = snapshot(nodes)
    page.goto(web.url)
    assert page.locator("#map div a").count() == 10_000
    assert page.locator("#map").bounding_box()["height"] < 720
    page.click("#map a.drained")
    expect(page.locator("h1")).to_have_text("Node n-7777")


def test_what_does_not_exist_is_not_found_and_nothing_can_be_changed(web):
    for path in ("nothing/here", "why?name=%3Cb%3E", "why?name=%00", "why", "incident?id=" + "9" * 30):
        response = web.get(path)
        assert response.status == 404
        assert "<b>" not in response.text
    assert web.get("nodes?page=-4&only=%22%3E").status == 200
    assert web.get("", "POST").status == 405


def test_health_fails_when_the_loop_stalls_or_the_ledger_does_not_work(web):
    assert web.get("healthz").status == 200
    web.status.stepped_at -= 60
    stalled = web.get("healthz")
    assert (stalled.status, "has not turned for" in stalled.text) == (503, True)
    web.status.stepped_at, web.status.ledger_trouble = time.time(), "the disk is full"
    assert web.get("healthz").text == "the disk is full\n"
    assert "\nnodetender_healthy 0.0" in web.get("metrics").text


def test_metrics_follow_the_events_name_no_node_and_satisfy_promtool(web):
    web.ledger.write(reclaim(time.time(), seconds=7))
    metrics = web.get("metrics").text

    assert 'nodetender_job_interruptions_total{pool="sp"} 1.0' in metrics
    assert 'nodetender_recovery_seconds_bucket{le="5.0"} 0.0' in metrics
    assert 'nodetender_recovery_seconds_bucket{le="10.0"} 1.0' in metrics
    assert 'nodetender_nodes{pool="sp",state="needs_person"} 1.0' in metrics
    assert 'nodetender_incidents_total{cause="reclaimed"} 1.0' in metrics
    assert 'nodetender_open_incidents{cause="stuck processes"} 1.0' in metrics
    assert "sp-1" not in metrics
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    for name in re.findall(r"nodetender_\w+", ALERTS.read_text()):
        assert f"\n{name}" in metrics


def test_the_spend_is_in_the_report_and_in_the_metrics(web):
    now = time.time()
    web.status.settings = parse_settings(POOL + "max_spend_per_day = 10")
    row = record("sp-9", launched_at=now - 2, up_at=now - 1, prices=(Price(now - 2, 3600, 9000),))
    web.ledger.write([row])
    web.status.snapshot = replace(web.status.snapshot, now=now, ledger=web.ledger.view())

    metrics = web.get("metrics").text
    assert 'nodetender_spend_today{pool="sp",use="boots"} 1.0' in metrics
    assert 'nodetender_spend_this_month{pool="sp"} 2.0' in metrics
    assert 'nodetender_spend_cap_used_ratio{period="day",pool="sp"} 0.2' in metrics
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    assert "a saving of" in web.get("report").text


def test_with_the_scheduler_away_the_last_reading_is_shown_with_its_age(web):
    web.status.snapshot = replace(web.status.snapshot, now=time.time() - 600)
    web.ledger.write([Alert("unreadable", "cluster", "cluster", "cannot read the scheduler", 1, False)])

    assert "as they were 10 min ago" in web.get("nodes").text
    assert "\nnodetender_scheduler_up 0.0" in web.get("metrics").text
    assert web.get("healthz").status == 200


def test_a_standby_is_healthy_and_counts_nothing(web):
    web.status.standby = True
    assert web.get("healthz").status == 200
    assert "nodetender_nodes" not in web.get("metrics").text


def test_a_crowd_that_asks_for_one_page_has_it_made_once():
    made = []

    def make():
        made.append(sum(range(2_000_000)))
        return len(made)

    async def crowd():
        pacer = Pacer()
        return await asyncio.gather(*(pacer.get("page", make) for _ in range(5)))

    # In a thread, since Playwright may be running a loop in this one.
    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, crowd()).result() == [1] * 5


def test_the_alert_rules_fire_when_they_should_and_not_before():
    subprocess.run([program("promtool"), "check", "rules", ALERTS], check=True)
    subprocess.run([program("promtool"), "test", "rules", Path(__file__).with_name("alerts.yml")], check=True)


def test_idle_connections_cannot_use_up_the_controllers_file_descriptors(web):
    with ExitStack() as held:
        for _ in range(201):
            last = held.enter_context(socket.create_connection(("127.0.0.1", web.port), timeout=30))
        assert last.recv(1) == b""


def test_a_taken_port_is_one_sentence(web):
    settings = parse_settings(f'[web]\nlisten = "127.0.0.1:{web.port}"')
    taken = pytest.raises(NodetenderError, match=r"Address already in use; change \[web\] listen")
    with taken, serving(settings, web.status):
        pass


def test_a_missing_extra_is_one_sentence_and_matters_only_with_the_table(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with serving(parse_settings(""), ControllerStatus(0)):
        pass
    with pytest.raises(NodetenderError, match="needs uvicorn; install the web extra"):
        serving(parse_settings("[web]"), ControllerStatus(0))


@pytest.mark.parametrize("listen", ["9723", "localhost", "127.0.0.1:99999", "::1:9723"])
def test_a_bad_address_is_refused_with_an_example(listen):
    with pytest.raises(UsageError, match=r"127\.0\.0\.1:9723"):
        parse_settings(f'[web]\nlisten = "{listen}"')
