"""Who gets into the dashboard, and what each sees where jobs are private."""

import base64
import time

import pytest

from nodetender.errors import UsageError
from nodetender.model.records import Alert, Run
from nodetender.settings.loading import parse_settings
from nodetender.web.login import read_token
from tests.rules.builders import job, node, record
from tests.views.site import drain, incident, lost_run, snapshot

TOKEN = "0123456789abcdef0123"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PAGES = (
    "",
    "nodes",
    "jobs",
    "jobs?user=user1",
    "why?name=sp-1",
    "why?name=sp",
    "why?name=i-sp-1",
    "why?name=user",
)
PAGES += ("why?name=8", "incidents", "incident?id=1", "report", "metrics")


@pytest.fixture
def private(serve, tmp_path):
    """user1's job 770077 and user2's job 8 shared a node, which the first has left stuck."""
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    now, secret = time.time() - 60, "pid 9 of user1 outlived job 770077: solver"
    its = incident(1, now, cause="stuck processes", detail=secret, out=None, instance="i-sp-1")
    rows = [
        its,
        lost_run(its, "770077"),
        lost_run(its, "8", user="user2"),
        drain(now, "sp-1", ("user1", "solver")),
    ]
    rows += [record(), Run("site", "i-sp-1", "770077", 0, "user1", "RUNNING", now)]
    rows += [
        Alert("dirty", "node", "sp-1", secret, now, True),
        Alert("unreadable", "cluster", "cluster", secret, now, False),
    ]
    cluster = snapshot(
        [node(busy=True)], [job("770077", "sp-1"), job("8", "sp-1", user="user2")], private_jobs=True
    )
    return lambda keys: serve(cluster, rows, keys.format(f'token_file = "{tmp_path}/token"\n'))


def test_only_the_token_lets_anybody_in_but_to_the_health_check(private):
    web = private("{}")
    for wrong in ("", "Bearer", "Bearer x", "Basic !", "Basic é", f"Other {TOKEN}"):
        assert {web.get(path, Authorization=wrong).status for path in ("", "metrics")} == {401}
    password = base64.b64encode(f"anybody:{TOKEN}".encode()).decode()
    assert "770077" in web.get("jobs", Authorization=f"Basic {password}").text
    assert (web.get("metrics", **BEARER).status, web.get("healthz").status) == (200, 200)


def test_behind_a_proxy_a_user_sees_their_own_jobs_and_an_admin_everything(private):
    web = private('{}user_header = "X-User"\nadmins = ["admin"]')

    def seen_by(user, *paths):
        return "".join(web.get(path, **BEARER, **{"X-User": user}).text for path in paths)

    assert all(word in seen_by("admin", *PAGES) for word in ("770077", "user1", "solver"))
    others = seen_by("user2", *(path for path in PAGES if "user1" not in path))
    assert not any(
        word in others + seen_by("user2", "jobs?user=user1").replace("user1", "")
        for word in ("770077", "user1", "solver")
    )
    assert "Job 8 of user2 was interrupted" in others
    # That a job exists is not given away either.
    pages = (
        seen_by("user2", f"why?name={id}").partition("<main>")[2].replace(id, "")
        for id in ("770077", "880088")
    )
    assert len(set(pages)) == 1
    assert web.get("jobs", **{"X-User": "admin"}).status == web.get("jobs", **BEARER).status == 401


def test_with_no_login_nobody_sees_any_job_even_before_the_scheduler_is_read(private):
    web = private("")
    for reading in (web.status.snapshot, None):
        web.status.snapshot = reading
        seen = "".join(web.get(path).text for path in PAGES if "user1" not in path)
        assert not any(word in seen for word in ("770077", "user1", "user2", "solver"))


@pytest.mark.parametrize("text", ["", "short", "two words that are long enough", "é" * 20])
def test_a_token_that_would_protect_nothing_is_refused(tmp_path, text):
    (tmp_path / "token").write_text(text)
    with pytest.raises(UsageError, match="one word of at least 16"):
        read_token(tmp_path / "token")


def test_a_header_alone_is_not_believed():
    with pytest.raises(UsageError, match="anybody could claim"):
        parse_settings('[web]\nuser_header = "X-User"')
