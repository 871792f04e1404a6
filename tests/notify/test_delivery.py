"""From events in a real ledger to a real mail server and webhook."""

import json
import logging
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from nodetender.errors import UsageError
from nodetender.ledger.opening import open_for_writing
from nodetender.model.decisions import CLUSTER, Target
from nodetender.model.records import Alert, Outcome
from nodetender.notify import notifying
from nodetender.settings.loading import parse_settings
from tests.notify.servers import TOKEN, MailServer, Webhook

NODETENDER = Path(sys.executable).with_name("nodetender")


@pytest.fixture
def mail(monkeypatch):
    # smtplib looks up this machine's name, which could ask a name server.
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    with closing(MailServer()) as server:
        yield server


@pytest.fixture
def hook():
    with closing(Webhook()) as server:
        yield server


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.open_ledger()

    def open_ledger(self):
        self.ledger = open_for_writing(parse_settings(self.text()))

    def text(self, **notify):
        table = "".join(f"{k} = {json.dumps(v)}\n" for k, v in ({"group_for": "0s"} | notify).items())
        return f'cluster = "hpc"\ninterval = "100ms"\nstate_dir = "{self.folder}"\n[notify]\n{table}'

    def notifying(self, **notify):
        return notifying(parse_settings(self.text(**notify)))

    def write(self, *writes):
        self.ledger.write(writes)

    def command(self, *words, **notify):
        (self.folder / "settings.toml").write_text(self.text(**notify))
        return [NODETENDER, "--config", self.folder / "settings.toml", *words]


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.ledger.__exit__()


def trouble(node, why="it keeps failing"):
    return Target.of_node(node).event(time.time(), "set-aside", why, Outcome.REPORTED, needs_person=True)


def drained(node, *culprits):
    listed = [{"pid": 7, "user": user, "job": "12", "command": command} for user, command in culprits]
    return Target.of_node(node).event(time.time(), "drained", "stuck", facts={"culprits": listed})


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_thousand_troubles_reach_mail_and_webhook_as_one_message_each(site, mail, hook):
    with site.notifying(urls=[mail.url("admin@example.org"), hook.url]):
        routine = Target.of_node("quiet1").event(time.time(), "reopen", "it is clean", Outcome.DONE)
        site.write(routine, *(trouble(f"n{n}") for n in range(1, 1001)))
        until(lambda: mail.received and hook.received)
    ((recipients, letter),) = mail.received
    assert recipients == ["admin@example.org"]
    assert letter["Subject"] == "nodetender on hpc: a person is needed for n[1-1000] (1,000 nodes)"
    for body in (letter.get_content(), *hook.bodies):
        assert " n[1-1000] (1,000 nodes): it keeps failing" in body
        assert "run `nodetender return 'n[1-1000]'`" in body
        assert "quiet1" not in body


def test_a_restart_repeats_nothing_and_misses_nothing(site, hook):
    with site.notifying(urls=[hook.url]):
        site.write(trouble("n1"))
        until(lambda: hook.received)
    site.write(trouble("n1"), trouble("n2"))
    with site.notifying(urls=[hook.url]):
        until(lambda: len(hook.received) == 2)
    assert "n2" in hook.bodies[1]
    assert "n1" not in hook.bodies[1]


@pytest.mark.parametrize("outbox", ["never made", "deleted", "damaged"])
def test_without_its_outbox_it_tells_what_still_stands_and_not_the_past(site, hook, outbox):
    if outbox != "never made":
        with site.notifying(urls=[hook.url]):
            until(lambda: list(site.folder.glob("notify/*.json")))
        next(site.folder.glob("notify/*.json")).write_text("{")
    if outbox == "deleted":
        shutil.rmtree(site.folder / "notify")
    standing = Alert("breaker", "cluster", "cluster", "it has tripped", time.time(), True)
    site.write(standing, *(trouble(f"old{n}") for n in range(50)))
    with site.notifying(urls=[hook.url]):
        until(lambda: hook.received)
    (body,) = hook.bodies
    assert "it has tripped" in body
    assert "old" not in body


def test_it_follows_a_ledger_that_was_replaced(site, hook):
    with site.notifying(urls=[hook.url]):
        site.write(*(trouble(f"n{n}") for n in range(9)))
        until(lambda: hook.received)
    with site.ledger:
        for path in site.folder.glob("ledger.sqlite*"):
            path.unlink()
    site.open_ledger()
    with site.notifying(urls=[hook.url]):
        site.write(trouble("gpu1"))
        until(lambda: len(hook.received) == 2)
    assert "gpu1" in hook.bodies[1]


def test_what_a_failing_endpoint_missed_comes_later_and_its_url_is_not_logged(site, hook, caplog):
    caplog.set_level(logging.DEBUG, "nodetender")
    hook.status = 500
    with site.notifying(urls=[hook.url]):
        site.write(trouble("n1"))
        until(lambda: hook.calls >= 2)
    hook.status = 200
    site.write(trouble("n2"))
    with site.notifying(urls=[hook.url]):
        until(lambda: hook.received)
    assert "n[1-2]" in hook.bodies[0]
    said = [record.getMessage() for record in caplog.records if record.name == "nodetender"]
    assert sum("cannot notify entry 1 of [notify] urls" in line and "500" in line for line in said) == 1
    assert TOKEN not in str(said) + str([path.read_text() for path in site.folder.glob("notify/*")])


def test_a_hanging_endpoint_holds_up_neither_another_nor_a_reload(site, mail, hook):
    urls = [hook.url, mail.url("admin@example.org")]
    hook.answering.clear()
    with site.notifying(urls=urls):
        site.write(trouble("n1"))
        until(lambda: mail.received and hook.calls)
    with site.notifying(urls=urls):
        site.write(trouble("n2"))
        until(lambda: len(mail.received) == 2)
        assert not hook.received
        hook.answering.set()
        until(lambda: len(hook.received) == 2)
    assert ["n1" in body for body in hook.bodies] == [True, False]


@pytest.mark.cluster
def test_a_controller_notifies_and_stops_while_the_endpoint_hangs(site, hook):
    hook.answering.clear()
    command = site.command("run", urls=[hook.url])
    with command[2].open("a") as settings:
        settings.write(f'[scheduler]\nbin_dir = "{site.folder}"\n')
    private_run = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "sh"]
    with subprocess.Popen([*private_run, *command]) as controller:
        try:
            until(lambda: list(site.folder.glob("notify/*.json")))
            site.write(trouble("n1"))
            until(lambda: hook.calls)
            controller.terminate()
            assert controller.wait(20) == 0
        finally:
            controller.kill()


def test_routine_work_comes_as_a_digest(site, hook):
    with site.notifying(urls=[hook.url], digest_every="1s"):
        moved = (Target.of_job(job).event(time.time(), "fallback", "to od", Outcome.DONE) for job in "123")
        site.write(*moved, CLUSTER.event(time.time(), "bookkeeping", "of no interest"))
        until(lambda: hook.received)
    assert "digest of 3 events" in hook.received[0]["title"]
    assert hook.bodies[0].startswith("3 x let them fall back: job 1, 2, 3: to od\n\n")


def test_each_owner_hears_once_of_their_own_command_alone(site, mail):
    with site.notifying(owner_url=mail.url("{user}@example.org")):
        odd = ("eve@example.com,mallory", "./x")
        site.write(drained("n1", ("gone", "./a"), odd, ("ann", "./simulate --big"), ("bob", "./train")))
        until(lambda: len(mail.received) == 2)
        site.write(drained("n1", ("ann", "./simulate --big")), drained("n2", ("cy", "./last")))
        until(lambda: len(mail.received) == 3)
    assert [to for to, _ in mail.received] == [["ann@example.org"], ["bob@example.org"], ["cy@example.org"]]
    letter = mail.received[0][1].get_content()
    assert "job 12 on n1, pid 7: ./simulate --big" in letter
    assert "train" not in letter


@pytest.mark.parametrize("wanted", [False, True])
def test_an_owner_hears_of_a_lost_node_only_where_the_site_has_asked_for_that(site, mail, wanted):
    def lost(job, user, fate):
        facts = {"user": user, "fate": fate, "ended_at": time.time() - 60}
        return Target.of_job(job, "n1").event(
            time.time(), "interrupted", "its node n1 lost its power", facts=facts
        )

    with site.notifying(owner_url=mail.url("{user}@example.org"), tell_interrupted=wanted):
        site.write(lost("7", "ann", "waiting"), lost("8", "ann", "ended"), lost("9", "bob", "waiting"))
        site.write(drained("n1", ("cy", "./last")))
        until(lambda: len(mail.received) == 1 + 2 * wanted)
    letters = {to: letter.get_content() for (to,), letter in mail.received}
    assert ("ann@example.org" in letters) is wanted
    if wanted:
        first, second, *_ = letters["ann@example.org"].splitlines()
        assert first.endswith(
            "its node n1 lost its power. It was requeued, and starts again from the top of its script."
        )
        assert second.endswith("It was not requeued, so it must be submitted again.")
        assert "Job 9" not in letters["ann@example.org"]


def test_hostile_text_stays_text(site, mail, hook):
    hostile = (
        "<script>x</script> \x1b[31m [bold]\r\nBcc: eve@example.com <!channel> @here [a](http://b) token=hush"
    )
    urls = [mail.url("plain@example.org"), mail.url("html@example.org") + "&format=html", hook.url]
    with site.notifying(urls=urls):
        site.write(trouble("n1", hostile))
        until(lambda: len(mail.received) == 2 and hook.received)
    letters = {to: letter for (to,), letter in mail.received}
    assert letters["plain@example.org"].get_content_type() == "text/plain"
    html = letters["html@example.org"].get_body(("html",)).get_content()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    tame = r"\x1b[31m [bold]\r\nBcc: eve@example.com < !channel> @ here [a] (http://b) token=***"
    assert tame in letters["plain@example.org"].get_content()
    assert tame in hook.bodies[0]


@pytest.mark.parametrize(
    ("notify", "complaint"),
    [
        ({"urls": [f"nonsense://{TOKEN}"]}, "entry 1 of .notify. urls is not a URL"),
        ({"urls": [TOKEN]}, "is not a URL"),
        ({"urls": [""]}, "is not a URL"),
        ({"urls": f"json://{TOKEN}"}, "must be a list"),
        ({"urls": ["/nonexistent/urls"]}, "cannot read /nonexistent/urls"),
        ({"owner_url": f"json://localhost/{TOKEN}"}, "with {user}"),
        ({"digest_every": "1d"}, "no urls"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts_and_are_not_quoted(site, notify, complaint):
    with pytest.raises(UsageError, match=complaint) as refusal:
        site.notifying(**notify)
    assert TOKEN not in str(refusal.value)


def test_a_missing_extra_is_named_only_when_it_is_needed(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with site.notifying():
        assert not (site.folder / "notify").exists()
    with pytest.raises(UsageError, match=r"install the notify extra \(pip install '\.\[notify\]'"):
        site.notifying(urls=["json://localhost"])


def test_the_test_message_tries_every_url_of_a_file_and_names_the_line_that_failed(site, hook):
    hook.status = 403
    with closing(Webhook()) as other:
        (urls := site.folder / "urls").write_text(f"# ours\r\n{hook.url}\r\n\r\n{other.url}\r\n")
        done = subprocess.run(site.command("notify-test", urls=[str(urls)]), capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(other.received)) == (1, f"Sent to {urls}:4.\n", 1)
    assert f"cannot notify {urls}:2" in done.stderr
    assert TOKEN not in done.stderr
